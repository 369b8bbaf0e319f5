"""The paper's filters on contingency tables, whose last two axes are prompted and read values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from ...checks import check_between, check_whole
from ...errors import InputError
from .fisher import Array, rejected, step_up


@dataclass(frozen=True)
class Criteria:
    """The paper's settings. `effect` is divided by the root of the table's shorter side less 1."""

    alpha: float = 0.05
    lift: float = 2.0
    effect: float = 0.3
    least_row: int = 10
    resamples: int = 500_000
    seed: int = 0

    def __post_init__(self) -> None:
        check_between(0, 0.5, alpha=self.alpha)
        if not (self.lift >= 1 and 0 <= self.effect <= 1):
            raise InputError("lift must be at least 1, and effect in [0, 1]")
        check_whole(2, least_row=self.least_row)
        check_whole(resamples=self.resamples)
        check_whole(0, seed=self.seed)


PAPER = Criteria()


class Tables:
    """Counts without their thin rows. A table that is then smaller than 2 x 2 has no cells."""

    def __init__(self, counts: Array, least_row: int) -> None:
        self.counts = counts = counts * (counts.sum(-1, keepdims=True) >= least_row)
        self.rows, self.columns = counts.sum(-1, keepdims=True), counts.sum(-2, keepdims=True)
        self.total = self.rows.sum(-2, keepdims=True)
        self.height, self.width = (self.rows > 0).sum((-1, -2)), (self.columns > 0).sum((-1, -2))
        self.testable = np.minimum(self.height, self.width) >= 2
        margins = self.rows * self.columns
        self.cells = (margins > 0) & self.testable[..., None, None]
        self.lift = counts * self.total / np.maximum(margins, 1)

    def cramers_v(self) -> Array:
        """With Bergsma's correction for bias, and without Yates's."""
        n, r, k = np.maximum(self.total[..., 0, 0], 2), self.height - 1, self.width - 1
        phi2 = (self.counts * self.lift).sum((-1, -2)) / n - 1 - r * k / (n - 1)
        side = np.minimum(r - r**2 / (n - 1), k - k**2 / (n - 1))
        return np.asarray(np.sqrt(np.maximum(phi2, 0) / np.where(side > 0, side, np.inf)))

    def cell_p(self, chosen: Array) -> Array:
        """One-sided Fisher tests in the chosen tables; infinite where there is no cell."""
        p = np.where(self.cells, 1.0, np.inf)
        # A cell below its expectation has p of at least a half, which decides nothing.
        above = self.cells & (self.lift >= 1) & chosen[..., None, None]
        if above.any():
            n, a, b = (np.broadcast_to(x, p.shape)[above] for x in self.margins)
            p[above] = hypergeom.sf(self.counts[above] - 1, n, a, b)
        return p

    @property
    def margins(self) -> tuple[Array, Array, Array]:
        return self.total, self.rows, self.columns


class Findings(NamedTuple):
    tables: Tables
    kept: Array
    adjusted_p: Array


def over_represented(counts: Array, criteria: Criteria = PAPER) -> Findings:
    """Test counts of shape (replicates, compared dimensions, prompted values, read values).

    A cell must pass every filter, so the cheap ones go first and the Monte Carlo test last.
    """
    tables = Tables(counts, criteria.least_row)
    kept = tables.cells & (tables.lift >= criteria.lift)
    side = np.maximum(np.minimum(tables.height, tables.width) - 1, 1)
    strong = kept.any((-1, -2)) & (tables.cramers_v() >= criteria.effect / np.sqrt(side))
    adjusted = np.ones(counts.shape)
    if strong.any():
        p = tables.cell_p(strong)[strong]
        tests = (tables.height * tables.width)[strong]
        scale = tests * np.cumsum(1 / np.arange(1, tests.max() + 1))[tests - 1]
        adjusted[strong] = step_up(p.reshape(len(p), -1), scale[:, None]).reshape(p.shape)
    kept &= adjusted <= criteria.alpha
    wanted = kept.any((-1, -2))
    for i in np.flatnonzero(wanted.any(-1)):
        family = tables.testable[i]
        wanted[i, family] = rejected(
            tables.counts[i, family],
            wanted[i, family],
            criteria.alpha,
            criteria.resamples,
            [criteria.seed, int(i)],
        )
    return Findings(tables, kept & wanted[..., None, None], adjusted)
