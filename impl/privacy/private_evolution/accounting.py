"""How much noise a privacy budget needs.

Replacing a record moves one vote, so a histogram moves by at most sqrt(2). Adaptive rounds of
Gaussian noise compose to one Gaussian mechanism (Dong, Roth and Su 2022), whose curve is known
exactly (Balle and Wang 2018). Calibrating on it is our choice; the paper has `paper_sigma`.
"""

import math
from dataclasses import dataclass
from typing import Literal

from scipy.optimize import brentq
from scipy.special import log_ndtr

from ...checks import check_between, check_positive, check_whole


@dataclass(frozen=True)
class Ledger:
    """What one run spent. It holds nothing computed from the private data, and no seed."""

    eps: float
    delta: float
    sigma: float
    rounds: int
    noise: Literal["system entropy", "seeded"]

    def __str__(self) -> str:
        spent = (
            f"({self.eps:g}, {self.delta:g})-DP for replacing one record: "
            f"{self.rounds} rounds at sigma {self.sigma:.4g}"
        )
        if self.noise == "seeded":
            return f"{spent}. The noise is seeded: NO privacy from anyone who can guess the seed"
        return f"{spent}, with noise from system entropy"


def exact_delta(eps: float, sigma: float, rounds: int) -> float:
    """Return the least delta for which `rounds` noisy histograms are (eps, delta)-DP."""
    check_between(1e-4, 1e3, eps=eps)
    check_positive(sigma=sigma)
    check_whole(rounds=rounds)
    mu = math.sqrt(2 * rounds) / float(sigma)
    upper, lower = (float(log_ndtr(side * mu / 2 - float(eps) / mu)) for side in (1, -1))
    return -math.exp(upper) * math.expm1(min(float(eps) + lower - upper, 0))


def calibrate(eps: float, delta: float, rounds: int) -> float:
    """Return the least sigma that keeps `rounds` histograms within (eps, delta)."""
    check_between(1e-30, 1, delta=delta)
    root = brentq(lambda x: exact_delta(eps, math.exp(x), rounds) - float(delta), -10, 30)
    # Rounding in the curve and the root must fall on the side of more noise.
    return math.exp(root) * (1 + 1e-6)


def paper_sigma(eps: float, delta: float, rounds: int) -> float:
    """The paper's formula, for comparison: wasteful below eps = 1, and unsafe far above it."""
    check_positive(eps=eps)
    check_between(0, 1, delta=delta)
    check_whole(rounds=rounds)
    return 2 * math.sqrt(rounds * math.log(1.25 / delta)) / eps
