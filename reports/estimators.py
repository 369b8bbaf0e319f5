"""From values by item id to metrics: what is missing, what is clustered, which interval."""

import math
import warnings
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from scipy import stats

from . import statistics
from .records import Better, Metric
from .statistics import Interval

Values = Mapping[Any, Any]
"""By item id. None marks an item that was asked for and gave no usable result."""

Statistic = Callable[..., float]
JACKKNIFED = ("statistic", "auroc", "slope", "correlation")

# Leaving out one part at a time costs a call each, so more units than this share parts.
_JACKKNIFE_PARTS = 200
_UNKNOWN = Interval(math.nan, math.nan, math.nan)


class Sample:
    """Columns of values joined by item id. An item missing from one is missing from all."""

    def __init__(self, name: str, columns: list[Values], clusters: Mapping[str, str]) -> None:
        self.name = name
        by_id = [with_text_ids(name, column) for column in columns]
        self.requested = sorted({item for column in by_id for item in column})
        present = [i for i in self.requested if all(c.get(i) is not None for c in by_id)]
        arrays = [_numbers(name, present, column) for column in by_id]
        finite = np.all([np.isfinite(a).all(axis=tuple(range(1, a.ndim))) for a in arrays], axis=0)
        self.invalid = int((~finite).sum())
        self.ids = [item for item, usable in zip(present, finite.tolist(), strict=True) if usable]
        self.columns = [array[finite] for array in arrays]
        self.groups = {item: clusters[item] for item in self.requested if item in clusters}
        self.units = [self.groups.get(item, item) for item in self.ids]

    def per_unit(self, values: statistics.Floats) -> statistics.Floats:
        if values.ndim != 1:
            raise TypeError(f"{self.name}: expected one number an item")
        return statistics.cluster_means(values, self.units) if self.groups else values

    def metric(
        self, estimator: str, interval: Interval, better: Better | None, items: Mapping[str, float]
    ) -> Metric:
        metric = new_metric(self.name, estimator, interval, len(self.ids), better)
        units = len(set(self.units))
        metric["missing"] = len(self.requested) - len(self.ids)
        metric["invalid"] = self.invalid or int(bool(self.ids) and metric["value"] is None)
        metric["clusters"] = units if units < len(self.ids) else None
        metric["items"] = dict.fromkeys(sorted(set(self.requested) - set(self.ids))) | dict(items)
        return metric

    def item_metric(
        self, estimator: str, interval: Interval, better: Better | None, values: statistics.Floats
    ) -> Metric:
        metric = self.metric(estimator, interval, better, {})
        metric["items"] = dict.fromkeys(self.requested) | dict(
            zip(self.ids, values.tolist(), strict=True)
        )
        if metric["clusters"]:
            metric["groups"] = self.groups
        return metric


def new_metric(
    name: str, estimator: str, interval: Interval, n: int, better: Better | None
) -> Metric:
    if better not in ("higher", "lower", None):
        raise ValueError(f"{name}: better must be 'higher', 'lower' or None, got {better!r}")
    value, low, high = (finite_or_none(x) for x in (interval.value, interval.low, interval.high))
    return {
        "name": name,
        "value": value,
        "low": low,
        "high": high,
        "n": n,
        "missing": 0,
        "better": better,
        "estimator": estimator,
        "clusters": None,
        "invalid": int(value is None and n > 0),
        "threshold": None,
    }


