"""How one metric moved between two runs, item by item."""

import math
from dataclasses import dataclass, field

import numpy as np

from . import statistics
from .estimators import JACKKNIFED, are_outcomes, finite_or_none
from .records import Metric

# Another thread count or batch moves a log-probability by about this much. It is not a change.
_ROUNDING = 1e-4


@dataclass
class Change:
    """A paired comparison of a metric, over the items that both runs scored.

    Attributes:
        worsening: Per independent unit, how much worse it got.
        items: (id, before, after) of each item that changed, the most worsened first.
    """

    name: str
    before: float
    after: float
    interval: statistics.Interval
    worsening: statistics.Floats
    outcomes: bool
    items: list[tuple[str, float, float]] = field(default_factory=list)
    worse: int = 0

    @property
    def p_worse(self) -> float:
        return statistics.sign_flip_p(self.worsening)

    @property
    def p_better(self) -> float:
        return statistics.sign_flip_p(-self.worsening)

    def detectable(self, alpha: float) -> float | None:
        smallest = statistics.smallest_detectable(self.worsening, alpha, outcomes=self.outcomes)
        if not self.outcomes:
            smallest = max(smallest, _ROUNDING * abs(self.before))
        return finite_or_none(smallest)


def paired_change(before: Metric, after: Metric) -> Change | None:
    """Compare the values. None if the runs scored no item in common."""
    old, new = before.get("items", {}), after.get("items", {})
    ids = [item for item, value in old.items() if value is not None and new.get(item) is not None]
    values = np.array([[old[item] for item in ids], [new[item] for item in ids]], float)
    sign = -1 if after["better"] == "higher" else 1
    return _compare(after["name"], ids, values, sign, after.get("groups")) if ids else None


def missingness_change(before: Metric, after: Metric) -> Change | None:
    """Compare which items gave no result, as a model that stops answering must not pass."""
    old, new = before.get("items", {}), after.get("items", {})
    if after["estimator"] in JACKKNIFED:
        # Its values are by unit, and only the missing items are listed by id.
        lost = sorted(item for side in (old, new) for item, value in side.items() if value is None)
        scored = after["n"] + after["missing"] - len(set(lost))
        everything = dict.fromkeys([*lost, *(f"scored {index}" for index in range(scored))], 0.0)
        old, new = (
            everything | {i: v for i, v in side.items() if v is None} for side in (old, new)
        )
    ids = [item for item in old if item in new]
    absent = np.array(
        [[old[item] is None for item in ids], [new[item] is None for item in ids]], float
    )
    if (absent[0] == absent[1]).all():
        return None
    return _compare(f"{after['name']} (share missing)", ids, absent, 1, after.get("groups"))


def exact_worsening(before: Metric, after: Metric) -> float:
    """How much worse a quantity without sampling error got; 0 within rounding."""
    old, new = before["value"] or 0.0, after["value"] or 0.0
    if math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=1e-12):
        return 0.0
    return old - new if after["better"] == "higher" else new - old


def _compare(
    name: str, ids: list[str], values: statistics.Floats, sign: int, groups: dict[str, str] | None
) -> Change:
    old, new = values
    differences = new - old
    # The median, so that one huge value cannot make real changes look like rounding.
    typical = np.median(np.abs(values))
    differences[np.abs(differences) <= _ROUNDING * np.maximum(np.abs(old), typical)] = 0
    units = differences
    if groups:
        units = statistics.cluster_means(differences, [groups.get(item, item) for item in ids])
    outcomes = are_outcomes(values)
    estimate = statistics.rate_difference_interval if outcomes else statistics.mean_interval
    moved = np.flatnonzero(differences)
    moved = moved[np.argsort(-sign * differences[moved], kind="stable")]
    return Change(
        name,
        float(old.mean()),
        float(new.mean()),
        estimate(units) if outcomes or len(moved) else statistics.Interval(0, 0, 0),
        sign * units,
        outcomes,
        [(ids[index], float(old[index]), float(new[index])) for index in moved.tolist()],
        int((sign * differences > 0).sum()),
    )
