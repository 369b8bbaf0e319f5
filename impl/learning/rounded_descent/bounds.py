"""Upper bounds for convex, Lipschitz, beta-smooth losses, at a rate of at most 1 / beta.

The orders are the paper's. The constants are reconstructed, from the fact that nearest rounding
at most doubles the length of a step.
"""

import math

from ...checks import check_positive, check_whole
from ...errors import InputError
from .descent import Descent


def gap_bound(descent: Descent, n: int, lipschitz: float) -> float:
    """On the expected gap of GD with nearest rounding and one parameter."""
    if (descent.method, descent.rounding) != ("gd", "nearest"):
        raise InputError("the bound on the gap is for GD with nearest rounding")
    return 4 * _reach(descent, n, lipschitz, 1) * lipschitz / math.sqrt(n)


def stability_bound(descent: Descent, n: int, lipschitz: float, dimension: int) -> float:
    """On the expected loss difference between neighbours, for SGD with nearest rounding."""
    if (descent.method, descent.rounding) != ("sgd", "nearest"):
        raise InputError("the bound on stability is for SGD with nearest rounding")
    factor = 4 if dimension == 1 else 2 * (descent.steps + 1)
    return factor * _reach(descent, n, lipschitz, dimension) * lipschitz / n


def distance_bound(descent: Descent, n: int, lipschitz: float, dimension: int) -> float:
    """On the expected 1-norm between neighbours, if the loss is a sum over coordinates."""
    if descent.rounding == "nearest":
        raise InputError("the bound on the distance is for stochastic rounding, or none")
    return 2 * _reach(descent, n, lipschitz, dimension) * math.sqrt(dimension) / n


def _reach(descent: Descent, n: int, lipschitz: float, dimension: int) -> float:
    check_whole(n=n, dimension=dimension)
    check_positive(lipschitz=lipschitz)
    return descent.lr * lipschitz * descent.steps
