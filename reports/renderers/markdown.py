"""A summary for a CI job."""

import re

from .. import wording
from ..gate import Outcome, sensitivity_line
from ..records import BASES, SMOKE_WARNING, Results, Row
from .outline import Paper, columns, outline

# GitHub drops a job summary above 1 MiB.
_LONGEST = 900_000
_FINDINGS_SHOWN = 100
# Underscores inside a word, and a full stop in a number, mean nothing to Markdown.
_SPECIAL = re.compile(r"[\\`*\[\]|#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def escape(text: str) -> str:
    text = wording.one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", text)


def render_markdown(results: Results) -> str:
    run = results.run
    lines = [
        "# Claims",
        "",
        f"{wording.tally(results.rows)}; scale {run['scale']}, seed {run['seed']}.",
        "",
    ]
    if run["scale"] == "smoke":
        lines += [f"**{SMOKE_WARNING}**", ""]
    if not run["complete"]:
        lines += ["**This run did not finish.**", ""]
    lines += [line for note in wording.model_notes(run) for line in (escape(note), "")]
    if gate := run.get("gate"):
        lines += _gate(gate)
    size = sum(len(line.encode()) for line in lines)
    for paper in outline(results):
        heading = f"## {escape(paper.name)}" + (f" ({escape(paper.area)})" if paper.area else "")
        section = [heading, "", *_paper_tables(paper)]
        size += sum(len(line.encode()) + 1 for line in section)
        if size > _LONGEST:
            lines += ["The other papers are in report.html.", ""]
            break
        lines += section
    return "\n".join(lines)


def _paper_tables(paper: Paper) -> list[str]:
    models, lines = columns(paper.rows), []
    for basis, entries in paper.by_basis.items():
        header = ["claim", *map(escape, models), "paper's figure"]
        lines += [f"On {BASES[basis]}:", "", table_line(header), table_line(["---"] * len(header))]
        for entry in entries:
            cells = [_cell(row) for row in entry.across(models)]
            lines.append(table_line([escape(entry.name), *cells, escape(entry.first["reported"])]))
        lines.append("")
    return lines


def _gate(gate: Outcome) -> list[str]:
    lines = [f"## {wording.gate_headline(gate['passed'], gate['compared'])}", ""]
    findings = gate["findings"]
    lines += [f"- **{f['level']}**: {escape(f['message'])}" for f in findings[:_FINDINGS_SHOWN]]
    if len(findings) > _FINDINGS_SHOWN:
        lines.append(f"- {len(findings) - _FINDINGS_SHOWN} more are in report.html.")
    return [*lines, "", escape(sensitivity_line(gate) or ""), ""]


def measurements(row: Row) -> list[str]:
    """The deciding metrics with their thresholds, and the reason where they do not give it."""
    parts = [
        f"{m['name']} {wording.estimate(m)}, n = {wording.size(m)}"
        + (f", needs {wording.requirement(m)}" if m["threshold"] else "")
        for m in wording.deciding(row)
    ]
    explained = row["verdict"] in ("supported", "refuted") and row["kind"] != "theorem"
    reason = "" if explained else row["reason"]
    for m in wording.deciding(row):
        reason = reason.replace(f"{m['name']} {wording.estimate(m)}", m["name"])
    return [*parts, reason] if reason else parts


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    parts = [*measurements(row), wording.setting(row)]
    return "<br>".join([f"**{row['verdict']}**", *(escape(part) for part in parts if part)])


def table_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
