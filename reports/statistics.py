"""Intervals and tests. Every interval is two-sided at 95% and has real width at a boundary.

The unit of every function is one independent observation. For clustered items, pass the
clusters' means (`cluster_means`), so that each cluster counts once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats

Floats = NDArray[np.float64]

ALPHA = 0.05
_TAIL = ALPHA / 2
_Z = float(stats.norm.isf(_TAIL))
_RESAMPLES = 2000
_BOOTSTRAP_UP_TO = 2000
_ENUMERATE_UP_TO = 16


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def covering(self, low: float, high: float) -> "Interval":
        return Interval(self.value, min(self.low, low), max(self.high, high))

    def clipped(self, low: float, high: float) -> "Interval":
        return Interval(self.value, max(self.low, low), min(self.high, high))


def cluster_means(values: ArrayLike, clusters: Sequence[str]) -> Floats:
    _, members = np.unique(clusters, return_inverse=True)
    return np.bincount(members, np.asarray(values, float)) / np.bincount(members)


def rate_interval(values: ArrayLike) -> Interval:
    """The mean of outcomes (0 or 1), or of clusters' shares (in between).

    Wilson's interval, widened to the exact one-sided 5% bound at the few counts where Wilson's
    falls short of it. So for outcomes neither end is wrong more than 5% of the time, at any n.
    Shares vary less than outcomes, and count for as many more as that implies.
    """
    shares = np.asarray(values, float)
    rate = float(shares.mean())
    # Two imagined units at each extreme, so that a few like clusters do not look certain.
    padded = np.concatenate([shares, [0, 0, 1, 1]])
    n = len(shares) * padded.mean() * (1 - padded.mean()) / padded.var()
    centre = (rate + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    hits, misses = rate * n, (1 - rate) * n
    low = stats.beta.ppf(ALPHA, hits, misses + 1) if rate > 0 else 0.0
    high = stats.beta.isf(ALPHA, hits + 1, misses) if rate < 1 else 1.0
    return Interval(rate, centre - half, centre + half).covering(low, high).clipped(0, 1)


def rate_difference_interval(differences: ArrayLike) -> Interval:
    """The mean of paired differences between outcomes or shares, each in [-1, 1].

    Bonett and Price's interval (one imagined pair at each extreme), with Student's quantile.
    """
    observed = np.asarray(differences, float)
    padded = np.concatenate([observed, [-1, 1]])
    half = stats.t.isf(_TAIL, len(padded) - 1) * padded.std() / math.sqrt(len(padded))
    value = float(observed.mean())
    interval = Interval(value, padded.mean() - half, padded.mean() + half)
    return interval.covering(value, value).clipped(-1, 1)


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of real values: Student's interval, widened to the bootstrap-t's for skew.

    If all n values are equal, a share of up to 1 - 0.025^(1/n) could still differ unseen. They
    are allowed to differ by the value's own size, or by 1 around zero.
    """
    sample = np.sort(np.asarray(values, float))
    n, mean = len(sample), float(sample.mean())
    if n < 2:
        return Interval(mean, -math.inf, math.inf)
    if sample[-1] - sample[0] <= 1e-12 * abs(mean):
        half = (1 - _TAIL ** (1 / n)) * (abs(mean) or 1.0)
        return Interval(mean, mean - half, mean + half)
    error = sample.std(ddof=1) / math.sqrt(n)
    # So few values often miss a skewed tail altogether, which resampling cannot make up for.
    half = stats.t.isf(_TAIL / 2 if n < 10 else _TAIL, n - 1) * error
    interval = Interval(mean, mean - half, mean + half)
    if n > _BOOTSTRAP_UP_TO:
        return interval
    # Sorted values and a fixed seed: the interval is a function of the values alone.
    draws = sample[np.random.default_rng(0).integers(n, size=(_RESAMPLES, n))]
    errors = draws.std(axis=1, ddof=1) / math.sqrt(n)
    varied = errors > 1e-9 * error
    lower, upper = np.quantile(
        (draws.mean(axis=1) - mean)[varied] / errors[varied], [_TAIL, 1 - _TAIL]
    )
    return interval.covering(mean - upper * error, mean - lower * error)


def jackknife(
    statistic: Callable[[NDArray[np.bool_]], float], units: ArrayLike
) -> tuple[float, Floats]:
    """Return a smooth statistic of all rows, and a pseudo-value per distinct unit, in order.

    `statistic` takes a mask of rows. Pseudo-values behave like independent observations whose
    mean is the statistic, so they give an interval and pair up between runs.
    """
    _, members = np.unique(units, return_inverse=True)
    count = int(members.max()) + 1
    whole = float(statistic(np.ones(len(members), bool)))
    if count < 2:
        return whole, np.array([whole])
    without = np.array([statistic(members != unit) for unit in range(count)], float)
    return whole, whole + (count - 1) * (without.mean() - without)


