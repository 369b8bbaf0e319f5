"""The geometry of the report's small plots. The template draws them."""

from collections.abc import Callable, Sequence
from typing import Any

from ..records import Metric
from ..wording import number


def _scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    low, high = min(values), max(values)
    if low == high:
        return lambda _: (start + end) / 2
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)


def interval_chart(metric: Metric, peers: Sequence[Metric]) -> dict[str, Any] | None:
    """Place an interval and its threshold on an axis of 0 to 200, shared with other models'."""
    if metric["value"] is None or metric["estimator"] in ("cases", "p_value"):
        return None
    threshold = metric["threshold"]
    bounds = threshold["bounds"] if threshold else []
    ends = [end for m in peers for end in (m["low"], m["value"], m["high"]) if end is not None]
    place = _scale([*ends, *bounds], 24, 176)
    marks = [place(bound) for bound in bounds]
    wanted = None
    if threshold and threshold["relation"] != "differs_from":
        upward = threshold["relation"] in ("above", "at_least")
        wanted = marks if len(marks) == 2 else [marks[0], 200] if upward else [0, marks[0]]
    return {
        "low": 0 if metric["low"] is None else place(metric["low"]),
        "high": 200 if metric["high"] is None else place(metric["high"]),
        "value": place(metric["value"]),
        "marks": list(zip(marks, map(number, bounds), strict=True)),
        "wanted": wanted,
    }


def line_chart(plot: dict[str, Any]) -> dict[str, Any] | None:
    """Place curves in a box of 360 by 200."""
    points = [point for line in plot["series"].values() for point in line]
    if not points:
        return None
    xs, ys = zip(*points, strict=True)
    across, up = _scale(xs, 52, 345), _scale(ys, 165, 12)
    return {
        "lines": {
            label: " ".join(f"{across(x)},{up(y)}" for x, y in line)
            for label, line in plot["series"].items()
        },
        "x_ticks": [(across(x), number(x)) for x in {min(xs), (min(xs) + max(xs)) / 2, max(xs)}],
        "y_ticks": [(up(y), number(y)) for y in {min(ys), (min(ys) + max(ys)) / 2, max(ys)}],
    }
