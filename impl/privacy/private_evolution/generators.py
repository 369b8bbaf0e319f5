"""Generators for `evolve`: pass their `random` and `vary`. Build them from public data only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ...checks import Floats, check_between, check_positive, check_whole
from ...errors import UndecidableError
from ...models.types import LanguageModel, chat
from .vectors import as_vectors


class GaussianPoints:
    """Points in the span of `basis`, whose rows are orthonormal.

    As in the paper, a point gets one variation for each total variance in a ladder. First samples
    lie about the origin, with total variance `spread`.
    """

    def __init__(
        self, basis: object, variances: Sequence[float] = (1 / 2, 1 / 8, 1 / 32), spread: float = 1
    ) -> None:
        self._basis = as_vectors(basis, "basis")
        check_whole(variations=len(variances))
        check_positive(spread=spread)
        for variance in variances:
            check_positive(variance=variance)
        self._variances, self._spread = variances, spread

    def random(self, count: int, rng: np.random.Generator) -> Floats:
        return self._steps(count, self._spread, rng)

    def vary(self, samples: object, rng: np.random.Generator) -> Floats:
        points = as_vectors(samples, "samples")
        return np.vstack([points + self._steps(len(points), v, rng) for v in self._variances])

    def _steps(self, count: int, variance: float, rng: np.random.Generator) -> Floats:
        rank = len(self._basis)
        return rng.normal(0, np.sqrt(variance / rank), (count, rank)) @ self._basis


class LocalPoints:
    """Public points, varied with their neighbours' covariance times each scale. Reconstructed."""

    def __init__(
        self, public: object, scales: Sequence[float] = (1 / 2, 1 / 4, 1 / 8), neighbours: int = 20
    ) -> None:
        self._public = as_vectors(public, "public")
        check_whole(variations=len(scales), neighbours=neighbours)
        check_between(1, len(self._public) + 1, neighbours=neighbours)
        for scale in scales:
            check_positive(scale=scale)
        self._scales, self._neighbours = np.array(scales), neighbours

    def random(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self._public, count, replace=count > len(self._public))

    def vary(self, samples: object, rng: np.random.Generator) -> Floats:
        points, count = as_vectors(samples, "samples"), self._neighbours
        near = self._public[cdist(points, self._public).argsort(kind="stable")[:, :count]]
        mix = rng.normal(size=(len(points), len(self._scales), count))
        mix *= np.sqrt(self._scales / (count - 1))[:, None]
        varied = points[:, None] + mix @ (near - near.mean(axis=1, keepdims=True))
        return np.asarray(varied).reshape(-1, points.shape[1])


@dataclass(frozen=True)
class TextGenerator:
    """Texts and paraphrases from a local model or an endpoint. The prompts are ours.

    The model sees `prompt` and its own earlier texts, never a private record. Lost and empty
    replies are dropped.
    """

    model: LanguageModel
    prompt: str
    rewrite: str = "Rewrite this in other words. Reply with the new text only."
    variations: int = 3
    max_new_tokens: int = 64
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_whole(variations=self.variations, max_new_tokens=self.max_new_tokens)
        check_positive(temperature=self.temperature)

    def random(self, count: int, rng: np.random.Generator) -> list[str]:
        return self._replies([self.prompt] * count, rng)

    def vary(self, samples: Sequence[str], rng: np.random.Generator) -> list[str]:
        return self._replies([f"{self.rewrite}\n\n{s}" for s in samples] * self.variations, rng)

    def _replies(self, requests: list[str], rng: np.random.Generator) -> list[str]:
        replies = self.model.generate(
            [chat(request) for request in requests],
            max_new_tokens=self.max_new_tokens,
            temperature=self.temperature,
            seed=int(rng.integers(2**31)),
        )
        texts = [text for reply in replies if (text := (reply.text or "").strip())]
        if not texts:
            raise UndecidableError(f"{self.model.name} gave no usable reply to any prompt")
        return texts
