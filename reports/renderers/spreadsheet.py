"""One line per metric, for spreadsheets and data frames."""

import csv
import io
from typing import Any

from .. import wording
from ..records import Results, paper_of

_CLAIM = (
    "id",
    "cell",
    "area",
    "model",
    "kind",
    "basis",
    "verdict",
    "control",
    "reason",
    "reported",
    "seconds",
)
_METRIC = ("value", "low", "high", "n", "missing", "clusters", "better")
COLUMNS = (*_CLAIM, "paper", "setting", "metric", *_METRIC, "threshold")


def flat_records(results: Results) -> list[dict[str, Any]]:
    """A claim without metrics still has a record."""
    records = []
    for row in results.rows:
        claim = {name: dict(row)[name] for name in _CLAIM}
        claim |= {"paper": paper_of(row), "setting": wording.setting(row)}
        records += [
            claim
            | {"metric": metric["name"], "threshold": wording.requirement(metric)}
            | {name: dict(metric)[name] for name in _METRIC}
            for metric in row["metrics"]
        ] or [claim]
    return records


def render_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    writer.writerows(
        {name: _inert(value) for name, value in record.items()} for record in flat_records(results)
    )
    return text.getvalue()


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula. Numbers stay numbers."""
    if not isinstance(value, str):
        return value
    text = wording.one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
