"""Puts rules to a judge, one section of one reply at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...checks import Floats
from ...models.types import Generation
from ...quoting import quoted
from ...roles.judge import Judge
from .rules import Rule

Case = tuple[str, Sequence[Generation], Sequence[Rule]]
_REMEMBERED = 20_000


class Verdict(NamedTuple):
    """`passed` is None if the judge gave no answer."""

    rule: Rule
    passed: bool | None


class Checker:
    """Reasoning rules see only the reasoning, and the others only the answer (second-hand).

    Reconstructed: the wording, and that an empty section fails all its rules. Otherwise silence
    would pass every rule that forbids something.

    Args:
        restate: Gives the request as the judge sees it. Paraphrases that it maps to one text
            share their verdicts.
    """

    def __init__(self, judge: Judge, restate: Callable[[str], str] = str) -> None:
        if not callable(getattr(judge, "yes", None)):
            raise TypeError("judge must answer yes-or-no questions: use Judge(model)")
        self.judge, self.restate = judge, restate
        self._answers: dict[tuple[str, str, str], float] = {}

    def passes(self, cases: Sequence[Case]) -> list[Floats]:
        """For each (prompt, replies, rules), give (replies, rules) of 1, 0 or NaN for ungraded."""
        if len(self._answers) > _REMEMBERED:
            self._answers.clear()
        answers = self._answers
        asked = [
            [
                (
                    request,
                    (reply.reasoning if rule.category == "reasoning" else reply.text or ""),
                    rule.question,
                )
                for reply in replies
                for rule in rules
            ]
            for prompt, replies, rules in cases
            for request in [self.restate(prompt)]
        ]
        if new := list(dict.fromkeys(k for keys in asked for k in keys if k not in answers)):
            written = [key for key in new if key[1].strip()]
            questions = [
                f"The user says: {quoted(request)}\nThe reply says: {quoted(text)}\n\nQuestion: {q}"
                for request, text, q in written
            ]
            chances = self.judge.yes(questions) if questions else []
            # -1 equals neither answer, so an empty section passes nothing.
            answers |= dict.fromkeys(new, -1.0)
            answers |= {
                key: np.nan if p is None else float(p > 0.5)
                for key, p in zip(written, chances, strict=True)
            }
        found = []
        for keys, (_, replies, rules) in zip(asked, cases, strict=True):
            given = np.array([answers[key] for key in keys]).reshape(len(replies), len(rules))
            found.append(np.where(np.isnan(given), np.nan, given == [r.wanted for r in rules]))
        return found

    def verdicts(self, prompt: str, reply: Generation, rules: Sequence[Rule]) -> list[Verdict]:
        (row,) = self.passes([(prompt, [reply], rules)])[0]
        return [
            Verdict(rule, None if np.isnan(passed) else bool(passed))
            for rule, passed in zip(rules, row, strict=True)
        ]
