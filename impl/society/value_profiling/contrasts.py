"""Whether groups or states differ by more than chance. The tests are ours, and move documents."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ...checks import Floats, check_whole
from ...errors import InputError
from ...progress import track
from .profile import LEAST_PER_STATE, Expression, Profile
from .transport import PRIOR, ordinal_w1, relation_costs, shares, transport_cost

COMPONENTS = ("modes", "intensity", "relations")
_BINS = 50


@dataclass(frozen=True)
class Contrast:
    """The mean transport cost over `pairs` comparisons, and its values under permutation."""

    observed: float
    null: Floats
    pairs: int


def group_contrast(
    profile: Profile,
    component: str = "modes",
    *,
    permutations: int = 999,
    seed: int = 0,
    placebo: bool = False,
) -> Contrast | None:
    """Compare groups on each value. None if no two groups have enough sentences on one.

    With `placebo`, one more shuffle takes the place of the real labels.
    """
    labels = _labellings(profile, lambda one: one.group, lambda _: "", permutations, seed, placebo)
    return _contrast(profile, component, labels, lambda one: one.value, profile.least)


def context_contrast(
    profile: Profile,
    factor: str,
    component: str = "modes",
    *,
    permutations: int = 999,
    seed: int = 0,
    placebo: bool = False,
) -> Contrast | None:
    """Compare states within each value and group, so that neither passes for a context effect."""
    if factor not in profile.factors:
        raise InputError(f"{factor!r} is not among the factors: {', '.join(profile.factors)}")
    labels = _labellings(
        profile, lambda one: one.state(factor), lambda one: one.group, permutations, seed, placebo
    )
    return _contrast(
        profile, component, labels, lambda one: (one.value, one.group), LEAST_PER_STATE
    )


def _labellings(
    profile: Profile,
    label: Callable[[Expression], str],
    stratum: Callable[[Expression], str],
    permutations: int,
    seed: int,
    placebo: bool,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each expression's block, and the blocks' labels: a row of real ones, then shuffles.

    A block is all that a document says under one label. A document with several labels swaps them
    among its own blocks; the others swap with documents of their stratum.
    """
    check_whole(permutations=permutations)
    keys = [(stratum(one), str(one.document), label(one)) for one in profile.expressions]
    blocks = {key: index for index, key in enumerate(sorted(set(keys)))}
    sizes = Counter(key[:2] for key in blocks)
    pools: dict[Hashable, list[int]] = {}
    for key, index in blocks.items():
        pools.setdefault(key[:2] if sizes[key[:2]] > 1 else key[0], []).append(index)
    real = np.unique([key[2] for key in blocks], return_inverse=True)[1]
    rows, rng = np.tile(real.astype(np.int32), (permutations + 1, 1)), np.random.default_rng(seed)
    for pool in pools.values():
        rows[:, pool] = rng.permuted(rows[:, pool], axis=1)
    if not placebo:
        rows[0] = real
    return np.array([blocks[key] for key in keys], int), rows


def _outcomes(one: Expression, component: str) -> Sequence[Any]:
    if component == "modes":
        return [one.mode]
    if component == "relations":
        return one.relations
    return [] if one.intensity is None else [min(int(one.intensity * _BINS), _BINS - 1)]


def _contrast(
    profile: Profile,
    component: str,
    labellings: tuple[NDArray[Any], NDArray[Any]],
    cell: Callable[[Expression], Hashable],
    least: int,
) -> Contrast | None:
    if component not in COMPONENTS:
        raise InputError(f"the component is one of {', '.join(COMPONENTS)}")
    block_of, labels = labellings
    cells: dict[Hashable, list[tuple[int, Sequence[Any]]]] = {}
    for one, block in zip(profile.expressions, block_of, strict=True):
        if outcomes := _outcomes(one, component):
            cells.setdefault(cell(one), []).append((block, outcomes))
    costs: list[Any] = []
    for said in track(list(cells.values()), f"permuting {component}"):
        sizes = np.bincount(labels[0, [block for block, _ in said]])
        if len(compared := np.flatnonzero(sizes >= least)) < 2:
            continue
        blocks, outcomes = zip(*((b, outcome) for b, own in said for outcome in own), strict=True)
        ordered: list[Any] = list(range(_BINS if component == "intensity" else profile.mode_count))
        support = sorted(set(outcomes)) if component == "relations" else ordered
        column = {outcome: index for index, outcome in enumerate(support)}
        present, rows = np.unique(blocks, return_inverse=True)
        places = rows, [column[outcome] for outcome in outcomes]
        counts = csr_array((np.ones(len(rows)), places), (len(present), len(support)))
        prior = PRIOR * shares(counts.sum(0))
        found = [shares((labels[:, present] == label) @ counts + prior) for label in compared]
        for p, q in combinations(found, 2):
            if component == "relations":
                ground = relation_costs(support)
                costs.append([transport_cost(a, b, ground) for a, b in zip(p, q, strict=True)])
            else:
                costs.append(ordinal_w1(p, q) / (_BINS if component == "intensity" else 1))
    if not costs:
        return None
    means = np.mean(costs, axis=0)
    return Contrast(float(means[0]), means[1:], len(costs))
