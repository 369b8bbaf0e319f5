"""The exact minimum of a few terms on a box, from the points where it can lie."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, product
from math import comb

import numpy as np
from numpy.typing import NDArray

from ...checks import Floats
from .milp import milp_minimum
from .network import Box, Term

# Past this many candidates the solver takes over.
_MOST_POINTS = 20_000
_SINGULAR = 1e-13


def minimum(terms: Sequence[Term], box: Box) -> float:
    """The minimum of the terms' sum: by enumeration where that is small, and else by MILP."""
    free = sorted({f for term in terms for f in term.features if box.high[f] > box.low[f]})
    if 2 ** len(free) > _MOST_POINTS:
        return milp_minimum(terms, box)
    if box.binary or not free:
        shares = np.array(list(product((0.0, 1.0), repeat=len(free))))
    elif any(len(term.layers) > 1 for term in terms):
        return milp_minimum(terms, box)
    else:
        normals, offsets = _planes(terms, box, free)
        if comb(len(offsets), len(free)) > _MOST_POINTS:
            return milp_minimum(terms, box)
        chosen = _choices(len(offsets), len(free))
        chosen = chosen[abs(np.linalg.det(normals[chosen])) > _SINGULAR]
        shares = np.linalg.solve(normals[chosen], offsets[chosen, None])[..., 0].clip(0, 1)
    points = np.tile(box.low.astype(float), (len(shares), 1))
    points[:, free] += shares * (box.high - box.low)[free]
    return float(np.sum([term(points) for term in terms], axis=0).min())


def _planes(terms: Sequence[Term], box: Box, free: list[int]) -> tuple[Floats, Floats]:
    """The faces of the box, scaled to a unit cube, and the convex kinks that cross it.

    Between those kinks the sum is concave, so its minimum is at a corner of one of their cells.
    """
    normals = [np.eye(len(free))] * 2
    offsets = [np.zeros(len(free)), np.ones(len(free))]
    for term in terms:
        ((weights, biases),) = term.layers
        columns = list(term.features)
        slopes = (np.equal.outer(free, columns) * (box.high - box.low)[columns]) @ weights
        start = box.low[columns] @ weights + biases
        lowest, highest = start + slopes.clip(max=0).sum(0), start + slopes.clip(min=0).sum(0)
        kept = (term.output > 0) & (lowest < 0) & (highest > 0)
        lengths = np.linalg.norm(slopes[:, kept], axis=0)
        normals.append((slopes[:, kept] / lengths).T)
        offsets.append(-start[kept] / lengths)
    return np.concatenate(normals), np.concatenate(offsets)


@lru_cache(maxsize=128)
def _choices(planes: int, size: int) -> NDArray[np.intp]:
    return np.array(list(combinations(range(planes), size)))
