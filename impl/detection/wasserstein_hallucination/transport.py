"""Exact 2-Wasserstein distances between clouds of token states (the paper's)."""

from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np
import xxhash
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ...checks import Floats, as_floats

_MOST_PIVOTS = 100_000_000
_OPTIMAL = 1
# Below this share of the largest squared norm, inner products have lost half of their digits.
_CANCELLATION = 1e-8
# From this many costs on, centring them saves the solvers more time than it takes.
_WORTH_CENTRING = 1500


def distance_matrix(
    token_states: Sequence[ArrayLike], tokens: Sequence[Sequence[int]] | None = None
) -> Floats:
    """Return the distance between every two responses, each a (tokens, width) array.

    Repeated responses are solved once, and lie exactly 0 apart. Give their `tokens` if the
    states of equal responses can differ by rounding, as they do between batches.

    >>> distance_matrix([[[0.0], [2.0]], [[1.0]]]).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    clouds = [np.ascontiguousarray(as_floats("a response", states)) for states in token_states]
    if len(clouds) < 2:
        raise ValueError(f"it takes at least 2 responses, got {len(clouds)}")
    if any(c.ndim != 2 or not c.size or c.shape[1] != clouds[0].shape[1] for c in clouds):
        raise ValueError("each response must be a non-empty (tokens, width) array, of one width")
    if tokens is None:
        keys: list[Hashable] = [(len(c), xxhash.xxh3_128_digest(c.data)) for c in clouds]
    elif list(map(len, tokens)) == list(map(len, clouds)):
        keys = list(map(tuple, tokens))
    else:
        raise ValueError("tokens must hold one id for each state of each response")
    distinct = dict(zip(keys, clouds, strict=True))
    place = {key: index for index, key in enumerate(distinct)}
    rows = [place[key] for key in keys]
    return _between(list(distinct.values()))[rows][:, rows]


def _between(clouds: list[Floats]) -> Floats:
    points = np.concatenate(clouds)
    norms = np.einsum("ij,ij->i", points, points)
    if not np.isfinite(norms).all():
        raise ValueError("the states hold NaN or infinite values")
    doubtful = _CANCELLATION * norms.max()
    starts = [0, *accumulate(map(len, clouds))]
    squared = np.zeros((len(clouds), len(clouds)))
    for i in range(len(clouds) - 1):
        start, end = starts[i : i + 2]
        # One product for all later responses, whose blocks of rows are then contiguous.
        costs = points[end:] @ (-2 * points[start:end]).T
        costs += norms[end:, None]
        costs += norms[start:end]
        np.maximum(costs, 0, out=costs)
        for j in range(i + 1, len(clouds)):
            cost = _cheapest(costs[starts[j] - end : starts[j + 1] - end])
            if cost < doubtful:
                cost = _cheapest(cdist(clouds[j], clouds[i], "sqeuclidean"))
            squared[i, j] = cost
    return np.sqrt(squared + squared.T)


def _cheapest(costs: Floats) -> float:
    """The least mean cost of a coupling with uniform marginals."""
    rows, columns = costs.shape
    shifted = costs
    if costs.size >= _WORTH_CENTRING:
        # A constant taken from a row or a column leaves the best coupling as it is.
        shifted = costs - costs.mean(axis=0)
        shifted -= shifted.min(axis=1, keepdims=True)
    if rows == columns:
        # Birkhoff: between equal numbers of equal masses, some matching is optimal.
        return float(costs[linear_sum_assignment(shifted)].sum() / rows)
    # The solver behind ot.emd2, whose checks take longer than solving for short responses.
    from ot.lp.emd_wrap import emd_c

    supply, demand = np.full(rows, float(columns)), np.full(columns, float(rows))
    plan, *_, status = emd_c(supply, demand, shifted, _MOST_PIVOTS, 1)
    if status != _OPTIMAL:
        raise ArithmeticError(f"no optimal transport between {rows} and {columns} tokens was found")
    return float(np.vdot(plan, costs)) / costs.size