def finite_or_none(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def with_text_ids(name: str, values: Mapping[Hashable, Any]) -> dict[str, Any]:
    if not hasattr(values, "items"):
        raise TypeError(f"{name}: expected {{item id: value}}, so that runs can be paired by id")
    by_id = {str(item): value for item, value in values.items()}
    if len(by_id) < len(values):
        raise ValueError(f"{name}: two items have the same id")
    return by_id


def rate(sample: Sample, better: Better | None) -> Metric:
    (values,) = sample.columns
    if not are_outcomes(values):
        item = sample.ids[int(np.argmax((values != 0) & (values != 1)))]
        raise ValueError(f"{sample.name}: a rate takes True, False or None; see item {item!r}")
    interval = statistics.rate_interval(sample.per_unit(values)) if sample.ids else _UNKNOWN
    return sample.item_metric("rate", interval, better, values)


def mean(sample: Sample, better: Better | None) -> Metric:
    (values,) = sample.columns
    estimate = statistics.rate_interval if are_outcomes(values) else statistics.mean_interval
    interval = estimate(sample.per_unit(values)) if sample.ids else _UNKNOWN
    return sample.item_metric("mean", interval, better, values)


def difference(sample: Sample, better: Better | None) -> Metric:
    first, second = sample.columns
    outcomes = are_outcomes(first) and are_outcomes(second)
    estimate = statistics.rate_difference_interval if outcomes else statistics.mean_interval
    interval = estimate(sample.per_unit(first - second)) if sample.ids else _UNKNOWN
    return sample.item_metric("difference", interval, better, first - second)


def sign_flip(sample: Sample) -> Metric:
    changes = sample.columns[0] - sample.columns[1]
    p = statistics.sign_flip_p(sample.per_unit(changes)) if sample.ids else math.nan
    return sample.item_metric("p_value", Interval(p, p, p), None, changes)


def statistic(
    sample: Sample,
    compute: Statistic,
    better: Better | None,
    estimator: str = "statistic",
    widen: Callable[[Interval], Interval] = lambda interval: interval,
) -> Metric:
    """Any smooth function of the columns, with a jackknife interval over units."""
    if not sample.ids:
        return sample.metric(estimator, _UNKNOWN, better, {})
    units = sample.units
    # By the items asked for, so that a missing one cannot rename every unit.
    if len({sample.groups.get(item, item) for item in sample.requested}) > _JACKKNIFE_PARTS:
        units = [f"part {zlib.crc32(ascii(unit).encode()) % _JACKKNIFE_PARTS}" for unit in units]
    with warnings.catch_warnings():
        # A degenerate sample gives NaN, which the verdict reports.
        warnings.simplefilter("ignore", RuntimeWarning)
        value, pseudo = statistics.jackknife(
            lambda rows: compute(*(column[rows] for column in sample.columns)), units
        )
    if not np.isfinite(pseudo).all():
        return sample.metric(estimator, Interval(value, -math.inf, math.inf), better, {})
    interval = widen(statistics.mean_interval(pseudo))
    items = dict(zip(sorted(set(units)), pseudo.tolist(), strict=True))
    return sample.metric(estimator, interval, better, items)


def auroc(sample: Sample, better: Better | None) -> Metric:
    labels = sample.columns[1]
    if not are_outcomes(labels):
        raise ValueError(f"{sample.name}: labels must be True or False")
    positives, negatives = (len(set(np.array(sample.units)[labels == side])) for side in (1, 0))

    def widen(interval: Interval) -> Interval:
        area = min(max(interval.value, 0), 1)
        return interval.covering(*statistics.auroc_bounds(area, positives, negatives)).clipped(0, 1)

    return statistic(sample, statistics.auroc, better, "auroc", widen)


def slope(sample: Sample, better: Better | None) -> Metric:
    def least_squares(x: statistics.Floats, y: statistics.Floats) -> float:
        centred = x - x.mean()
        return float(centred @ y / (centred @ centred))

    return statistic(sample, least_squares, better, "slope")


def correlation(sample: Sample, better: Better | None, *, ranks: bool) -> Metric:
    def compute(x: statistics.Floats, y: statistics.Floats) -> float:
        first, second = (stats.rankdata(x), stats.rankdata(y)) if ranks else (x, y)
        return float(stats.pearsonr(first, second).statistic) if len(x) > 1 else math.nan

    def widen(interval: Interval) -> Interval:
        bounds = statistics.correlation_bounds(interval.value, len(set(sample.units)))
        return interval.covering(*bounds).clipped(-1, 1)

    return statistic(sample, compute, better, "correlation", widen)


def are_outcomes(values: statistics.Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _numbers(name: str, ids: list[str], column: Mapping[str, Any]) -> statistics.Floats:
    for item in ids:
        # numpy would read "1" as a number, and a model's reply must not pass for one.
        if isinstance(column[item], str | bytes):
            raise TypeError(f"{name}: item {item!r} has text where a number belongs")
    return np.array([column[item] for item in ids], dtype=float)
