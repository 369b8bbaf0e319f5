"""Rules that choose the next population from noisy votes: GAPE and the paper's baselines."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist

from ...checks import Floats, check_whole
from ...errors import InputError
from .swaps import Flow, swap_search
from .vectors import Indices, as_vectors

_MOST_FOR_FLOW = 5000


@dataclass(frozen=True)
class Ballot:
    """All that a selection rule sees. Publishing it costs no further privacy.

    Attributes:
        candidates: Their embeddings.
        counts: Their votes, after noise.
        size: The most candidates to choose.
        tau: The count that noise alone is unlikely to exceed.
        separation: The distance between clusters, R in the paper.
    """

    candidates: Floats
    counts: Floats
    size: int
    tau: float
    separation: float
    rng: np.random.Generator

    @property
    def eligible(self) -> Indices:
        """The candidates above `tau`, best first."""
        return np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts > self.tau)]

    @property
    def informative(self) -> bool:
        return bool(self.counts.max() > self.tau and self.counts.sum() >= 0)

    def cost(self, rows: Indices, columns: Indices) -> Floats:
        distances = cdist(self.candidates[rows], self.candidates[columns])
        return np.asarray(np.minimum(distances, self.separation / 3), np.float64)


Selector = Callable[[Ballot], Indices]


def threshold(sigma: float, rounds: int, candidates: int, beta: float) -> float:
    """The paper's tau: all noise stays within it, except with probability below `beta`."""
    return sigma * math.sqrt(2 * math.log(6 * rounds * candidates / beta))


def separation_of(public: object, clusters: int = 10) -> float:
    """Estimate R as the least distance between k-means centres. Reconstructed.

    Give it PUBLIC vectors: the paper clusters the private data, which no budget here covers.
    """
    from sklearn.cluster import KMeans

    check_whole(clusters=clusters)
    centres = np.unique(as_vectors(public, "public"), axis=0)
    if len(centres) > clusters:
        centres = KMeans(clusters, n_init=1, random_state=0).fit(centres).cluster_centers_
    return float(pdist(centres).min(initial=math.inf))


def ranking(ballot: Ballot) -> Indices:
    """The candidates with the highest counts."""
    return np.argsort(-ballot.counts, kind="stable")[: ballot.size]


def subsampling(ballot: Ballot) -> Indices:
    """Draws with replacement. Clipping stands in for the paper's bounded-Lipschitz projection."""
    weights = ballot.counts.clip(min=0)
    shares = weights / weights.sum() if weights.any() else None
    return np.asarray(ballot.rng.choice(len(weights), ballot.size, p=shares), np.intp)


def gape(ballot: Ballot) -> Indices:
    """The paper's rule: eligible candidates that no swap makes a cheaper sink for the votes."""
    if len(ballot.counts) > _MOST_FOR_FLOW:
        raise InputError(f'"gape" takes up to {_MOST_FOR_FLOW} candidates; use select="medoids"')
    counts = ballot.counts
    return _search(ballot, np.flatnonzero(counts > 0), np.flatnonzero(counts < 0))


def medoids(ballot: Ballot) -> Indices:
    """Our fast approximation of `gape`: weighted k-medoids on the eligible candidates alone."""
    return _search(ballot, ballot.eligible, np.empty(0, np.intp))


def _search(ballot: Ballot, sources: Indices, sinks: Indices) -> Indices:
    if not ballot.informative:
        # The paper allows any one candidate here.
        return ranking(ballot)[:1]
    eligible = ballot.eligible
    if len(eligible) <= ballot.size:
        return eligible
    flow = Flow(ballot.counts[sources], -ballot.counts[sinks], ballot.cost(sources, sinks))
    return eligible[swap_search(flow, ballot.cost(sources, eligible), ballot.size)]


SELECTORS: dict[str, Selector] = {
    rule.__name__: rule for rule in (gape, medoids, ranking, subsampling)
}
