"""Orthogonalised updates on the factors of a product, and the spectra that they grow.

Example:
    >>> import numpy as np
    >>> run = factorise(np.diag([4.0, 1.0]), rank=2, lr=0.01, beta=1e-8, steps=220)
    >>> run.hitting_times([4.0, 1.0]).round().tolist()  # the smaller value arrives first
    [[2.0, 1.0]]
"""

from .factorisation import Factorisation, factorise
from .lora import OPTIMISERS, Tuning, tune_lora
from .optimiser import SpectralDescent, orthogonalise
from .spectra import effective_rank
from .tracking import SpectrumHistory, SpectrumTracker, lora_spectra, track_spectrum

__all__ = [
    "OPTIMISERS",
    "Factorisation",
    "SpectralDescent",
    "SpectrumHistory",
    "SpectrumTracker",
    "Tuning",
    "effective_rank",
    "factorise",
    "lora_spectra",
    "orthogonalise",
    "track_spectrum",
    "tune_lora",
]
