"""Labelled expressions of values, and the three distributions that make a profile."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy.stats import wasserstein_distance

from ...checks import Floats
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .transport import (
    ModeShift,
    Relation,
    check_relation,
    posterior_shift,
    relation_w1,
    shares,
)

UNLABELLED = "unlabelled"
LEAST_PER_GROUP, LEAST_PER_STATE = 201, 10


def is_missing(label: object) -> bool:
    """Whether this is an empty cell, as Python, numpy or pandas has it."""
    return (
        not label.strip()
        if isinstance(label, str)
        else str(label) in ("None", "nan", "<NA>", "NaT")
    )


@dataclass(frozen=True)
class Expression:
    """One sentence's use of one value.

    Attributes:
        document: The independent unit that it came from, such as an author.
        mode: The mode's position, from 0. None is "not invoked", and is left out of the profile.
        intensity: From 0 to 1, on one scale for all groups.
        context: The state of each factor.
    """

    value: str
    group: str
    document: str
    mode: int | None
    intensity: float | None = None
    relations: Sequence[Relation] = ()
    context: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.intensity is not None and not 0 <= self.intensity <= 1:
            raise InputError(f"an intensity lies between 0 and 1, got {self.intensity}")
        if is_missing(self.group) or is_missing(self.document):
            raise InputError("an expression needs its group and its document")
        states = {f: str(state) for f, state in self.context.items() if not is_missing(state)}
        object.__setattr__(self, "context", states)
        for relation in self.relations:
            check_relation(relation)
        object.__setattr__(self, "relations", tuple(map(tuple, self.relations)))

    def state(self, factor: str) -> str:
        return self.context.get(factor, UNLABELLED)


@dataclass(frozen=True)
class Shift:
    """Transport between two states. A part is None where a state has no such labels."""

    modes: ModeShift
    intensity: float | None
    relations: float | None


class Profile:
    """Every group's expressions, from an annotator or from your own labels.

    Attributes:
        mode_count: The most modes that a value has.
        least: The sentences that a group needs on a value to have a mode distribution.
        unread: How many texts the annotator gave no usable answer for.
    """

    def __init__(
        self,
        expressions: Iterable[Expression],
        *,
        mode_count: int = 4,
        least: int = LEAST_PER_GROUP,
        unread: int = 0,
    ) -> None:
        self.expressions = [one for one in expressions if one.mode is not None]
        self.mode_count, self.least, self.unread = mode_count, least, unread
        self.by_value: dict[str, list[Expression]] = {}
        for one in self.expressions:
            if one.mode not in range(mode_count):
                raise InputError(
                    f"a mode is a whole number from 0 to {mode_count - 1}, got {one.mode!r}"
                )
            self.by_value.setdefault(one.value, []).append(one)
        self.factors = sorted({factor for one in self.expressions for factor in one.context})

    def about(self, value: str, group: str | None = None) -> list[Expression]:
        """One group's expressions of a value, or those of all groups."""
        found = [one for one in self.by_value.get(value, ()) if group in (None, one.group)]
        if not found:
            lost = f"; {self.unread} replies could not be read" if self.unread else ""
            raise InputError(
                f"the profile has nothing on {value!r} from {group or 'any group'}{lost}"
            )
        return found

    def counts(self, expressions: Sequence[Expression]) -> Floats:
        modes = np.array([one.mode for one in expressions], int)
        return np.bincount(modes, minlength=self.mode_count).astype(float)

    def profiled(self) -> list[tuple[str, str]]:
        """The (value, group) pairs that have enough sentences."""
        sizes = Counter((one.value, one.group) for one in self.expressions)
        return sorted(pair for pair, size in sizes.items() if size >= self.least)

    def modes(self, value: str, group: str | None = None) -> Floats:
        found = self.about(value, group)
        if len(found) < self.least:
            raise InputError(f"{value!r} has {len(found)} sentences, and `least` is {self.least}")
        return shares(self.counts(found))

    def intensity(self, value: str, group: str | None = None) -> Floats:
        """The scores, in rising order."""
        return np.sort(scores_of(self.about(value, group)))

    def relations(self, value: str, group: str | None = None) -> dict[Relation, float]:
        tally = _relations(self.about(value, group))
        return {relation: count / tally.total() for relation, count in tally.most_common()}

    def states(
        self, value: str, factor: str, group: str | None = None
    ) -> dict[str, list[Expression]]:
        """The expressions in each state that has at least ten."""
        if factor not in self.factors:
            raise InputError(f"{factor!r} is not among the factors: {', '.join(self.factors)}")
        found: dict[str, list[Expression]] = {}
        for one in self.about(value, group):
            found.setdefault(one.state(factor), []).append(one)
        return {state: own for state, own in sorted(found.items()) if len(own) >= LEAST_PER_STATE}

    def shift(
        self, value: str, factor: str, group: str | None = None, *, seed: int = 0
    ) -> dict[tuple[str, str], Shift]:
        """Transport from the first to the second of each pair of states."""
        pooled, shifts = self.counts(self.about(value, group)), {}
        for (a, first), (b, second) in combinations(self.states(value, factor, group).items(), 2):
            x, y, p, q = scores_of(first), scores_of(second), _relations(first), _relations(second)
            shifts[a, b] = Shift(
                posterior_shift(self.counts(first), self.counts(second), pooled, seed=seed),
                float(wasserstein_distance(x, y)) if x and y else None,
                relation_w1(p, q) if p and q else None,
            )
        return shifts

    def save(self, path: FilePath) -> None:
        """Write the labels. A profile holds none of the texts."""
        settings = {"mode_count": self.mode_count, "least": self.least, "unread": self.unread}
        rows = [vars(one) | {"context": dict(one.context)} for one in self.expressions]
        save_arrays(path, "value profile", {}, [rows, settings])

    @classmethod
    def load(cls, path: FilePath) -> "Profile":
        with saved_arrays(path, "value profile") as (_, (rows, settings)):
            return cls((Expression(**row) for row in rows), **settings)


def scores_of(expressions: Sequence[Expression]) -> list[float]:
    return [one.intensity for one in expressions if one.intensity is not None]


def _relations(expressions: Sequence[Expression]) -> Counter[Relation]:
    return Counter(relation for one in expressions for relation in one.relations)
