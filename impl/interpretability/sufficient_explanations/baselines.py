"""The standard ways to find a sufficient set: greedy deletion, and trying every set."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from itertools import combinations

import numpy as np

from ...errors import InputError, UndecidableError
from .explanations import MARGIN, Question
from .milp import milp_stays_above

Verifier = Callable[[Collection[int]], bool]
_MOST_FOR_BRUTE_FORCE = 20


def sensitivity_order(question: Question) -> list[int]:
    """Features by how far the score falls when each alone moves to an end, the least first."""
    alone = np.eye(len(question.x), dtype=bool)
    ends = (question.box.low, question.box.high)
    scores = np.minimum(*(question.network(np.where(alone, end, question.x)) for end in ends))
    return [int(feature) for feature in np.argsort(-scores, kind="stable")]


def deletion(suffices: Verifier, order: Iterable[int]) -> tuple[int, ...]:
    """Free each feature in turn if the rest still suffice. No subset of the result does."""
    features = list(order)
    kept = set(features)
    for feature in features:
        if suffices(kept - {feature}):
            kept.remove(feature)
    return tuple(sorted(kept))


def milp_deletion(question: Question, cpu_seconds: float = math.inf) -> tuple[int, ...] | None:
    """Deletion by sensitivity, with one whole-network MILP a feature. None if time runs out."""
    network, deadline = question.network, time.process_time() + cpu_seconds

    def suffices(fixed: Collection[int]) -> bool:
        if time.process_time() >= deadline:
            raise TimeoutError
        box = question.box.fixing(fixed, question.x)
        return milp_stays_above(network.terms, box, MARGIN - network.bias)

    try:
        return deletion(suffices, sensitivity_order(question))
    except TimeoutError:
        return None


def brute_force(suffices: Verifier, features: int) -> tuple[int, ...]:
    """The first sufficient set, in order of size."""
    if features > _MOST_FOR_BRUTE_FORCE:
        raise InputError(f"brute force takes at most {_MOST_FOR_BRUTE_FORCE} features")
    for size in range(features + 1):
        for fixed in combinations(range(features), size):
            if suffices(fixed):
                return fixed
    raise UndecidableError("no set of features is sufficient")
