"""Differentially private synthetic data from any generator, by Private Evolution.

After "Understanding Private Evolution as Learning-Augmented Clustering" (arXiv 2609.36678).

Example:
    >>> import numpy as np
    >>> private = np.random.default_rng(0).normal([1, -1], 0.1, size=(2000, 2))
    >>> points = GaussianPoints(np.eye(2), variances=[0.5, 0.1, 0.02])
    >>> made = evolve(private, points.random, points.vary, None, eps=4, delta=1e-5, size=5)
    >>> bool(np.linalg.norm(np.mean(made.samples, axis=0) - [1, -1]) < 0.5)
    True
    >>> made.ledger.noise
    'system entropy'
"""

from .accounting import Ledger, calibrate, exact_delta, paper_sigma
from .evolution import evolve
from .generators import GaussianPoints, LocalPoints, TextGenerator
from .quality import Recall, wasserstein
from .selection import (
    SELECTORS,
    Ballot,
    Selector,
    gape,
    medoids,
    ranking,
    separation_of,
    subsampling,
)
from .synthetic import Synthetic
from .voting import votes

__all__ = [
    "SELECTORS",
    "Ballot",
    "GaussianPoints",
    "Ledger",
    "LocalPoints",
    "Recall",
    "Selector",
    "Synthetic",
    "TextGenerator",
    "calibrate",
    "evolve",
    "exact_delta",
    "gape",
    "medoids",
    "paper_sigma",
    "ranking",
    "separation_of",
    "subsampling",
    "votes",
    "wasserstein",
]
