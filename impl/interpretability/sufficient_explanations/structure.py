"""Chooses which features share a term (reconstructed)."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ...checks import Floats

_CUTS = np.arange(1, 8) / 8


def pair_strengths(rows: Floats, residuals: Floats) -> Floats:
    """For each pair, the squared residual that the best tree with one cut per feature removes.

    Both cuts are searched together: a greedy tree has no good first cut on a product.
    """
    count, features = rows.shape
    below = (rows[:, :, None] <= np.quantile(rows, _CUTS, axis=0).T).reshape(count, -1) * 1.0

    def quadrants(own: slice, weights: Floats) -> Floats:
        both, alone = (below[:, own].T * weights) @ below, weights @ below
        first = alone[own, None]
        return np.stack([both, first - both, alone - both, weights.sum() - first - alone + both])

    strengths = np.zeros((features, features))
    for feature in range(features):
        own = slice(feature * len(_CUTS), (feature + 1) * len(_CUTS))
        sums, sizes = quadrants(own, residuals), quadrants(own, np.ones(count))
        removed = (sums**2 / np.maximum(sizes, 1)).sum(axis=0)
        strengths[feature] = removed.reshape(len(_CUTS), features, -1).max(axis=(0, 2))
    return strengths


def merge_pairs(strengths: Floats, largest: int) -> list[tuple[int, ...]]:
    """Join the groups of the strongest pairs first, while no group exceeds `largest`."""
    groups = DisjointSet(range(len(strengths)))
    pairs = np.transpose(np.triu_indices(len(strengths), 1))
    for first, second in pairs[np.argsort(-strengths[*pairs.T], kind="stable")].tolist():
        if groups.subset_size(first) + groups.subset_size(second) <= largest:
            groups.merge(first, second)
    return sorted(tuple(sorted(group)) for group in groups.subsets())
