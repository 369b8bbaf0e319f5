"""Statistics of rated tasks, as functions of arrays with a row per task. All are reconstructed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MEDIUM_FROM, HIGH_FROM = 2.5, 3.5


def group_means(groups: Array, weights: Array, values: Array) -> Array:
    """The weighted mean of each row's group, by row."""
    _, members = np.unique(groups, return_inverse=True)
    return (np.bincount(members, weights * values) / np.bincount(members, weights))[members]


def between_variance(groups: Array, weights: Array, values: Array) -> float:
    """The variance of the groups' means, less the part that sampling their tasks explains.

    A group of one task has no standard error, and is left out.
    """
    _, first, members, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if (kept := sizes > 1).sum() < 2:
        return math.nan
    means = group_means(members, weights, values)
    spread = np.bincount(
        members, (values - group_means(members, np.ones(len(values)), values)) ** 2
    )[kept]
    inverse_size = np.bincount(members, weights**2) / np.bincount(members, weights) ** 2
    errors = spread / (sizes[kept] - 1) * inverse_size[kept]
    return float(means[first][kept].var(ddof=1) - errors.mean())


def variance_gap(groups: Array, weights: Array, risk: Array, reward: Array) -> float:
    return between_variance(groups, weights, risk) - between_variance(groups, weights, reward)


def weighted_mean(weights: Array, values: Array) -> float:
    return float(weights @ values / weights.sum()) if weights.sum() else math.nan


def mean_gap(first: Array, weights: Array, values: Array) -> float:
    """The weighted mean of the rows marked `first`, less that of the others."""
    return weighted_mean(weights * first, values) - weighted_mean(weights * (1 - first), values)


def high_risk(risk: Array) -> Array:
    return risk >= HIGH_FROM


def sweet_spot(risk: Array, reward: Array) -> Array:
    """High reward at medium risk."""
    return np.asarray((reward >= HIGH_FROM) & (risk >= MEDIUM_FROM) & ~high_risk(risk))


def undominated(risk: Array, reward: Array) -> Array:
    """The Pareto frontier: no other point is as good on both axes and better on one."""
    points, members = np.unique(np.column_stack([risk, -reward]), axis=0, return_inverse=True)
    best_before = np.minimum.accumulate(np.append(np.inf, points[:-1, 1]))
    return np.asarray((points[:, 1] < best_before)[members.ravel()])


def kappa(first: Array, second: Array) -> float:
    """Quadratic-weighted kappa, after rounding halves up to the scale's five levels."""
    a, b = np.floor(first + 0.5), np.floor(second + 0.5)
    # The closed form, since an interval takes hundreds of calls.
    chance = a.var() + b.var() + (a.mean() - b.mean()) ** 2
    return float(1 - np.mean((a - b) ** 2) / chance) if chance else math.nan
