"""The table and the gate's findings, as lines for a terminal."""

import textwrap
from collections.abc import Iterator

from . import wording
from .conclusion import Conclusion
from .gate import Outcome, sensitivity_line
from .records import BASES, SMOKE_WARNING, Results, Row

Line = tuple[str, dict[str, bool]]

_COLOURS = {"supported": "green", "refuted": "purple", "error": "red"}
_LEVELS = {
    "failure": ("FAILED", "red"),
    "improvement": ("improved", "green"),
    "note": ("note", "light"),
}


def summary(conclusion: Conclusion, width: int) -> Iterator[Line]:
    results = conclusion.results
    yield from table(results, width)
    if gate := results.run.get("gate"):
        yield "", {}
        yield from gate_lines(gate)
    for line in conclusion.written:
        yield line, {}
    for problem in conclusion.problems:
        yield wording.one_line(f"FAILED: {problem}"), {"red": True}


def table(results: Results, width: int) -> Iterator[Line]:
    """One block per model and basis, so that stand-ins are never mixed with real results."""
    if not results.rows:
        return
    header = ["claim", "verdict", "estimate [95% interval]", "n", "paper"]
    cells = {id(row): _cells(row) for row in results.rows}
    lines = [header, *(line for block in cells.values() for line in block)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]

    def aligned(line: list[str]) -> str:
        return "  ".join(map(str.ljust, line, widths)).rstrip()

    for model in dict.fromkeys(row["model"] for row in results.rows):
        for basis, meaning in BASES.items():
            rows = [row for row in results.rows if (row["model"], row["basis"]) == (model, basis)]
            if rows:
                yield f"{model}, on {meaning}" if model else f"On {meaning}", {"bold": True}
                yield aligned(header), {"light": True}
                for row in rows:
                    style = {_COLOURS.get(row["verdict"], "yellow"): True}
                    yield from ((aligned(line), style) for line in cells[id(row)])
                    yield from ((line, {"light": True}) for line in _remarks(row, width))
                yield "", {}
    run = results.run
    yield f"{wording.tally(results.rows)}; scale {run['scale']}, seed {run['seed']}.", {}
    for line in wording.model_notes(run):
        yield wording.one_line(line), {}
    if run["scale"] == "smoke":
        yield SMOKE_WARNING, {"yellow": True}


def gate_lines(gate: Outcome) -> Iterator[Line]:
    yield (
        wording.gate_headline(gate["passed"], gate["compared"]),
        {"bold": True, "green" if gate["passed"] else "red": True},
    )
    for finding in gate["findings"]:
        word, colour = _LEVELS[finding["level"]]
        yield f"  {word}: {wording.one_line(finding['message'])}", {colour: True}
    if line := sensitivity_line(gate):
        yield wording.one_line(line), {}


def _cells(row: Row) -> list[list[str]]:
    metrics = [
        [f"{m['name']} {wording.estimate(m)}", wording.size(m)] for m in wording.deciding(row)
    ]
    first, *others = metrics or [["", ""]]
    name = f"{row['id']}[{row['variant']}]" if row["variant"] else row["id"]
    lines = [[name, row["verdict"], *first, row["reported"]], *(["", "", *m, ""] for m in others)]
    return [[wording.one_line(cell) for cell in line] for line in lines]


def _remarks(row: Row, width: int) -> list[str]:
    plain_support = row["verdict"] == "supported" and row["kind"] != "theorem"
    remarks = [wording.setting(row), "" if plain_support else row["reason"]]
    wrapper = textwrap.TextWrapper(
        max(width, 100), " " * 4, " " * 6, break_on_hyphens=False, break_long_words=False
    )
    return [line for remark in remarks for line in wrapper.wrap(wording.one_line(remark))]
