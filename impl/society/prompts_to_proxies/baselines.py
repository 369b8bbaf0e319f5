"""Pools that are built without looking at any answer."""

from collections.abc import Sequence

import numpy as np

from ...models.types import LanguageModel
from .attributes import DEMOGRAPHICS, Attribute
from .pool import Pool
from .writing import ModelWriter, Templates


def vanilla_pool(
    model: LanguageModel,
    count: int = 300,
    *,
    population: str | None = None,
    max_new_tokens: int = 160,
    verbatim: bool = False,
    seed: int = 0,
) -> Pool:
    """Personas of up to `max_new_tokens` that the model invents, with no attributes to go on.

    `verbatim` takes whatever it writes, for a model too small to follow the request.
    """
    personas = ModelWriter(model, population, max_new_tokens, verbatim=verbatim).personas(
        [()] * count, np.random.default_rng(seed)
    )
    return Pool(model, personas, population=population)


def demographic_pool(
    model: LanguageModel,
    count: int = 300,
    *,
    population: str | None = None,
    attributes: Sequence[Attribute] = tuple(DEMOGRAPHICS),
    seed: int = 0,
) -> Pool:
    """Profiles of evenly drawn demographics, in place of the paper's census-based PERSONA set.

    For profiles of your own, use `Pool(model, profiles)`.
    """
    personas = Templates().personas([attributes] * count, np.random.default_rng(seed))
    return Pool(model, personas, population=population)
