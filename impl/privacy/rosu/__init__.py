"""Retain-Orthogonal Surrogate Unlearning, for any PyTorch model and first-order optimiser.

Example:
    >>> import torch
    >>> from torch.nn.functional import cross_entropy
    >>> model = torch.nn.Linear(2, 2)
    >>> retain = torch.tensor([[1.0, 0.0]]), torch.tensor([0])
    >>> forget = torch.tensor([[0.0, 1.0]]), torch.tensor([1])
    >>> rosu = ROSU(model, torch.optim.SGD(model.parameters(), lr=0.1), cross_entropy)
    >>> steps = rosu.run([forget], [retain], epochs=30)
    >>> steps[-1].forget_loss > steps[0].forget_loss, steps[-1].retain_loss < steps[0].retain_loss
    (True, True)
"""

from .baselines import METHODS, FineTuning, GradientDifference, MinMax
from .geometry import perturbation, standard_perturbation
from .measures import Scores, answer_probability, evaluate, gap, membership_efficacy
from .method import ROSU
from .objective import coupling
from .unlearner import Step, Unlearner

__all__ = [
    "METHODS",
    "ROSU",
    "FineTuning",
    "GradientDifference",
    "MinMax",
    "Scores",
    "Step",
    "Unlearner",
    "answer_probability",
    "coupling",
    "evaluate",
    "gap",
    "membership_efficacy",
    "perturbation",
    "standard_perturbation",
]
