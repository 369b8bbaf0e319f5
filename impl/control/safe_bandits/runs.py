"""The algorithm, for any number of runs in step. Each has its own rule, limit and data."""

from collections.abc import Callable, Sequence

import numpy as np

from ...checks import Floats
from .problem import Problem
from .ridge import Ridge
from .rules import Rule, opens_an_epoch


class Runs:
    def __init__(self, problem: Problem, rules: Sequence[Rule], limits: Sequence[float]) -> None:
        self.search = problem.search(min(limits))
        self.ridge = Ridge(
            problem.dimension, len(rules), problem.S, problem.sigma, problem.delta, problem.ridge
        )
        self.turn = 1
        self.leads = np.zeros((problem.dimension, len(rules)))
        # Infinite for a run that has no gap to wait for, or has finished waiting.
        self.gaps = np.array([rule.gap or np.inf for rule in rules], dtype=float)
        self._limits = np.array(limits, dtype=float)
        self._heeded = np.where([rule.constrained for rule in rules], self._limits, np.inf)
        self._epochs = np.array([rule.epochs for rule in rules], dtype=bool)
        self._first = np.array([rule.first for rule in rules])
        self._opening = True

    def select(self, uniforms: Callable[[], Floats]) -> Floats:
        """An action a column. `uniforms` draws that shape from [0, 1), if any run explores."""
        x = self.search.optimistic(self.ridge, self._heeded, self.leads, self.turn)
        new_epoch = opens_an_epoch(self.turn)
        if not (new_epoch or self._opening):
            return x
        exploring = self.turn <= self._first
        if self.gaps.min() < np.inf:
            self.gaps[2 * self.search.widest(self.ridge) <= self.gaps] = np.inf
            exploring |= self.gaps < np.inf
        self._opening = bool(exploring.any())
        exploring |= self._epochs & new_epoch
        return np.where(exploring, self.search.explore(self._limits, uniforms()), x)

    def update(self, x: Floats, losses: Floats) -> None:
        self.ridge.update(x, losses)
        self.turn += 1

    def keep(self, runs: int) -> None:
        """Drop all but the first `runs`."""
        self.ridge.keep(runs)
        self.leads, self.gaps = self.leads[:, :runs], self.gaps[:runs]
        self._limits, self._heeded = self._limits[:runs], self._heeded[:runs]
        self._epochs, self._first = self._epochs[:runs], self._first[:runs]
