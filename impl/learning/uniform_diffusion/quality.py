"""Generative perplexity, always with entropy: repeating one token can give a low perplexity."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy.stats import entropy
from torch import Tensor

from ...errors import InputError
from ...models.types import LanguageModel
from .checks import token_rows

Scorer = Callable[[Tensor], Sequence[float]]
"""Gives each row's mean log-probability per token."""


class Quality(NamedTuple):
    """`entropy` is that of a sample's own token counts, in nats, averaged over samples."""

    perplexity: float
    entropy: float


def quality(samples: Any, scorer: Scorer, vocabulary: int) -> Quality:
    rows = token_rows(samples, vocabulary).cpu()
    logs = scorer(rows)
    if len(logs) != len(rows) or not all(map(math.isfinite, logs)):
        raise InputError("the scorer must give one finite log-probability per sample")
    spread = sum(entropy(list(Counter(row).values())) for row in rows.tolist())
    return Quality(math.exp(-sum(logs) / len(rows)), float(spread) / len(rows))


def language_model_scorer(
    model: LanguageModel, decode: Callable[[Tensor], Sequence[str]]
) -> Scorer:
    """Score decoded samples, after a line break, per token of the language model."""
    return lambda rows: [s.per_token for s in model.score([("\n", text) for text in decode(rows)])]


def trigram_scorer(reference: Any, vocabulary: int) -> Scorer:
    """A stand-in for a language model: trigram counts, each order smoothed by the one below."""

    def grams(row: list[int], end: int) -> list[tuple[int, ...]]:
        return [tuple(row[end - back : end + 1]) for back in range(min(end, 2) + 1)]

    rows = token_rows(reference, vocabulary).tolist()
    seen = [gram for row in rows for end in range(len(row)) for gram in grams(row, end)]
    counts, contexts = Counter(seen), Counter(gram[:-1] for gram in seen)

    def log_probability(row: list[int], end: int) -> float:
        p = 1 / vocabulary
        for gram in grams(row, end):
            p = (counts[gram] + p) / (contexts[gram[:-1]] + 1)
        return math.log(p)

    return lambda samples: [
        sum(log_probability(row, end) for end in range(len(row))) / len(row)
        for row in samples.tolist()
    ]
