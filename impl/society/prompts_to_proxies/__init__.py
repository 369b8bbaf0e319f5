"""Prompts to Proxies (arXiv 2509.11311): survey shares from a weighted pool of personas.

`build_proxies` is stage 1 and `fit_ensemble` is stage 2. `vanilla_pool` and `demographic_pool`
are the baselines.

Example:
    >>> tea = Question("Do you like tea?", ["Yes", "No"])
    >>> jam = Question("Do you like jam?", ["Yes", "No"])
    >>> pie = Question("Do you like pie?", ["Yes", "No"])
    >>> pool = Pool(None, ["Ann", "Bo"], answers={tea: [0, 1], jam: [1, 0], pie: [0, 1]})
    >>> ensemble = fit_ensemble(pool, {tea: [0.7, 0.3], jam: [0.3, 0.7]})
    >>> ensemble.predict([pie])[pie].round(2).tolist()
    [0.7, 0.3]
"""

from .attributes import BANK, Attribute, Bank
from .baselines import demographic_pool, vanilla_pool
from .ensemble import Ensemble, equal_weights, fit_ensemble, held_out_fits, squared_error
from .pool import MISSING, Pool
from .sampling import Recipe, build_proxies
from .survey import Question, Shares, divergence, uniform_shares

__all__ = [
    "BANK",
    "MISSING",
    "Attribute",
    "Bank",
    "Ensemble",
    "Pool",
    "Question",
    "Recipe",
    "Shares",
    "build_proxies",
    "demographic_pool",
    "divergence",
    "equal_weights",
    "fit_ensemble",
    "held_out_fits",
    "squared_error",
    "uniform_shares",
    "vanilla_pool",
]
