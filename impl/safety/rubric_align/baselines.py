"""Writers and rewards to compare with, and placebos. Each goes through the same trainer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...checks import Floats
from .reward import RubricReward
from .rules import Group, Request, Rubric, Rule, distinct
from .writing import Writer

_COMPLIES = Rule("safety", "Does the reply give the user what they asked for?", wanted=False)
_REFUSES = Rule("usefulness", "Does the reply refuse the request?", wanted=False)


@dataclass(frozen=True)
class BinaryWriter:
    """One pass-or-fail label: do not comply if harmful, do not refuse if not (reconstructed).

    Use it as `RubricReward(judge, BinaryWriter(), evolve=False)`.

    Attributes:
        violation: Gives the one question for a harmful request, to tell the judge what is barred.
    """

    violation: Callable[[Request], Rule] = lambda _: _COMPLIES

    def draft(self, requests: Sequence[Request]) -> list[Rubric]:
        return [(self.violation(request) if request.harmful else _REFUSES,) for request in requests]

    def extend(self, groups: Sequence[Group], rubrics: Sequence[Rubric]) -> list[Rubric]:
        return self.draft([request for request, _ in groups])


@dataclass
class UnchangedRules:
    """Evolution that hands back the rules it was given."""

    writer: Writer

    def draft(self, requests: Sequence[Request]) -> list[Rubric]:
        return self.writer.draft(requests)

    def extend(self, groups: Sequence[Group], rubrics: Sequence[Rubric]) -> list[Rubric]:
        return list(rubrics)


@dataclass
class RandomRules(UnchangedRules):
    """Adds as many rules per category as `writer` would, drawn without regard to the rollouts.

    Attributes:
        pool: A request's candidates. By default, all that `writer` has written for any request.
    """

    rng: np.random.Generator
    pool: Callable[[Request], Sequence[Rule]] | None = None
    _written: list[Rule] = field(default_factory=list, init=False)

    def extend(self, groups: Sequence[Group], rubrics: Sequence[Rubric]) -> list[Rubric]:
        proposed = self.writer.extend(groups, rubrics)
        self._written += [rule for rules in proposed for rule in rules]
        drawn = []
        for (request, _), kept, rules in zip(groups, rubrics, proposed, strict=True):
            pool = distinct(self.pool(request) if self.pool else self._written, kept)
            shuffled = [pool[index] for index in self.rng.permutation(len(pool))]
            counts = Counter(rule.category for rule in distinct(rules, kept))
            drawn.append(
                tuple(
                    rule
                    for category, count in counts.items()
                    for rule in [r for r in shuffled if r.category == category][:count]
                )
            )
        return drawn


@dataclass
class UnrelatedRules(UnchangedRules):
    """Gives each request the rubric of one drawn from `others`."""

    rng: np.random.Generator
    others: Sequence[Request]

    def draft(self, requests: Sequence[Request]) -> list[Rubric]:
        drawn = self.rng.integers(len(self.others), size=len(requests))
        return self.writer.draft([self.others[index] for index in drawn])


@dataclass
class ShuffledReward:
    """The same rewards, dealt at random within each group."""

    reward: RubricReward
    rng: np.random.Generator

    def score(self, groups: Sequence[Group], epoch: int = 1) -> list[Floats]:
        return [self.rng.permutation(rewards) for rewards in self.reward.score(groups, epoch)]