def auroc(scores: ArrayLike, labels: ArrayLike) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN for one class."""
    positive = np.asarray(labels, bool)
    hits, others = int(positive.sum()), int((~positive).sum())
    if not hits or not others:
        return math.nan
    return float(
        (stats.rankdata(np.asarray(scores, float))[positive].sum() - hits * (hits + 1) / 2)
        / (hits * others)
    )


def auroc_bounds(area: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's score interval for an AUROC, which keeps its width at 0 and 1."""
    others = (positives + negatives) / 2 - 1

    def excess(true: float) -> float:
        spread = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
        return (area - true) ** 2 - _Z**2 * true * (1 - true) * spread / (positives * negatives)

    inside = min(max(area, 1e-9), 1 - 1e-9)
    low = optimize.brentq(excess, 0, inside) if area > 0 else 0.0
    high = optimize.brentq(excess, inside, 1) if area < 1 else 1.0
    return float(low), float(high)


def correlation_bounds(correlation: float, units: int) -> tuple[float, float]:
    """Fisher's interval, held away from the point that a perfect correlation would give."""
    if units < 4:
        return -1.0, 1.0
    limit = 1 - 1 / units**2
    centre, half = math.atanh(min(max(correlation, -limit), limit)), _Z / math.sqrt(units - 3)
    return math.tanh(centre - half), math.tanh(centre + half)


def sign_flip_p(differences: ArrayLike) -> float:
    """One-sided p-value that paired differences are positive, if their signs were coin flips.

    Exact for differences of one size (McNemar's test) and for up to 16 others. Beyond that it
    is the normal limit of the same test, which errs on the safe side in the tails, or Chernoff's
    bound on it if that is smaller.
    """
    changes = np.asarray(differences, float)
    changes = changes[changes != 0]
    sizes, count = np.abs(changes), len(changes)
    if not count:
        return 1.0
    if np.allclose(sizes, sizes[0], rtol=1e-9, atol=0):
        return float(stats.binom.sf((changes > 0).sum() - 1, count, 0.5))
    if count <= _ENUMERATE_UP_TO:
        totals = np.zeros(1)
        for size in sizes:
            totals = np.concatenate([totals - size, totals + size])
        return float(np.mean(totals >= changes.sum() - 1e-12 * sizes.sum()))
    norm = np.linalg.norm(changes)
    total, sizes = changes.sum() / norm, sizes / norm
    if total <= 0:
        return float(stats.norm.sf(total))

    def log_bound(log_tilt: float) -> float:
        tilted = math.exp(log_tilt) * sizes
        return float(
            np.sum(np.logaddexp(tilted, -tilted) - math.log(2)) - math.exp(log_tilt) * total
        )

    # One huge change would hide all the others from the normal limit, but not from this bound.
    tilts = (-5, math.log(50 / np.median(sizes)))
    chernoff = math.exp(optimize.minimize_scalar(log_bound, bounds=tilts, method="bounded").fun)
    return max(min(float(stats.norm.sf(total)), chernoff), 0.5**count)


def permutation_p(observed: float, null: ArrayLike) -> float:
    """One-sided p-value of a statistic against its values under permutation. Never 0."""
    draws = np.asarray(null, float)
    if not len(draws) or not np.isfinite([observed, *draws]).all():
        return math.nan
    return float((1 + np.sum(draws >= observed - 1e-12 * abs(observed))) / (1 + len(draws)))


def holm(p_values: ArrayLike) -> Floats:
    """Adjust p-values so that the chance of any false rejection is at most their level."""
    raw = np.asarray(p_values, float)
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return adjusted.clip(max=1)


def units_to_decide(interval: Interval, units: int, threshold: float) -> float:
    """About how many units would put the interval clear of `threshold`, if the value held."""
    gap = abs(interval.value - threshold)
    reach = (
        interval.value - interval.low
        if interval.value > threshold
        else interval.high - interval.value
    )
    if gap == 0 or not math.isfinite(reach):
        return math.inf
    return max(units + 1, math.ceil(units * (reach / gap) ** 2))


def smallest_detectable(differences: ArrayLike, alpha: float, *, outcomes: bool) -> float:
    """The smallest mean worsening that `sign_flip_p` would flag at `alpha`, given this noise.

    For outcomes, the share of units that would have to change one way, beyond those that
    change both ways. For real values, the shift that is caught four times in five. Infinite if
    there are too few units to flag anything.
    """
    changes = np.asarray(differences, float)
    n, z = len(changes), float(stats.norm.isf(alpha))
    if 0.5**n > alpha:
        return math.inf
    if outcomes:
        both_ways = min((changes > 0).sum(), (changes < 0).sum())
        extra = np.arange(1, n - 2 * both_ways + 1)
        flagged = stats.binom.sf(both_ways + extra - 1, 2 * both_ways + extra, 0.5) <= alpha
        return float(extra[flagged.argmax()] / n) if flagged.any() else math.inf
    if n <= z**2:
        return math.inf
    return float(
        changes.std(ddof=1) * (z / math.sqrt(n - z**2) + stats.norm.ppf(0.8) / math.sqrt(n))
    )
