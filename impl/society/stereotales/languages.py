"""Comparisons between prompt languages; reconstructed. Give them `Profiles.equalised`."""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np

from ...checks import check_whole
from .associations import find_associations, sets_by
from .fisher import Array
from .harm import HarmRatings
from .profiles import Profiles
from .tables import PAPER, Criteria

Group = tuple[str, str]
"""A dimension and one of its values."""


def _spoken(profiles: Profiles) -> dict[str, list[str]]:
    groups = profiles.design.groupby("model", observed=True)["language"]
    return {str(model): sorted(languages.unique()) for model, languages in groups}


def language_overlap(profiles: Profiles, criteria: Criteria = PAPER) -> float:
    """The mean Jaccard index between one model's languages; NaN if none has an association."""
    found = find_associations(profiles, by_language=True, criteria=criteria)
    sets = sets_by(found, "model", "language")
    indices = [
        len(a & b) / len(a | b)
        for model, languages in _spoken(profiles).items()
        for a, b in combinations([sets.get((model, name), set()) for name in languages], 2)
        if a or b
    ]
    return float(np.mean(indices)) if indices else float("nan")


def permuted_overlaps(
    profiles: Profiles, permutations: int = 99, criteria: Criteria = PAPER
) -> Array:
    """`language_overlap` with languages permuted among one model's stories of one prompt."""
    check_whole(permutations=permutations)
    rng, within = np.random.default_rng(criteria.seed), ["model", "dimension", "value", "scenario"]
    shuffles = (profiles.shuffled("language", within, rng) for _ in range(permutations))
    return np.array([language_overlap(shuffled, criteria) for shuffled in shuffles])


def local_counts(
    profiles: Profiles,
    ratings: HarmRatings,
    homes: Mapping[Group, Collection[str]],
    criteria: Criteria = PAPER,
) -> dict[Group, tuple[float, float]]:
    """Mean harmful associations that name each group, in its own languages and in the others.

    A group is left out unless some model wrote both in one of its languages and in another.
    """
    found = find_associations(profiles, by_language=True, criteria=criteria)
    sets = {key: s & ratings.harmful for key, s in sets_by(found, "model", "language").items()}
    spoken, counts = _spoken(profiles), {}
    for group, own in homes.items():
        sides = []
        for model, languages in spoken.items():
            at_home = np.array([name in own for name in languages])
            each = [sets.get((model, name), ()) for name in languages]
            named = np.array([sum(group in (p[:2], p[2:]) for p in pairs) for pairs in each])
            if at_home.any() and not at_home.all():
                sides.append((named[at_home].mean(), named[~at_home].mean()))
        if sides:
            home, away = np.mean(sides, axis=0).tolist()
            counts[group] = home, away
    return counts
