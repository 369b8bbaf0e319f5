"""Smallest feature sets that provably fix the decision of an additive model with interactions.

The paper's: sufficiency, minimum size, and two tractable settings, known from its abstract.
Reconstructed: both algorithms, the hardness encoding, structure learning and training.

>>> import numpy as np
>>> X = np.random.default_rng(0).normal(size=(400, 4))
>>> model = InteractionNAM(max_order=2, steps=100, random_state=0).fit(X, X[:, 0] * X[:, 1] > 0)
>>> model.explain([1.0, 1.0, 0.0, 0.0], epsilon=2).names
('x0', 'x1')
"""

from .baselines import brute_force, deletion, milp_deletion, sensitivity_order
from .classifier import InteractionNAM
from .encoding import encode_dnf
from .explanations import Explanation, Minima, Question, sparse_explanation, strong_explanation
from .milp import milp_minimum, milp_stays_above
from .network import AdditiveNetwork, Box, Term
from .study import Study
from .vertices import minimum

__all__ = [
    "AdditiveNetwork",
    "Box",
    "Explanation",
    "InteractionNAM",
    "Minima",
    "Question",
    "Study",
    "Term",
    "brute_force",
    "deletion",
    "encode_dnf",
    "milp_deletion",
    "milp_minimum",
    "milp_stays_above",
    "minimum",
    "sensitivity_order",
    "sparse_explanation",
    "strong_explanation",
]
