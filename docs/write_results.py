"""Rewrites docs/results.md for the papers in some standard runs: `write_results.py RESULTS...`.

Other papers keep their sections, so one paper can be published without rerunning the rest.
"""

import re
import sys
import tomllib
from collections import Counter
from itertools import groupby
from pathlib import Path

from paperclaims.reports import wording
from paperclaims.reports.records import DECIDED, Row, paper_of
from paperclaims.reports.renderers.markdown import escape, measurements, table_line
from paperclaims.reports.storage import read_results

PAGE = Path(__file__).with_name("results.md")
NOTES = tomllib.loads(Path(__file__).with_name("results_notes.toml").read_text("utf-8"))
OUTCOMES = ("supported", "mixed", "refuted", "inconclusive", "not run")
OVERVIEW = "## Overview\n"


def outcome(rows: list[Row]) -> str:
    """A claim's cells in one word."""
    verdicts = {row["verdict"] for row in rows}
    if decided := verdicts.intersection(DECIDED):
        return decided.pop() if len(decided) == 1 else "mixed"
    return "inconclusive" if "inconclusive" in verdicts else "not run"


def note_on(claim: str, result: str) -> str:
    """Every refuted claim says why, and every undecided one what it needs."""
    wanted = {"supported": None, "mixed": "refuted", "refuted": "refuted"}.get(result, "needs")
    if [kind for kind in ("refuted", "needs") if claim in NOTES[kind]] != [wanted] * bool(wanted):
        advice = f"give it one note, under [{wanted}]" if wanted else "drop its note"
        sys.exit(f"{claim} is {result}: {advice} in results_notes.toml")
    opening = "is refuted:" if result == "refuted" else "is refuted in part:"
    return f"{'needs' if wanted == 'needs' else opening} {NOTES[wanted][claim]}" if wanted else ""


def claim_lines(claim: str, rows: list[Row]) -> list[str]:
    name = f"**{escape(claim.partition('.')[2])}**" + " (ours)" * (claim in NOTES["ours"])
    # One line is enough for the cells that wait for the same thing.
    distinct = {row["reason"] if row["verdict"] == "not_run" else row["cell"]: row for row in rows}
    lines = []
    for statement, part in groupby(distinct.values(), lambda row: row["statement"]):
        for index, row in enumerate(part):
            ran = row["verdict"] != "not_run"
            setting = "; ".join(filter(None, [row["cell"], wording.setting(row)]))
            cells = [
                f"{name}: {escape(statement)}" if index == 0 else "",
                row["verdict"].replace("_", " "),
                "<br>".join(map(escape, measurements(row))),
                escape(row["reported"]) if index == 0 else "",
                row["basis"].replace("_", "-") if ran else "",
                escape(setting) if ran else "",
            ]
            lines.append(table_line(cells))
    return lines


def section(paper: str, rows: list[Row], commit: str) -> tuple[list[str], str]:
    """Return the paper's cells in the overview, and its section."""
    claims: dict[str, list[Row]] = {}
    for row in rows:
        claims.setdefault(row["id"], []).append(row)
    counts = Counter(outcome(cells) for id, cells in claims.items() if id not in NOTES["ours"])
    header = ["claim", "verdict", "estimate [95% interval]", "paper's figure", "basis", "setting"]
    title = f"[{escape(rows[0]['title'])}](papers/{paper}.md)"
    lines = [f"## {paper}", "", f"{title}, at commit {commit[:7]}.", ""]
    notes = []
    lines += [table_line(header), table_line(["---"] * len(header))]
    for claim, cells in claims.items():
        lines += claim_lines(claim, cells)
        if note := note_on(claim, outcome(cells)):
            notes.append(f"- `{claim.partition('.')[2]}` {note}")
    overview = [rows[0]["area"], f"[{paper}](#{paper})", *(str(counts[o]) for o in OUTCOMES)]
    return overview, "\n".join([*lines, "", *notes, *[""] * bool(notes)])


def overview_of(lines: list[list[str]]) -> str:
    totals = [sum(int(line[2 + column]) for line in lines) for column in range(len(OUTCOMES))]
    header = ["suite", "paper", *OUTCOMES]
    table = [header, ["---"] * len(header), *lines, ["", "**all**", *map(str, totals)]]
    summary = f"{sum(totals[:3])} of the papers' {sum(totals)} claims are decided."
    return "\n".join([OVERVIEW, summary, "", *map(table_line, table), ""])


def write_results(folders: list[str]) -> None:
    introduction, _, generated = PAGE.read_text("utf-8").partition(OVERVIEW)
    table, *earlier = re.split(r"\n(?=## )", generated)
    sections = {text.split()[1]: text for text in earlier}
    listed = [line.strip("| ").split(" | ") for line in table.splitlines() if "](#" in line]
    overview = {line[1][1:].partition("]")[0]: line for line in listed}
    for folder in folders:
        results = read_results(Path(folder))
        run, broken = results.run, any(row["verdict"] == "error" for row in results.rows)
        if (run["scale"], run["seed"], run["limit"]) != ("standard", 0, None):
            sys.exit(f"{folder} is not a run at standard scale and seed 0, without a limit")
        if broken or not run["complete"] or len(results.rows) != len(run["selection"]["defined"]):
            sys.exit(f"{folder} has errors, or lacks some of its papers' claims")
        for paper, rows in groupby(sorted(results.rows, key=paper_of), paper_of):
            overview[paper], sections[paper] = section(paper, list(rows), run["commit"])
    papers = sorted(overview, key=overview.__getitem__)
    parts = [overview_of([overview[paper] for paper in papers]), *map(sections.get, papers)]
    PAGE.write_text(introduction + "\n".join(filter(None, parts)), "utf-8")


if __name__ == "__main__":
    write_results(sys.argv[1:])
