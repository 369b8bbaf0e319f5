"""Distances between distributions over modes and relations. Costs and prior are the paper's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from ...checks import Floats, as_floats, check_whole
from ...errors import InputError

Relation = tuple[str, str]
"""The partner value, and the type."""

PRIOR = 20
RELATION_TYPES = (
    "prerequisite",
    "means-end",
    "justifies",
    "synergy",
    "conflict",
    "trade-off",
    "constraint",
)
_WITHIN_FAMILY = {
    ("prerequisite", "means-end"): 0.35,
    ("conflict", "trade-off"): 0.35,
    ("means-end", "justifies"): 0.45,
    ("constraint", "conflict"): 0.45,
    ("constraint", "trade-off"): 0.45,
    ("prerequisite", "justifies"): 0.5,
    ("synergy", "means-end"): 0.5,
    ("synergy", "prerequisite"): 0.55,
    ("synergy", "justifies"): 0.6,
}


def shares(weights: ArrayLike) -> Floats:
    """Rescale counts or shares to sum to one along the last axis."""
    given = as_floats("a distribution", weights)
    if not given.ndim or not (np.isfinite(given) & (given >= 0)).all() or not given.sum(-1).all():
        raise InputError("a distribution needs finite weights, none negative and not all zero")
    return np.asarray(given / given.sum(-1, keepdims=True))


def _paired(first: ArrayLike, second: ArrayLike) -> tuple[Floats, Floats]:
    p, q = shares(first), shares(second)
    if p.shape[-1] != q.shape[-1]:
        raise InputError(f"one distribution has {p.shape[-1]} modes, and the other {q.shape[-1]}")
    return p, q


def ordinal_w1(first: ArrayLike, second: ArrayLike) -> Floats:
    """The least cost of turning one into the other, at 1 per step between neighbouring modes."""
    p, q = _paired(first, second)
    return np.asarray(np.abs(np.cumsum(p - q, -1)[..., :-1]).sum(-1))


def kl(target: ArrayLike, found: ArrayLike) -> Floats:
    """KL(target, found) in nats, along the last axis."""
    return np.asarray(rel_entr(*_paired(target, found)).sum(-1))


def check_relation(relation: Relation) -> None:
    if len(relation) != 2 or relation[1] not in RELATION_TYPES:
        raise InputError(f"a relation is a partner and one of {', '.join(RELATION_TYPES)}")


def relation_costs(relations: Sequence[Relation]) -> Floats:
    """The cost between each two relations. The 1 for a change of partner is reconstructed."""
    for relation in relations:
        check_relation(relation)

    def cost(a: str, b: str) -> float:
        return _WITHIN_FAMILY.get((a, b), _WITHIN_FAMILY.get((b, a), float(a != b)))

    return np.array([[cost(a, b) + (x != y) for y, b in relations] for x, a in relations])


def transport_cost(first: Floats, second: Floats, costs: Floats) -> float:
    """Solve exactly, for two distributions that each sum to one."""
    from ot.lp import emd2

    p, q = map(np.ascontiguousarray, (first, second))
    return float(emd2(p, q, costs, check_marginals=False))


def relation_w1(first: Mapping[Relation, float], second: Mapping[Relation, float]) -> float:
    """The transport cost between two tallies of relations."""
    support = sorted({*first, *second})
    p, q = (shares([tally.get(relation, 0) for relation in support]) for tally in (first, second))
    return transport_cost(p, q, relation_costs(support))


@dataclass(frozen=True)
class ModeShift:
    """W1's posterior mean and 95% interval, and each mode's change in share.

    The interval lies above zero even if nothing changed: `context_contrast` is the test.
    """

    mean: float
    low: float
    high: float
    changes: tuple[float, ...]

    @property
    def mean_change(self) -> float:
        """How far the average mode moved, which is all that a single score would show."""
        return float(np.dot(self.changes, range(len(self.changes))))


def posterior_shift(
    first: ArrayLike, second: ArrayLike, pooled: ArrayLike, *, draws: int = 2000, seed: int = 0
) -> ModeShift:
    """Compare two states' mode counts, each under a Dirichlet prior centred on `pooled`."""
    check_whole(draws=draws)
    rng, drawn = np.random.default_rng(seed), []
    for counts in (first, second):
        _, centre = _paired(counts, pooled)
        # Gamma draws, since a mode that nobody used has a parameter of zero.
        drawn.append(
            shares(rng.gamma(np.asarray(counts) + PRIOR * centre, size=(draws, len(centre))))
        )
    costs = ordinal_w1(*drawn)
    low, high = np.quantile(costs, [0.025, 0.975]).tolist()
    return ModeShift(float(costs.mean()), low, high, tuple((drawn[1] - drawn[0]).mean(0).tolist()))
