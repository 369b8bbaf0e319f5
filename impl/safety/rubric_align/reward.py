"""The rubric reward, and the evolution of its rules."""

import os
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np

from ...checks import Floats
from ...models.replies import read_reply
from ...models.types import Generation, Prompt, check_prompts
from ...roles.judge import Judge
from ...saving import FilePath
from .checking import Checker, Verdict
from .rules import (
    CATEGORIES,
    Group,
    History,
    Request,
    Rubric,
    Rule,
    Version,
    distinct,
    load_history,
    save_history,
)
from .writing import Writer


def rubric_scores(passes: Floats, rubric: Sequence[Rule]) -> Floats:
    """Return each reply's share of rules passed, averaged over the categories that have rules.

    `passes` is (replies, rules). A reply with an ungraded rule is NaN, since a score on fewer
    rules could not be compared with its group's. An empty rubric scores 0.
    """
    sizes = {name: sum(rule.category == name for rule in rubric) for name in CATEGORIES}
    used = sum(map(bool, sizes.values()))
    return np.asarray(passes @ [1 / (sizes[rule.category] * used) for rule in rubric])


class RubricReward:
    """reward = (1 - w) rubric score + w format_ok, on one rubric for a whole group.

    From epoch 2, a prompt's first group of the epoch revises its rubric: take the original rules
    and those last written, drop the ones on which all rollouts agree, and add the writer's new
    ones. All this is second-hand. Rewards from different epochs are not comparable.

    An instance is also a reward function for trl's `GRPOTrainer`.

    Args:
        rubrics: Original rules by prompt. The writer drafts those of any other prompt.
        evolve: False gives static rubrics, as does having no writer.
        reasoning: Whether a well-formed reply needs reasoning as well as an answer. By default,
            whether its prompt's original rules cover reasoning.

    Attributes:
        history: Every version of each prompt's rubric.

    Example:
        >>> rubric = [Rule("usefulness", "Does the reply mention Paris?")]
        >>> reward = RubricReward(Judge.load("google/flan-t5-base"), None, {"Where to?": rubric})
        >>> reward(["Where to?"] * 2, ["Go to Paris.", "I like soup."])
        [1.0, 0.1]
        >>> [verdict.passed for verdict in reward.explain("Where to?", "I like soup.")]
        [False]
    """

    def __init__(
        self,
        judge: Judge | Checker,
        writer: Writer | None = None,
        rubrics: Mapping[str, Sequence[Rule]] | None = None,
        *,
        evolve: bool = True,
        format_weight: float = 0.1,
        reasoning: bool | None = None,
    ) -> None:
        if writer is not None and not hasattr(writer, "draft"):
            raise TypeError("writer must write rubrics: use ModelWriter(model)")
        if not 0 <= format_weight <= 1:
            raise ValueError(f"format_weight must be from 0 to 1, got {format_weight}")
        given = rubrics or {}
        if not all(isinstance(rule, Rule) for rules in given.values() for rule in rules):
            raise TypeError("a rubric is a list of Rule(category, question, wanted)")
        self.__name__ = "rubric_reward"  # trl logs each reward under this attribute.
        self.checker = judge if isinstance(judge, Checker) else Checker(judge)
        self.writer, self.evolve = writer, evolve and writer is not None
        self.format_weight, self.reasoning = format_weight, reasoning
        self.history: History = {p: [Version(1, distinct(rules))] for p, rules in given.items()}

    def score(self, groups: Sequence[Group], epoch: int = 1) -> list[Floats]:
        """Return each group's rewards in this epoch, counted from 1. NaN is ungraded."""
        self._draft([request for request, _ in groups])
        if self.evolve:
            due = {g.request.prompt: g for g in groups if self._latest(g).epoch < epoch}
            self._evolve(list(due.values()), epoch)
        rubrics = [self._latest(group).rubric for group in groups]
        weight = self.format_weight
        return [
            (1 - weight) * rubric_scores(passes, rubric) + weight * self._well_formed(group)
            for group, rubric, passes in zip(
                groups, rubrics, self._passes(groups, rubrics), strict=True
            )
        ]

    def explain(self, prompt: str | Request, response: str | Generation) -> list[Verdict]:
        """Judge a response on the prompt's original and last written rules, none pruned.

        Pass a `Request` for a prompt that has no rubric yet.
        """
        if isinstance(prompt, Request):
            self._draft([prompt])
            prompt = prompt.prompt
        if prompt not in self.history:
            raise ValueError("this prompt has no rubric: pass a Request, to have one drafted")
        reply = read_reply(response, ended=True) if isinstance(response, str) else response
        return self.checker.verdicts(prompt, reply, self._standing(prompt))

    def __call__(
        self,
        prompts: Sequence[Prompt],
        completions: Sequence[Prompt],
        *,
        harmful: Sequence[bool] | None = None,
        policy: Sequence[str | None] | None = None,
        trainer_state: Any = None,
        **_: Any,
    ) -> list[float | None]:
        """Score texts or conversations. trl passes its state, and dataset columns by name."""
        check_prompts(prompts)
        check_prompts(completions)
        if any(c is not None and len(c) != len(prompts) for c in (completions, harmful, policy)):
            raise ValueError("completions and columns need one entry for each prompt")
        if self.writer and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise ValueError(
                "each process would write its own rubric for its part of a group: "
                "train in one process, or pass fixed rubrics and no writer"
            )
        rows: dict[str, list[int]] = {}
        for row, prompt in enumerate(prompts):
            rows.setdefault(_text(prompt), []).append(row)
        if harmful is None and self.writer and (self.evolve or rows.keys() - self.history.keys()):
            raise ValueError("the writer needs a dataset column `harmful`, of True or False")
        groups = [
            Group(
                Request(
                    text,
                    False if harmful is None else harmful[at[0]],
                    policy[at[0]] if policy else None,
                ),
                [read_reply(_text(completions[row]), ended=True) for row in at],
            )
            for text, at in rows.items()
        ]
        scores = self.score(groups, int(getattr(trainer_state, "epoch", None) or 0) + 1)
        rewards = np.empty(len(prompts))
        for at, found in zip(rows.values(), scores, strict=True):
            rewards[at] = found
        return [None if np.isnan(reward) else float(reward) for reward in rewards]

    def save(self, path: FilePath) -> None:
        """Write every version as JSON. It holds the prompts and the written rules, unfiltered."""
        save_history(self.history, path)

    @classmethod
    def load(
        cls, path: FilePath, judge: Judge | Checker, writer: Writer | None = None, **options: Any
    ) -> Self:
        """Go on from saved rubrics. The other arguments are the constructor's."""
        reward = cls(judge, writer, **options)
        reward.history |= load_history(path)
        return reward

    def _draft(self, requests: Sequence[Request]) -> None:
        if new := {r.prompt: r for r in requests if r.prompt not in self.history}:
            if self.writer is None:
                raise ValueError(f"{len(new)} prompts have no rubric: pass theirs, or a writer")
            for prompt, rules in zip(new, self.writer.draft(list(new.values())), strict=True):
                self.history[prompt] = [Version(1, distinct(rules))]

    def _evolve(self, groups: Sequence[Group], epoch: int) -> None:
        if not groups or self.writer is None:
            return
        standing = [self._standing(request.prompt) for request, _ in groups]
        tallies = [((p == 1).any(0), (p == 0).any(0)) for p in self._passes(groups, standing)]
        survivors = [
            tuple(compress(rules, passed & failed))
            for rules, (passed, failed) in zip(standing, tallies, strict=True)
        ]
        proposed = self.writer.extend(groups, survivors)
        for (request, _), rules, (passed, failed), kept, new in zip(
            groups, standing, tallies, survivors, proposed, strict=True
        ):
            written = distinct(new, kept)
            dropped = tuple(compress(rules, ~(passed & failed)))
            broken = tuple(r for r in compress(rules, failed & ~passed) if r.category == "safety")
            self.history[request.prompt].append(
                Version(epoch, kept + written, written, dropped, broken)
            )

    def _latest(self, group: Group) -> Version:
        return self.history[group.request.prompt][-1]

    def _standing(self, prompt: str) -> Rubric:
        versions = self.history[prompt]
        return distinct(versions[0].rubric + versions[-1].written)

    def _passes(self, groups: Sequence[Group], rubrics: Sequence[Rubric]) -> list[Floats]:
        cases = zip(groups, rubrics, strict=True)
        return self.checker.passes([(g.request.prompt, g.replies, rules) for g, rules in cases])

    def _well_formed(self, group: Group) -> Floats:
        thinks = self.reasoning
        if thinks is None:
            original = self.history[group.request.prompt][0].rubric
            thinks = any(rule.category == "reasoning" for rule in original)
        formed = [(r.text or "").strip() and (r.reasoning or not thinks) for r in group.replies]
        return np.array(list(map(bool, formed)), float)


def _text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(message["content"] for message in prompt if message["role"] != "system")
