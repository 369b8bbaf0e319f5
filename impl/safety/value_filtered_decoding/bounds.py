"""The two bounds on needless intervention. Neither says that an output is safe."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats, check_between


def risk_limit(peaks: ArrayLike, alpha: float) -> float:
    """Return a risk that a new safe reply exceeds, at any token, with probability <= alpha.

    It is the k-th smallest of the n `peaks`, k = ceil((n + 1)(1 - alpha)). A peak is the highest
    risk along one safe, unfiltered reply. The bound holds for any head, on average over
    calibration sets, if new replies are exchangeable with those.

    Provenance:
        The paper's, second-hand. Our choice: the limit is infinite when k > n.

    Example:
        >>> risk_limit([0.1, 0.2, 0.3, 0.4], alpha=0.4), risk_limit([0.1, 0.2], alpha=0.1)
        (0.3, inf)
    """
    scores = as_floats("peaks", peaks)
    if scores.ndim != 1 or not np.isfinite(scores).all():
        raise ValueError("peaks must be a flat sequence of finite risks")
    rank = math.ceil((scores.size + 1) * (1 - exact_level(alpha)))
    return float(np.sort(scores)[rank - 1]) if rank <= scores.size else math.inf


def exact_level(alpha: float) -> Fraction:
    """Return alpha as it was written, so that rounding cannot move a rank."""
    check_between(0, 1, alpha=alpha)
    return Fraction(str(alpha))


def oracle_bound(value: float, floor: float) -> float:
    """Bound P(intervene | safe base reply) for a filter that knows the true values.

    With V_0 = `value` and tokens kept if V >= c = `floor`, it is c (1 - V_0) / ((1 - c) V_0).

    Provenance:
        Our derivation: given safety, (1 - V_t) / V_t is a supermartingale; then Ville's inequality.
    """
    if not (0 < value <= 1 and 0 <= floor < 1):
        raise ValueError(f"value must be in (0, 1] and floor in [0, 1), got {value} and {floor}")
    return floor * (1 - value) / ((1 - floor) * value)


def filtered_distribution(chances: ArrayLike, values: ArrayLike, floor: float) -> Floats:
    """Return the next token's distribution under the filter, given unlimited candidates."""
    weights, worth = as_floats("chances", chances), as_floats("values", values)
    kept = weights * (worth >= min(floor, worth[weights > 0].max()))
    return np.asarray(kept / kept.sum())
