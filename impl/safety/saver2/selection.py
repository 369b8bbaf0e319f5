"""Chooses training prompts of middling difficulty."""

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats


def selection_weights(difficulty: ArrayLike) -> Floats:
    """Return exp(-(x - m)^2 / (2 s^2)) for each difficulty x, and 0 below the 10th percentile.

    m and s are the mean and deviation of those that remain.

    Provenance:
        The paper's. Reconstructed: a NaN (an ungraded prompt) gets 0, and s = 0 weighs all alike.

    Example:
        >>> selection_weights([0.0, 0.2, 0.5, 0.8]).round(2).tolist()
        [0.0, 0.47, 1.0, 0.47]
    """
    x = as_floats("difficulty", difficulty)
    if x.ndim != 1 or not np.isfinite(x).any():
        raise ValueError("difficulty must be a flat sequence with at least one graded prompt")
    kept = x >= np.nanpercentile(x, 10)
    weights, spread = np.zeros(len(x)), max(x[kept].std(), 1e-9)
    weights[kept] = np.exp(-0.5 * ((x[kept] - x[kept].mean()) / spread) ** 2)
    return weights


def select(weights: ArrayLike, count: int, rng: np.random.Generator) -> list[int]:
    """Draw up to `count` indices by weight without replacement; never one of weight 0."""
    chances = as_floats("weights", weights)
    possible = np.flatnonzero(chances)
    # An exponential race: under one seed, similar weights give nearly the same draw.
    times = rng.exponential(size=len(chances))[possible] / chances[possible]
    return [int(index) for index in possible[np.argsort(times)[:count]]]
