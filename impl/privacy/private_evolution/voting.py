"""The only code that reads private records."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...checks import Floats
from ...errors import InputError
from ...progress import muted
from .vectors import Indices, as_vectors

Embed = Callable[[Any], Any]
_SCORES_AT_ONCE = 1 << 17


def votes(private: Floats, candidates: Floats) -> Indices:
    """Count the rows of `private` that are nearest to each candidate. NOT private."""
    # Centring saves precision far from the origin. A private centre would couple the votes.
    centre = candidates.mean(axis=0)
    centred = candidates - centre
    half_norms = (centred**2).sum(axis=1) / 2
    nearest = np.empty(len(private), np.intp)
    step = max(_SCORES_AT_ONCE // len(candidates), 64)
    # An overflow warning would betray a huge record, which still casts one vote.
    with np.errstate(all="ignore"):
        for start in range(0, len(private), step):
            scores = (private[start : start + step] - centre) @ centred.T
            scores -= half_norms
            nearest[start : start + step] = scores.argmax(axis=1)
    return np.bincount(nearest, minlength=len(candidates))


class Electorate:
    """Holds the private records, and answers with noisy counts alone."""

    def __init__(
        self, private: Any, embed: Embed, width: int, sigma: float, noise: random.Random
    ) -> None:
        self._vectors = _embedded(private, embed, width)
        self._sigma, self._noise = sigma, noise

    def poll(self, candidates: Floats) -> Floats:
        noise = np.array([self._noise.gauss(0, self._sigma) for _ in candidates])
        return np.asarray(votes(self._vectors, candidates) + noise, np.float64)


def _embedded(private: Any, embed: Embed, width: int) -> Floats:
    # An embedder's error may quote a record, so every failure gets one message and no context.
    # Its progress would show how long the records are.
    with suppress(Exception), muted():
        # A column of a data frame is indexed by label, which embedders do not expect.
        records = private.to_list() if hasattr(private, "to_list") else private
        vectors = as_vectors(embed(records), "private")
        if vectors.shape == (len(private), width) and not isinstance(private, str):
            return vectors
    raise InputError(
        f"private must be a non-empty list of records that each embed to {width} finite numbers, "
        "as the generator's samples do. Details could reveal a record: to see them, call your "
        "embed function on the records yourself"
    )
