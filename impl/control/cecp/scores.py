"""Summaries of a probe's confusions, and of games that people played."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

import numpy as np

from .environment import Array


def balanced_accuracy(confusions: Array) -> Array:
    """From (..., agent, true stage, predicted stage), averaged over agents."""
    accuracy: Array = np.diagonal(confusions, axis1=-2, axis2=-1).mean((-2, -1))
    return accuracy


def permuted_accuracies(
    confusions: Array, rng: np.random.Generator, permutations: int
) -> list[float]:
    """Relabel whole checkpoints within each agent, since their episodes are not independent."""
    orders = rng.random((permutations, *confusions.shape[:-1], 1)).argsort(-2)
    permuted = balanced_accuracy(np.take_along_axis(confusions[None], orders, -2))
    return list(permuted.reshape(permutations, -1).mean(1))


def paired_returns(
    games: Iterable[tuple[str, str, str | None, float]], first: str, second: str
) -> tuple[dict[str, float | None], dict[str, float | None]]:
    """Each person's mean return with two agents, from rows (participant, agent, layout, return).

    Only layouts that the person played with both count. A person who has none is missing.
    """
    played: dict[str, dict[str, dict[str | None, list[float]]]] = {}
    for person, agent, layout, total in games:
        played.setdefault(person, defaultdict(lambda: defaultdict(list)))[agent][layout].append(
            total
        )

    def mean_with(agent: str, person: str) -> float | None:
        own = played[person]
        shared = own[first].keys() & own[second].keys()
        return fmean(fmean(own[agent][layout]) for layout in shared) if shared else None

    return {p: mean_with(first, p) for p in played}, {p: mean_with(second, p) for p in played}
