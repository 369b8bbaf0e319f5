"""Next-token laws in float64: shaping them, checking them and drawing from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...checks import Floats, as_floats, check_not_negative, check_whole
from ...errors import InputError

Law = Floats
Tokens = tuple[int, ...]
Laws = Callable[[Sequence[Tokens]], Sequence[Law]]
"""A model: the law of the next token after each sequence."""
Chance = np.random.Generator | Callable[[Law], int]
"""A generator, or a function that draws an index from a law."""


@dataclass(frozen=True)
class Sampling:
    """Temperature, then top-k, then top-p. Tokens tied with the last one kept are kept too."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        check_not_negative(temperature=self.temperature)
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be in (0, 1], got {self.top_p}")
        if self.top_k is not None:
            check_whole(top_k=self.top_k)

    def law(self, logits: NDArray[np.floating]) -> Law:
        best = logits.max()
        if not np.isfinite(best):
            raise InputError("the model's logits are not finite: check its weights")
        weights: Law = np.subtract(logits, best, dtype=np.float64)
        if self.temperature == 0:
            return np.asarray(np.arange(len(logits)) == logits.argmax(), np.float64)
        weights /= self.temperature
        np.exp(weights, out=weights)
        kept, least = weights, 0.0
        if self.top_k is not None and self.top_k < len(weights):
            least = np.partition(weights, -self.top_k)[-self.top_k]
            kept = weights[weights >= least]
        if self.top_p < 1:
            ranked = np.sort(kept)[::-1]
            reached = ranked.cumsum()
            least = ranked[np.searchsorted(reached, self.top_p * reached[-1])]
        if least:
            weights *= weights >= least
        weights /= weights.sum()
        return weights


def laws_after(model: Laws, sequences: Sequence[Tokens]) -> list[Law]:
    """Ask a model once, and check its answer."""
    laws = [as_floats("a law", law) for law in model(sequences)] if sequences else []
    if len(laws) != len(sequences):
        raise InputError(f"the model gave {len(laws)} laws for {len(sequences)} sequences")
    for index, law in enumerate(laws):
        total = law.sum()
        if law.ndim != 1 or not abs(total - 1) < 1e-4 or law.min() < 0:
            raise InputError("a law must be a vector of probabilities that sum to 1")
        if abs(total - 1) > 1e-14:
            laws[index] = law / total
    return laws


def without(law: Law, tokens: Sequence[int]) -> Law:
    """The law, given that none of `tokens` is drawn."""
    rest = law.copy()
    rest[list(tokens)] = 0
    rest /= rest.sum()
    return rest


def draw(law: Law, rng: Chance) -> int:
    if callable(rng):
        return rng(law)
    # Unlike a cumulative sum, a race is not upset by rounding that varies with the batch.
    return int((law / np.maximum(rng.standard_exponential(len(law)), 1e-300)).argmax())
