"""Calls to the user's simulator: counted queries, a test of monotonicity, and rollouts."""

from collections.abc import Callable

import numpy as np

from ...errors import InputError
from .system import Floats, System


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


def order_violation(system: System, pairs: int = 32, seed: int = 0) -> tuple[Floats, Floats] | None:
    """Two ordered states whose successors are not ordered. Finding none proves nothing."""
    if pairs < 1:
        raise InputError("pairs must be at least 1")
    rng, simulator = np.random.default_rng(seed), Simulator(system)
    lower = rng.uniform(system.domain.low, system.domain.high, (pairs, system.size))
    # Raising every coordinate at once would let a state's own rise mask a negative coupling.
    raised = rng.random(lower.shape) < 0.25
    raised[np.arange(pairs), rng.integers(system.size, size=pairs)] = True
    upper = np.where(raised, rng.uniform(lower, system.domain.high), lower)
    for value in system.inputs:
        first, second = simulator.under(lower, value), simulator.under(upper, value)
        if (wrong := (first > second + 1e-9 * (1 + np.abs(second))).any(axis=1)).any():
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
    if min(rollouts, steps) < 1:
        raise InputError("rollouts and steps must be at least 1")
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
