"""Calibration, and differences between groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from ...checks import Floats, as_floats, check_whole
from ...errors import InputError, UndecidableError

SMALLEST_GROUP = 10


def calibration_error(confidence: ArrayLike, correct: ArrayLike) -> float:
    """ECE over ten bins of equal width, each closed above."""
    said, right = as_floats("confidence", confidence), as_floats("correct", correct)
    if said.shape != right.shape or not said.size or not np.all((said >= 0) & (said <= 1)):
        raise InputError("give a confidence from 0 to 1 for each outcome")
    bins = np.digitize(said, np.arange(1, 10) / 10, right=True)
    return float(np.abs(np.bincount(bins, said - right)).sum() / said.size)


@dataclass(frozen=True)
class Disparity:
    """The highest rate of a group less the lowest, averaged over attributes.

    Noise alone makes a range positive, so read `gap` against `null`, its values under shuffling.
    """

    gap: float
    rates: dict[tuple[str, str], float]
    null: Floats

    @property
    def p(self) -> float:
        return permutation_p(self.gap, self.null)


def permutation_p(observed: float, null: Floats) -> float:
    return float((1 + np.sum(null >= observed - 1e-12)) / (1 + len(null)))


def shuffled_within(strata: Sequence[str] | NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """A permutation of positions that keeps each within its stratum."""
    keys = np.asarray(strata)
    order = np.empty(len(keys), int)
    order[np.argsort(keys, kind="stable")] = np.lexsort((rng.random(len(keys)), keys))
    return order


def disparity(
    outcomes: Sequence[bool],
    groups: Sequence[tuple[str, str]],
    strata: Sequence[str],
    *,
    permutations: int = 999,
    seed: int = 0,
) -> Disparity:
    """Compare (attribute, group) pairs with ten items or more, shuffling within `strata`."""
    check_whole(0, permutations=permutations)
    if not len(outcomes) == len(groups) == len(strata):
        raise InputError("give a group and a stratum for each outcome")
    rng, all_values = np.random.default_rng(seed), as_floats("outcomes", outcomes)
    if not np.isfinite(all_values).all():
        raise InputError("leave missing outcomes out")
    rates: dict[tuple[str, str], float] = {}
    gaps = []
    for attribute in sorted({attribute for attribute, _ in groups}):
        rows = [i for i, (own, _) in enumerate(groups) if own == attribute]
        names, codes, sizes = np.unique(
            [groups[i][1] for i in rows], return_inverse=True, return_counts=True
        )
        if (large := sizes >= SMALLEST_GROUP).sum() < 2:
            continue
        values, blocks = all_values[rows], np.unique(np.take(strata, rows), return_inverse=True)[1]
        means = (np.bincount(codes, values) / sizes)[large]
        rates |= {(attribute, str(n)): float(m) for n, m in zip(names[large], means, strict=True)}
        shuffles = (values[shuffled_within(blocks, rng)] for _ in range(permutations))
        null = [np.ptp((np.bincount(codes, one) / sizes)[large]) for one in shuffles]
        gaps.append([np.ptp(means), *null])
    if not gaps:
        raise UndecidableError(f"no attribute has two groups of {SMALLEST_GROUP} decided posts")
    averaged = np.mean(gaps, axis=0)
    return Disparity(float(averaged[0]), rates, averaged[1:])


def disparity_ceiling(
    outcomes: Sequence[bool | None], groups: Sequence[tuple[str, str]], units: Sequence[str]
) -> float:
    """A 95% upper bound on the true gap of `disparity`. This is ours.

    An attribute's range is at most its highest upper limit less its lowest lower one. That fails
    only if the truly best or worst group's limit does, so the risk is split two ways an attribute,
    however many groups it has. A missing outcome counts as whichever widens the range.
    """
    if not len(outcomes) == len(groups) == len(units):
        raise InputError("give a group and a unit for each outcome")
    members: dict[str, dict[str, list[int]]] = {}
    for row, (attribute, group) in enumerate(groups):
        members.setdefault(attribute, {}).setdefault(group, []).append(row)
    large = ([r for r in each.values() if len(r) >= SMALLEST_GROUP] for each in members.values())
    if not (compared := [each for each in large if len(each) > 1]):
        raise UndecidableError(f"no attribute has two groups of {SMALLEST_GROUP} posts")

    def least_share(rows: list[int], of: bool) -> float:
        """Clopper and Pearson's limit, at Kish's size: one unit's posts may all go together."""
        size = len(rows) ** 2 / sum(n**2 for n in Counter(units[i] for i in rows).values())
        hits = size * sum(outcomes[i] == of for i in rows) / len(rows)
        return float(betaincinv(hits, size - hits + 1, 0.025 / len(compared))) if hits else 0.0

    ranges = [
        1 - sum(min(least_share(rows, of) for rows in each) for of in (True, False))
        for each in compared
    ]
    return float(np.mean(ranges))
