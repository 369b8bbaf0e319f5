"""Reconstructed scores for recovered factors, which ignore their rotation, sign and scale."""

import numpy as np
from scipy.linalg import subspace_angles

from .counts import Array


def subspace_error(true: Array, found: Array) -> float:
    """The mean squared sine of the principal angles. A direction that is missing counts as 1."""
    return float(1 - (np.cos(subspace_angles(true.T, found.T)) ** 2).sum() / len(true))


def explained(true: Array, factors: Array) -> float:
    """R squared of the true latents, regressed on all of a method's factors."""
    target, inputs = true - true.mean(0), factors - factors.mean(0)
    residual = target - inputs @ np.linalg.lstsq(inputs, target)[0]
    return float(1 - (residual**2).sum() / (target**2).sum())
