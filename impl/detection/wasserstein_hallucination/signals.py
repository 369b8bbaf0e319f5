"""The paper's two signals. Higher means more likely a hallucination."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ...checks import Floats
from .transport import distance_matrix

SIGNALS = ("avgwd", "eigenwd")
ORDER = 0.1
_JITTER = 1e-6


class Scores(NamedTuple):
    """AvgWD, and the logarithm of EigenWD, which itself reaches K^9.5 for K responses."""

    avgwd: float
    eigenwd: float


def transport_scores(
    token_states: Sequence[ArrayLike], tokens: Sequence[Sequence[int]] | None = None
) -> Scores:
    """Score the responses to one prompt. The arguments are those of `distance_matrix`.

    >>> here, there = [[0.0, 0.0], [1.0, 0.0]], [[0.0, 3.0], [1.0, 3.0]]
    >>> agreeing, split = transport_scores([here] * 3), transport_scores([here, here, there])
    >>> agreeing.avgwd, split.avgwd, agreeing.eigenwd < split.eigenwd
    (0.0, 2.0, True)
    """
    return matrix_scores(distance_matrix(token_states, tokens))


def matrix_scores(distances: Floats) -> Scores:
    """Return the mean distance, and the spectral complexity of the distances' Gaussian kernel."""
    pairs = distances[np.triu_indices(len(distances), 1)]
    bandwidth = np.median(pairs[pairs > 0]) if pairs.any() else 1.0
    kernel = np.exp(-(distances**2) / (2 * (bandwidth**2 + _JITTER)))
    # Singular values, since this kernel of a non-Euclidean distance can be indefinite.
    values = np.linalg.svdvals(kernel + _JITTER * np.eye(len(kernel)))
    complexity = np.log((values**ORDER).sum()) / ORDER - np.log(np.linalg.norm(values))
    return Scores(float(pairs.mean()), float(complexity))


def rank_average(*signals: Mapping[str, float | None]) -> dict[str, float | None]:
    """Combine signals by item id, with equal weight on their ranks (reconstructed)."""
    scored = [item for item in signals[0] if all(s[item] is not None for s in signals)]
    ranks = np.mean([rankdata([s[item] for item in scored]) for s in signals], axis=0)
    return dict.fromkeys(signals[0]) | dict(zip(scored, ranks.tolist(), strict=True))
