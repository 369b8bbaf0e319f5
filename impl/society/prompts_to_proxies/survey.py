"""Survey questions, and the shares of people who chose each option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats
from ...errors import InputError

_ROUNDING = 0.03


@dataclass(frozen=True)
class Question:
    """A question to which each respondent gives one of the options."""

    text: str
    options: Sequence[str]

    def __post_init__(self) -> None:
        options = () if isinstance(self.options, str) else tuple(self.options)
        if not all(isinstance(part, str) and part.strip() for part in (self.text, *options)):
            raise InputError("a question and its options must each be text")
        if len(options) < 2 or len(set(options)) < len(options):
            raise InputError(f"{self.text!r} needs a list of two or more different options")
        object.__setattr__(self, "options", options)


Shares = Mapping[Question, ArrayLike | Mapping[str, float]]


def checked_questions(questions: Sequence[Question]) -> list[Question]:
    listed = [questions] if isinstance(questions, Question) else list(questions)
    if not all(isinstance(question, Question) for question in listed):
        raise InputError("give each question as Question(text, options)")
    return list(dict.fromkeys(listed))


def by_option(question: Question, given: Any) -> Floats:
    """A number for each option, in order. A dict, or a Series labelled with text, goes by label."""
    labels = list(given.keys()) if hasattr(given, "keys") else []
    if isinstance(given, Mapping) or any(isinstance(label, str) for label in labels):
        if len(labels) != len(question.options) or set(labels) != set(question.options):
            raise InputError(f"the shares of {question.text!r} must be labelled with its options")
        given = [given[option] for option in question.options]
    values = as_floats(f"the shares of {question.text!r}", given)
    if values.shape != (len(question.options),):
        raise InputError(f"{question.text!r} needs a share for each of its options")
    return values


def checked_shares(shares: Shares) -> dict[Question, Floats]:
    """Return fractions or percentages as arrays, each rescaled to sum to one."""
    checked = {}
    for question in checked_questions(list(shares)):
        values = by_option(question, shares[question])
        whole = any(abs(values.sum() / total - 1) <= _ROUNDING for total in (1, 100))
        if not (values.min() >= 0 and whole):
            # Counts cannot be told from the percentages of a question that allows several answers.
            raise InputError(
                f"the shares of {question.text!r} must sum to 1 or 100, with none negative: "
                "divide counts by their total"
            )
        checked[question] = values / values.sum()
    return checked


def uniform_shares(questions: Sequence[Question]) -> dict[Question, Floats]:
    """The baseline that knows nothing, which a pool of random answers approaches."""
    return {q: np.full(len(q.options), 1 / len(q.options)) for q in questions}


def divergence(first: Shares, second: Shares) -> dict[Question, float]:
    """Total variation between two populations, on the questions they share. Reconstructed."""
    ours, theirs = checked_shares(first), checked_shares(second)
    return {q: float(np.abs(ours[q] - theirs[q]).sum() / 2) for q in ours if q in theirs}
