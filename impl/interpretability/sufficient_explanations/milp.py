"""Terms of any depth as a big-M mixed-integer programme, solved by HiGHS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse

from ...checks import Floats
from ...errors import UndecidableError
from .network import Box, Term

SECONDS_PER_QUERY = 120
_SOLVED, _INFEASIBLE = 0, 2


class _Programme:
    """Variable 0 is the constant 1. The inputs follow, scaled to [0, 1], then two per open ReLU."""

    def __init__(self, terms: Sequence[Term], box: Box) -> None:
        inputs = len(box.low)
        size = 1 + inputs + 2 * sum(len(biases) for term in terms for _, biases in term.layers)
        self.upper = [1.0] * (1 + inputs)
        self.integer = [False, *[box.binary] * inputs]
        self.at_most_zero: list[Any] = []
        self.score = np.zeros(size)
        self._size = size
        for term in terms:
            columns = np.array(term.features)
            low, high = box.low[columns], box.high[columns]
            state = np.zeros((len(columns), size))
            state[:, 0] = low
            state[np.arange(len(columns)), 1 + columns] = high - low
            for weights, biases in term.layers:
                centre, radius = (
                    (low + high) / 2 @ weights + biases,
                    (high - low) / 2 @ abs(weights),
                )
                state = weights.T @ state
                state[:, 0] += biases
                state = self._relu(state, centre - radius, centre + radius)
                low, high = np.maximum(centre - radius, 0), np.maximum(centre + radius, 0)
            self.score += term.output @ state

    def _relu(self, before: Floats, low: Floats, high: Floats) -> Floats:
        """Units that keep one sign on the box cost no variable."""
        after = before * (low >= 0)[:, None]
        undecided = np.flatnonzero((low < 0) & (high > 0))
        rows = np.zeros((len(undecided), 3, self._size))
        for (floor, if_on, if_off), unit in zip(rows, undecided, strict=True):
            value, on = len(self.upper), len(self.upper) + 1
            self.upper += [high[unit], 1.0]
            self.integer += [False, True]
            after[unit, value] = 1
            floor += before[unit] - after[unit]
            if_on -= floor
            if_on[[0, on]] += low[unit], -low[unit]
            if_off[[value, on]] = 1, -high[unit]
        self.at_most_zero.append(sparse.csr_array(rows.reshape(-1, self._size)))
        return after

    def solve(self, gap: float) -> Any:
        used = len(self.upper)
        rows = sparse.vstack(self.at_most_zero, format="csr")[:, :used]
        result = optimize.milp(
            self.score[:used],
            integrality=np.array(self.integer, dtype=int),
            bounds=optimize.Bounds([1] + [0] * (used - 1), self.upper),
            constraints=optimize.LinearConstraint(rows, ub=0),
            options={"mip_rel_gap": gap, "time_limit": SECONDS_PER_QUERY},
        )
        if result.status not in (_SOLVED, _INFEASIBLE):
            raise UndecidableError(f"the solver gave no proof: {result.message}")
        return result


def milp_minimum(terms: Sequence[Term], box: Box) -> float:
    """The minimum of the terms' sum. It is the solver's dual bound, which errs on the safe side."""
    result = _Programme(terms, box).solve(gap=0)
    if result.status != _SOLVED:
        raise UndecidableError("the solver lost precision; rescale the weights or the box")
    return float(result.fun if result.mip_dual_bound is None else result.mip_dual_bound)


def milp_stays_above(terms: Sequence[Term], box: Box, level: float) -> bool:
    """Whether the terms' sum exceeds `level` on all the box. Stops at the first counterexample."""
    programme = _Programme(terms, box)
    reaches = programme.score.copy()
    reaches[0] -= level
    programme.at_most_zero.append(sparse.csr_array(reaches[None]))
    return bool(programme.solve(gap=1e20).status == _INFEASIBLE)
