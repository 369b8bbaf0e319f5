"""The test's threshold, and bounds on its two errors.

Provenance:
    The paper states finite-sample bounds on both errors, and its code takes an empirical
    quantile. The order statistic and both bounds here are reconstructed.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from ...checks import Floats, as_floats, check_between


def fewest_humans(alpha: float = 0.05, delta: float = 0.05) -> int:
    """Return the smallest calibration set that can give the guarantee: ln delta / ln(1 - alpha)."""
    check_between(0, 1, alpha=alpha, delta=delta)
    return math.ceil(math.log(delta) / math.log1p(-alpha))


def threshold_rank(n: int, alpha: float = 0.05, delta: float = 0.05) -> int:
    """Return the smallest k with P(Binomial(n, 1 - alpha) >= k) <= delta."""
    if n < (needed := fewest_humans(alpha, delta)):
        raise ValueError(f"alpha={alpha} and delta={delta} need {needed} human texts, got {n}")
    # bdtrc(j) is P(Binomial > j), which falls as j grows. k = n is known to be enough.
    return 1 + bisect_left(range(n - 1), -delta, key=lambda j: -float(bdtrc(j, n, 1 - alpha)))


def guaranteed_threshold(human: ArrayLike, alpha: float = 0.05, delta: float = 0.05) -> float:
    """Return t such that, with probability 1 - delta, at most alpha of human scores exceed t.

    The scores must be independent draws from the same law as future ones. Ties are allowed,
    provided that only scores strictly above t are flagged.

    Example:
        >>> guaranteed_threshold(range(1, 101))
        99.0
    """
    scores = _calibration_scores(human)
    index = threshold_rank(len(scores), alpha, delta) - 1
    return float(np.partition(scores, index)[index])


def empirical_threshold(human: ArrayLike, alpha: float = 0.05) -> float:
    """Return the plain 1 - alpha quantile, whose false alarms exceed alpha about half the time."""
    return float(np.quantile(_calibration_scores(human), 1 - alpha))


def miss_bound(
    n: int,
    human_quantile: Callable[[float], float],
    machine_cdf: Callable[[float], float],
    alpha: float = 0.05,
    delta: float = 0.05,
    *,
    slack: float | None = None,
) -> float:
    """Return F1(F0^-1(min(1, k/n + e))), for continuous laws F0 (human) and F1 (machine).

    With probability 1 - delta over n calibration scores, `guaranteed_threshold` misses no more
    than this share of machine text. The slack e is by default sqrt(ln(2/delta) / 2n), from the
    Dvoretzky-Kiefer-Wolfowitz inequality.
    """
    rank = threshold_rank(n, alpha, delta)
    slack = math.sqrt(math.log(2 / delta) / (2 * n)) if slack is None else slack
    return float(machine_cdf(human_quantile(min(1.0, rank / n + slack))))


def _calibration_scores(human: ArrayLike) -> Floats:
    scores = as_floats("human", human)
    # Not an InputError: a model gives these scores, and one bad score must not end a run.
    if scores.ndim != 1 or not scores.size or not np.isfinite(scores).all():
        raise ValueError("calibration needs a flat sequence of finite scores")
    return scores
