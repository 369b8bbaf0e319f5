"""Wealth W_t = W_(t-1) (1 + b_t g_t) from payoffs g in [-1, 1], for many streams at once.

A bet b_t depends on earlier payoffs alone. If no payoff has a positive mean given the past, then
by Ville's inequality the wealth ever reaches 1 / alpha with probability at most alpha.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats, check_between

LARGEST_BET = 0.5
GRID = np.linspace(0.05, LARGEST_BET, 10)
_NEWTON_STEP = 2 / (2 - math.log(3))


class Bettor(ABC):
    """A betting strategy. All that it remembers is `state`, which has a column per stream."""

    start: tuple[float, ...]

    def __init__(self, streams: int = 1) -> None:
        self.state: Floats = np.repeat(np.array(self.start)[:, None], streams, axis=1)

    @abstractmethod
    def settle(self, payoffs: Floats) -> Floats:
        """Take one payoff per stream, and return each stream's log-wealth."""


class Newton(Bettor):
    """Online Newton steps on the bet, as in Chen and Wang's two-sample test (arXiv 2410.22318)."""

    start = (0.0, 0.0, 1.0)

    def settle(self, payoffs: Floats) -> Floats:
        wealth, bet, curvature = self.state
        wealth += np.log1p(bet * payoffs)
        gradient = payoffs / (1 + bet * payoffs)
        curvature += gradient**2
        bet[:] = np.clip(bet + _NEWTON_STEP * gradient / curvature, 0, LARGEST_BET)
        return np.array(wealth)


class Mixture(Bettor):
    """The mean wealth of the constant bets in `GRID`, for which `delay_bound` holds."""

    start = (0.0,) * len(GRID)

    def settle(self, payoffs: Floats) -> Floats:
        self.state += np.log1p(GRID[:, None] * payoffs)
        return np.asarray(np.logaddexp.reduce(self.state) - math.log(len(GRID)))


BETTORS: dict[str, type[Bettor]] = {"newton": Newton, "mixture": Mixture}


def alarm_level(alpha: float) -> float:
    """Return the log-wealth that raises the alarm."""
    check_between(0, 1, alpha=alpha)
    return -math.log(alpha)


def log_wealth(payoffs: ArrayLike, bettor: type[Bettor] = Newton) -> Floats:
    """Return the log-wealth after each of `payoffs`, of shape (streams, steps)."""
    steps = _steps(payoffs)
    player = bettor(steps.shape[1])
    return np.array([player.settle(step) for step in steps]).T


def alarm_times(payoffs: ArrayLike, alpha: float = 0.05, bettor: type[Bettor] = Newton) -> Floats:
    """Return the step, from 1, at which each row of `payoffs` alarms; infinity if it never does.

    Example:
        >>> alarm_times([[1.0] * 20, [-1.0] * 20]).tolist()
        [9.0, inf]
    """
    steps, level = _steps(payoffs), alarm_level(alpha)
    player, times = bettor(steps.shape[1]), np.full(steps.shape[1], np.inf)
    for time, step in enumerate(steps, 1):
        times[(player.settle(step) >= level) & (times > time)] = time
        if times.max() <= time:
            break
    return times


def delay_bound(payoffs: ArrayLike, chances: ArrayLike | None = None, alpha: float = 0.05) -> float:
    """Bound `Mixture`'s expected delay when each payoff is an independent draw from `payoffs`.

    By Wald's identity it is at most (ln(J / alpha) + ln(1 + b)) / E[ln(1 + b g)], for each of the
    J grid bets b whose wealth grows. Without such a bet the bound is infinite.
    """
    weights = None if chances is None else as_floats("chances", chances)
    growth = np.average(
        np.log1p(_steps([as_floats("payoffs", payoffs)]) * GRID), axis=0, weights=weights
    )
    needed = alarm_level(alpha) + math.log(len(GRID)) + np.log1p(GRID)
    return float(np.min(needed[growth > 0] / growth[growth > 0], initial=np.inf))


def _steps(payoffs: ArrayLike) -> Floats:
    table = as_floats("payoffs", payoffs)
    if table.ndim != 2 or not table.size or not (np.abs(table) <= 1).all():
        raise ValueError("payoffs must lie in [-1, 1], with a row per stream and a column per step")
    return np.ascontiguousarray(table.T)
