"""Multiplexed factor analysis: separate latent factors for a population's events and its bursts.

>>> events, bursts = count_events([[0.100, 0.104, 0.200], [0.300]], edges=[0, 0.25, 0.5])
>>> events.tolist(), bursts.tolist()
([[2, 0], [0, 1]], [[1, 0], [0, 0]])
>>> import numpy as np
>>> rng = np.random.default_rng(0)
>>> events = rng.poisson(np.exp(1.5 + rng.normal(size=(300, 1)) * rng.normal(0, 0.3, 20)))
>>> code = rng.normal(size=(300, 1)) * rng.normal(0, 0.5, 20)
>>> bursts = rng.binomial(events, 1 / (1 + np.exp(-code)))
>>> result = detect_burst_coding(events, bursts, np.arange(300) // 5, dims=(1, 1), recipe=FAST)
>>> bool(result.detected)
True
"""

from .coding import BurstCoding, detect_burst_coding
from .dimensions import choose_dimensions
from .factor_analysis import TwoStep, rate_factors
from .inference import FAST, PAPER, Recipe
from .recovery import explained, subspace_error
from .single_neuron import condition_gain
from .spikes import count_events, count_table
from .variational import MFA

__all__ = [
    "FAST",
    "MFA",
    "PAPER",
    "BurstCoding",
    "Recipe",
    "TwoStep",
    "choose_dimensions",
    "condition_gain",
    "count_events",
    "count_table",
    "detect_burst_coding",
    "explained",
    "rate_factors",
    "subspace_error",
]
