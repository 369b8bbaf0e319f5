"""DRIFT: faint changes, made with no masks, meant to spoil images as segmentation training data.

The three losses are the paper's idea. Their formulas and every setting are reconstructed.
This reconstruction did not protect images in our tests: see `evaluate_protection` to test yours.

>>> import numpy as np
>>> from torch import nn
>>> network = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
>>> drift = Drift(Extractor(network, layers=("1", "2")), recipe=Recipe(rounds=2, steps=3))
>>> images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
>>> int(np.abs(drift.protect(images).astype(int) - images).max())
8
"""

from .baselines import class_patterns, error_minimising, random_noise
from .evaluation import COUNTERMEASURES, Outcome, evaluate_protection, mean_iou, purity
from .extractor import DEFAULT_EXTRACTOR, Extractor
from .folders import Written, protect_folder
from .method import Drift
from .networks import VICTIMS
from .recipe import Recipe
from .study import Study

__all__ = [
    "COUNTERMEASURES",
    "DEFAULT_EXTRACTOR",
    "VICTIMS",
    "Drift",
    "Extractor",
    "Outcome",
    "Recipe",
    "Study",
    "Written",
    "class_patterns",
    "error_minimising",
    "evaluate_protection",
    "mean_iou",
    "protect_folder",
    "purity",
    "random_noise",
]
