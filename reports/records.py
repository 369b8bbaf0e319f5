"""The plain data that workers send, the gate compares and the reports show."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

FORMAT = 1

Kind = Literal["model", "method", "theorem"]
Basis = Literal["exact", "real", "reanalysis", "stand_in"]
Verdict = Literal["supported", "refuted", "inconclusive", "not_run", "error"]
Better = Literal["higher", "lower"]
Relation = Literal["above", "below", "at_least", "at_most", "within", "differs_from", "significant"]

DECIDED = ("supported", "refuted")
BASES: dict[Basis, str] = {
    "exact": "exact checks",
    "real": "real models and data",
    "reanalysis": "reanalysis of the authors' outputs",
    "stand_in": "generated stand-ins",
}
SMOKE_WARNING = "Smoke scale: sizes are tiny, and these verdicts mean nothing."


class ResultsError(ValueError):
    """Stored results or a baseline cannot be read, merged or written."""

    claim_outcome = "stop"


class Threshold(TypedDict):
    relation: Relation
    bounds: list[float]


class Metric(TypedDict):
    """An estimate. An end of the interval is None if it is unbounded or unknown."""

    name: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    missing: int
    better: Better | None
    estimator: str
    clusters: int | None
    invalid: int
    threshold: Threshold | None
    pooled: NotRequired[bool]
    items: NotRequired[dict[str, float | None]]
    groups: NotRequired[dict[str, str]]


class Row(TypedDict):
    """One claim in one parameter cell. `variant` is the cell without the model's name."""

    id: str
    cell: str
    kind: Kind
    basis: Basis
    verdict: Verdict
    reason: str
    control: Verdict | None
    seconds: float
    metrics: list[Metric]
    version: int
    model: str | None
    variant: str
    area: str
    source: str
    data: dict[str, str]
    models: dict[str, dict[str, Any]]
    statement: str
    reported: str
    title: str
    setting: dict[str, str]
    plots: list[dict[str, Any]]
    samples: NotRequired[dict[str, dict[str, str]]]


class Selection(TypedDict):
    """What a run was asked for, which decides what the gate expects of it."""

    paths: list[str]
    ignored: list[str]
    skipped: list[str]
    defined: list[list[str | None]]


@dataclass
class Results:
    run: dict[str, Any]
    rows: list[Row]


def key_of(row: Row) -> tuple[str, str]:
    return row["id"], row["cell"]


def label_of(row: Row) -> str:
    return f"{row['id']}[{row['cell']}]" if row["cell"] else row["id"]


def paper_of(row: Row) -> str:
    return row["id"].partition(".")[0]


def is_failure(row: Row, *, strict: bool = False) -> bool:
    """Whether pytest shows this row red."""
    if strict:
        return row["verdict"] != "supported"
    theorem_failed = row["verdict"] == "refuted" or row["control"] == "supported"
    return row["verdict"] == "error" or (row["kind"] == "theorem" and theorem_failed)


def measured_anything(rows: list[Row]) -> bool:
    return any(metric["value"] is not None for row in rows for metric in row["metrics"])
