"""Monte Carlo Fisher tests under Benjamini-Hochberg, drawing only until the decisions are clear.

The test and its correction are the paper's. Stopping early is ours.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaln
from scipy.stats import random_table

Array = NDArray[Any]
# The chance that one end of a p-value's interval is wrong, at one look.
_RISK = 1e-3
_FIRST_DRAWS, _MOST_AT_ONCE = 100, 10_000
# After Besag and Clifford: this many extreme tables give p with a relative error of 7%.
_ENOUGH_HITS = 200


def step_up(p: Array, scale: Array | float) -> Array:
    """Adjust along the last axis. `scale` is the number of tests, times Yekutieli's factor.

    Unlike scipy's, it takes families of different sizes at once, padded with infinity.
    """
    order = np.argsort(p, axis=-1)
    ranked = np.take_along_axis(p, order, -1) * scale / np.arange(1, p.shape[-1] + 1)
    adjusted = np.empty_like(ranked)
    np.put_along_axis(adjusted, order, np.minimum.accumulate(ranked[..., ::-1], -1)[..., ::-1], -1)
    return np.asarray(np.minimum(adjusted, 1))


def upper_bound(tables: Array) -> Array:
    """A bound on Fisher's p: a table's own probability, times a bound on the number of tables."""
    rows, columns = tables.sum(-1), tables.sum(-2)
    own = gammaln(rows + 1).sum(-1) + gammaln(columns + 1).sum(-1)
    own -= gammaln(rows.sum(-1) + 1) + gammaln(tables + 1).sum((-1, -2))

    def fillings(totals: Array, across: Array) -> Array:
        parts = (across > 0).sum(-1, keepdims=True)
        ways = gammaln(totals + parts) - gammaln(totals + 1) - gammaln(parts)
        # The other lines determine the largest.
        return np.asarray(ways.sum(-1) - ways.max(-1))

    count = np.minimum(fillings(rows, columns), fillings(columns, rows))
    return np.asarray(np.exp(np.minimum(own + count, 0)))


def as_extreme(table: Array, draws: int, rng: np.random.Generator) -> int:
    """Count random tables with these margins that are no likelier than this one."""
    table = table[table.any(1)][:, table.any(0)]
    log_factorial = gammaln(np.arange(table.sum() + 1) + 1)
    drawn = random_table.rvs(table.sum(1), table.sum(0), size=draws, random_state=rng)
    weights = log_factorial[drawn.astype(np.intp, copy=False)].sum((1, 2))
    return int((weights >= log_factorial[table].sum() - 1e-7).sum())


def rejected(
    tables: Array, wanted: Array, alpha: float, resamples: int, seed: Sequence[int]
) -> Array:
    """Say which of the `wanted` tables are significant within this family of tables."""
    rng, size = np.random.default_rng(seed), len(tables)
    bound = upper_bound(tables)
    low, high = np.zeros(size), bound.copy()
    hits, draws = np.zeros(size, int), np.zeros(size, int)
    while True:
        surely, possibly = step_up(np.stack([high, low]), size) <= alpha
        undecided = possibly & ~surely
        if not (wanted & undecided).any():
            return np.asarray(wanted & surely)
        unfinished = np.flatnonzero(undecided & (draws < resamples) & (hits < _ENOUGH_HITS))
        for i in unfinished:
            more = min(max(_FIRST_DRAWS, draws[i]), _MOST_AT_ONCE, resamples - draws[i])
            hits[i] += as_extreme(tables[i], int(more), rng)
            draws[i] += more
        h, n = hits[unfinished], draws[unfinished]
        estimate, going = (h + 1) / (n + 1), (n < resamples) & (h < _ENOUGH_HITS)
        least = np.where(h > 0, betaincinv(np.maximum(h, 1), n - h + 1, _RISK), 0)
        most = np.where(h < n, betaincinv(h + 1, np.maximum(n - h, 1), 1 - _RISK), 1)
        for ends, end in ((low, least), (high, most)):
            ends[unfinished] = np.minimum(np.where(going, end, estimate), bound[unfinished])
        if not len(unfinished):
            return np.asarray(wanted & surely)
