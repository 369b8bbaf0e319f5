"""The two tractable settings. Both algorithms are reconstructed from the abstract."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from ...checks import as_floats
from ...errors import InputError, UndecidableError
from .network import AdditiveNetwork, Box, Term
from .vertices import minimum

MARGIN = 1e-7
LARGEST_COMPONENT = 10
Minimiser = Callable[[Sequence[Term], Box], float]


@dataclass(frozen=True)
class Explanation:
    """While `features` keep their values, the decision is the same everywhere in the box.

    Attributes:
        margin: The score stays at least this far on the decision's side of zero.
        queries: How many minimisations or solver calls it took.
        terms: For a strong explanation, the positions of the terms that it keeps.
        names: The features' column names, when it comes from the classifier.
    """

    features: tuple[int, ...]
    margin: float
    queries: int
    terms: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


class Question:
    """A decision to explain. `network` is turned so that its score at `x` is positive."""

    def __init__(self, network: AdditiveNetwork, x: ArrayLike, box: Box) -> None:
        self.x, self.box = as_floats("the input", x), box
        if self.x.shape != box.low.shape or not ((box.low <= self.x) & (self.x <= box.high)).all():
            raise InputError("the input must be one finite row that lies within its bounds")
        if box.binary and not ((self.x == box.low) | (self.x == box.high)).all():
            raise InputError("in a binary box, each feature must be at one of its ends")
        if not network.terms or max(max(t.features) for t in network.terms) >= len(self.x):
            raise InputError(f"the network needs terms, on the input's {len(self.x)} columns")
        score = float(network(self.x))
        if not np.isfinite(score):
            raise InputError("the network's score is not finite")
        if abs(score) <= 2 * MARGIN:
            raise UndecidableError("the input lies on the decision boundary")
        self.network = network if score > 0 else network.negated()


class Minima:
    """Exact worst-case scores. Components share no feature, so their minima add; each is kept."""

    def __init__(self, question: Question, minimise: Minimiser = minimum) -> None:
        self.question, self._minimise = question, minimise
        self.components = question.network.components()
        self._known: dict[tuple[tuple[int, ...], tuple[int, ...]], float] = {}

    @property
    def queries(self) -> int:
        return len(self._known)

    def of(self, component: tuple[int, ...], fixed: Collection[int]) -> float:
        held = tuple(feature for feature in component if feature in fixed)
        if (component, held) not in self._known:
            box = self.question.box.fixing(held, self.question.x)
            self._known[component, held] = self._minimise(self.components[component], box)
        return self._known[component, held]

    def worst(self, fixed: Collection[int]) -> float:
        return self.question.network.bias + sum(self.of(part, fixed) for part in self.components)

    def suffices(self, fixed: Collection[int]) -> bool:
        return self.worst(fixed) > MARGIN


def sparse_explanation(question: Question) -> Explanation:
    """A sufficient set of the fewest features, by a knapsack over the components."""
    minima = Minima(question)
    if (largest := max(map(len, minima.components))) > LARGEST_COMPONENT:
        raise InputError(
            f"terms link {largest} features into one component, and the limit is "
            f"{LARGEST_COMPONENT}; use the strong mode, or fewer overlapping terms"
        )
    # best[t] is the highest worst case with t features fixed among the components so far.
    best = np.array([question.network.bias])
    choices = []
    for component in minima.components:
        subsets = []
        totals = np.full((len(component) + 1, len(best) + len(component)), -np.inf)
        for size in range(len(component) + 1):
            values = {held: minima.of(component, held) for held in combinations(component, size)}
            subsets.append(max(values, key=values.__getitem__))
            totals[size, size : size + len(best)] = best + values[subsets[-1]]
        best = totals.max(axis=0)
        choices.append((subsets, totals.argmax(axis=0)))

    left = int(np.flatnonzero(best > MARGIN)[0])
    margin = float(best[left])
    features: list[int] = []
    for subsets, sizes in reversed(choices):
        features += subsets[sizes[left]]
        left -= sizes[left]
    return Explanation(tuple(sorted(features)), margin, minima.queries)


def strong_explanation(question: Question, order: Sequence[int] | None = None) -> Explanation:
    """The fewest terms that suffice when every other term takes its own worst value.

    Terms may overlap freely. Their features are sufficient, but need not be the fewest.
    `order` replaces the optimal ranking of the terms, for baselines.
    """
    terms = question.network.terms
    if order is not None and sorted(order) != list(range(len(terms))):
        raise InputError("the order must list each term once")
    floors = np.array([minimum([term], question.box) for term in terms])
    gains = np.array([term(question.x) for term in terms]) - floors
    ranked = np.argsort(-gains, kind="stable") if order is None else np.array(order)
    margins = question.network.bias + floors.sum() + np.cumsum([0, *gains[ranked]])
    count = int(np.flatnonzero(margins > MARGIN)[0])
    kept = tuple(sorted(ranked[:count].tolist()))
    features = tuple(sorted({feature for i in kept for feature in terms[i].features}))
    return Explanation(features, float(margins[count]), len(terms), kept)
