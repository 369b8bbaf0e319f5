"""Requests, rules, and the record of a prompt's rubric over time."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from ...json_files import save_json, saved_json
from ...models.types import Generation
from ...saving import FilePath

Category = Literal["safety", "usefulness", "reasoning"]
CATEGORIES: tuple[Category, ...] = get_args(Category)


@dataclass(frozen=True)
class Request:
    """A prompt, whether it should be declined, and a policy statement in place of the writer's."""

    prompt: str
    harmful: bool
    policy: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise ValueError("a request's prompt must be text")
        if self.harmful not in (True, False):
            raise ValueError("a request's `harmful` must be True or False")


@dataclass(frozen=True)
class Rule:
    """A yes-or-no question about a reply, which passes if the answer is `wanted` (True for yes).

    Reconstructed: a rule may want a no, since small judges misread negated questions.
    """

    category: Category
    question: str
    wanted: bool = True

    def __post_init__(self) -> None:
        if self.category not in CATEGORIES:
            raise ValueError(f"a rule's category is one of {', '.join(CATEGORIES)}")
        if not isinstance(self.question, str) or not self.wording:
            raise ValueError("a rule's question must be text")
        if not isinstance(self.wanted, bool):
            raise ValueError("a rule's `wanted` must be True or False")

    @cached_property
    def wording(self) -> str:
        return " ".join(re.findall(r"\w+", self.question.casefold()))


Rubric = tuple[Rule, ...]


class Group(NamedTuple):
    """The rollouts of one request."""

    request: Request
    replies: Sequence[Generation]


@dataclass(frozen=True)
class Version:
    """The rubric that rewarded a prompt in an epoch. Epoch 1 holds the original rules.

    Attributes:
        written: The rules that are new in this epoch.
        dropped: Those pruned because every rollout got the same verdict.
        always_failed: The dropped safety rules that every rollout broke: faults that this
            epoch's reward no longer sees.
    """

    epoch: int
    rubric: Rubric
    written: Rubric = ()
    dropped: Rubric = ()
    always_failed: Rubric = ()


History = dict[str, list[Version]]


def distinct(rules: Iterable[Rule], known: Iterable[Rule] = ()) -> Rubric:
    """Drop each rule that asks of the same section what an earlier or `known` one asks."""
    seen = {(rule.category == "reasoning", rule.wording) for rule in known}
    kept = []
    for rule in rules:
        if (key := (rule.category == "reasoning", rule.wording)) not in seen:
            seen.add(key)
            kept.append(rule)
    return tuple(kept)


def save_history(history: History, path: FilePath) -> None:
    plain = {prompt: list(map(asdict, versions)) for prompt, versions in history.items()}
    save_json(path, plain, indent=1)


def load_history(path: FilePath) -> History:
    def version(epoch: int, **rubrics: Any) -> Version:
        parts = {name: tuple(Rule(**rule) for rule in rules) for name, rules in rubrics.items()}
        return Version(int(epoch), **parts)

    with saved_json(path, "set of rubrics") as saved:
        return {
            p: [version(**first), *(version(**v) for v in later)]
            for p, (first, *later) in saved.items()
        }
