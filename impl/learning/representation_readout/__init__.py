"""Split a classifier's progress into its representation and its readout, while it trains.

>>> import torch
>>> inputs = torch.linspace(-1, 1, 80)[:, None]
>>> labels = (inputs[:, 0].abs() > 0.5).long()
>>> model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
>>> train, test = (inputs[::2], labels[::2]), (inputs[1::2], labels[1::2])
>>> tracker = Tracker(model, model[-1], train, test, every=10)
>>> optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
>>> for _ in range(30):
...     optimiser.zero_grad()
...     torch.nn.functional.cross_entropy(model(train[0]), train[1]).backward()
...     optimiser.step()
...     _ = tracker.step()
>>> [checkpoint.step for checkpoint in tracker.history]
[0, 10, 20, 30]
"""

from .diagnosis import Diagnosis, diagnose
from .geometry import critical_dimension, manifold_geometry, statistical_dimension
from .history import Checkpoint, History
from .landmarks import Bump, Landmarks, landmarks
from .readout import alignment, frozen_encoder, probe_scores
from .tracker import Tracker, decompose

__all__ = [
    "Bump",
    "Checkpoint",
    "Diagnosis",
    "History",
    "Landmarks",
    "Tracker",
    "alignment",
    "critical_dimension",
    "decompose",
    "diagnose",
    "frozen_encoder",
    "landmarks",
    "manifold_geometry",
    "probe_scores",
    "statistical_dimension",
]
