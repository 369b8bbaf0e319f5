"""Calls to the user's simulator: counted queries, tests of its assumptions, and rollouts."""

from collections.abc import Callable

import numpy as np

from ...batching import slices
from ...checks import Floats, check_whole
from ...errors import InputError
from .system import System

_DOUBLE_ROUNDING, _SINGLE_ROUNDING = 1e-9, 1e-5
# Pairs are drawn in batches that fit the processor's cache.
_NUMBERS_AT_ONCE = 2**16


class Simulator:
    """Counts a query for each pair of a state and an input."""

    def __init__(self, system: System) -> None:
        self.system, self.queries = system, 0

    def under(self, states: Floats, value: Floats) -> Floats:
        self.queries += len(states)
        after = self.system.successors(states, np.tile(value, (len(states), 1)))
        if not np.isfinite(after).all():
            raise InputError("step returned NaN or infinity for a state of the domain")
        return after

    def under_each(self, states: Floats) -> Floats:
        """Successors by state, input and coordinate."""
        return np.stack([self.under(states, value) for value in self.system.inputs], axis=1)


def check_repeatable(system: System) -> None:
    """Refuse a step that draws noise or mixes rows, since its corners would bound nothing."""
    states, simulator = np.array([system.initial.high, system.domain.high]), Simulator(system)
    alone, together = simulator.under_each(states[:1]), simulator.under_each(states)[:1]
    if not np.allclose(alone, together, rtol=_SINGLE_ROUNDING, atol=_SINGLE_ROUNDING):
        raise InputError(
            "step gave one state two successors: use the largest disturbance, not a random one, "
            "and keep the rows apart (axis=1 in sums, means and rolls)"
        )


def order_violation(
    system: System, pairs: int = 32, *, seed: int = 0
) -> tuple[Floats, Floats] | None:
    """Two ordered states whose successors are not ordered. Finding none proves nothing."""
    check_whole(pairs=pairs)
    rng, simulator = np.random.default_rng(seed), Simulator(system)
    # Half the pairs keep near the initial box: a certificate may rest on a sliver of the domain.
    short = np.r_[np.zeros(pairs - pairs // 2), 1 - np.geomspace(1e-4, 0.5, pairs // 2)]
    for batch in slices(pairs, max(1, _NUMBERS_AT_ONCE // system.size)):
        if found := _unordered(simulator, short[batch], rng):
            return found
    return None


def _unordered(
    simulator: Simulator, short: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """Draw a pair for each share of `short`, that far from the domain's top towards the initial."""
    system, pairs = simulator.system, len(short)
    tops = system.domain.high - short[:, None] * (system.domain.high - system.initial.high)
    lower = rng.uniform(system.domain.low, tops)
    # Raising every coordinate at once would let a state's own rise mask a negative coupling.
    raised = rng.random(lower.shape) < 0.25
    raised[np.arange(pairs), rng.integers(system.size, size=pairs)] = True
    upper = np.where(raised, rng.uniform(lower, tops), lower)
    for value in system.inputs:
        first, second = simulator.under(lower, value), simulator.under(upper, value)
        slack = (
            _SINGLE_ROUNDING if (second.astype(np.float32) == second).all() else _DOUBLE_ROUNDING
        )
        if (wrong := (first > second + slack * (1 + np.abs(second))).any(axis=1)).any():
            return lower[wrong.argmax()], upper[wrong.argmax()]
    return None


def count_violations(
    system: System,
    control: Callable[[Floats], Floats] | None = None,
    *,
    rollouts: int = 1000,
    steps: int = 100,
    seed: int = 0,
) -> int:
    """How many rollouts from the initial box turn unsafe or leave the domain.

    For random disturbances, pass a system whose `step` draws them.
    """
    check_whole(rollouts=rollouts, steps=steps)
    if (control is None) != (system.controls is None):
        raise InputError("give a control function exactly when the system has controls")
    rng, domain = np.random.default_rng(seed), system.domain
    states = rng.uniform(system.initial.low, system.initial.high, (rollouts, system.size))
    states[0] = system.initial.high
    states = states[~system.unsafe.contains(states)]
    for _ in range(steps):
        if not len(states):
            break
        states = system.successors(states, control(states) if control else states[:, :0])
        inside = ((domain.low <= states) & (states <= domain.high)).all(axis=1)
        states = states[inside & ~system.unsafe.contains(states)]
    return rollouts - len(states)
