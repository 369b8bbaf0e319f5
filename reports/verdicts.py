"""From metrics and their thresholds to a verdict and its reason."""

import math
from collections.abc import Sequence

from . import statistics
from .records import Metric, Verdict
from .statistics import Interval
from .wording import estimate, number, requirement

MOST_MISSING = 0.2
FEWEST_UNITS = 5
_HOPELESS = 1_000_000


def decide(metrics: Sequence[Metric]) -> tuple[Verdict, str]:
    """A claim needs all of its thresholds: one clear miss refutes it, one doubt leaves it open."""
    if not metrics:
        return "error", "the test recorded no evidence"
    checked = [metric for metric in metrics if metric["threshold"]]
    if not checked:
        return "inconclusive", "no metric was given a threshold"
    tests = [m for m in checked if m["estimator"] == "p_value" and m["value"] is not None]
    adjusted = statistics.holm([metric["value"] or 0.0 for metric in tests])
    p_values = {metric["name"]: float(p) for metric, p in zip(tests, adjusted, strict=True)}
    outcomes = [_judge(metric, p_values) for metric in checked]
    verdict: Verdict = "supported"
    for worse in ("inconclusive", "refuted"):
        if any(outcome == worse for outcome, _ in outcomes):
            verdict = worse
    return verdict, "; ".join(reason for outcome, reason in outcomes if outcome == verdict)


def _judge(metric: Metric, p_values: dict[str, float]) -> tuple[Verdict, str]:
    name, threshold = metric["name"], metric["threshold"]
    assert threshold is not None
    if flaw := _flaw(metric):
        return "inconclusive", f"{name}: {flaw}"
    if metric["estimator"] == "cases":
        if metric["value"]:
            return "refuted", "a counterexample was found"
        return "supported", f"held on {metric['n']} case{'s' * (metric['n'] != 1)}"
    if threshold["relation"] == "significant":
        shown = f"{name}: p = {number(p_values[name])}" + " after Holm" * (len(p_values) > 1)
        if p_values[name] < threshold["bounds"][0]:
            return "supported", shown
        return "inconclusive", f"{shown}, which is not significant"
    low = -math.inf if metric["low"] is None else metric["low"]
    high = math.inf if metric["high"] is None else metric["high"]
    first, last = threshold["bounds"][0], threshold["bounds"][-1]
    meets, misses = {
        "above": (low > first, high <= first),
        "below": (high < first, low >= first),
        "at_least": (low >= first, high < first),
        "at_most": (high <= first, low > first),
        "within": (first <= low and high <= last, high < first or low > last),
        "differs_from": (low > first or high < first, low == high == first),
    }[threshold["relation"]]
    if meets:
        return "supported", f"{name} {estimate(metric)} is {requirement(metric)}"
    if misses:
        return "refuted", f"{name} {estimate(metric)} is not {requirement(metric)}"
    interval = Interval(metric["value"] or 0.0, low, high)
    straddled = [bound for bound in threshold["bounds"] if low <= bound <= high]
    units = metric["clusters"] or metric["n"]
    needed = max(statistics.units_to_decide(interval, units, bound) for bound in straddled)
    noun = "clusters" if metric["clusters"] else "items"
    advice = (
        f"about {float(f'{needed:.2g}') if needed > 100 else needed:,.0f} {noun} would decide it"
        if needed < _HOPELESS
        else f"at this estimate no practical number of {noun} would decide it"
    )
    bounds = " and ".join(map(number, straddled))
    return "inconclusive", f"{name} {estimate(metric)} straddles {bounds}; {advice}"


def _flaw(metric: Metric) -> str | None:
    """Why this metric can decide nothing, if so."""
    requested = metric["n"] + metric["missing"]
    if metric["invalid"]:
        return "some values are NaN or infinite, or the statistic is undefined for them"
    if not requested:
        return "there are no items"
    if metric["missing"] > MOST_MISSING * requested:
        return f"{metric['missing']} of {requested} items are missing"
    units = metric["clusters"] or metric["n"]
    if units < FEWEST_UNITS and metric["estimator"] not in ("exact", "cases"):
        noun = "clusters" if metric["clusters"] else "items"
        return f"too few {noun} ({units}); it takes at least {FEWEST_UNITS}"
    return None
