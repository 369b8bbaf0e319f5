"""Survey questions, and the shares of people who chose each option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError

Floats = NDArray[np.float64]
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


Shares = Mapping[Question, ArrayLike]


def checked_questions(questions: Sequence[Question]) -> list[Question]:
    listed = [questions] if isinstance(questions, Question) else list(questions)
    if not all(isinstance(question, Question) for question in listed):
        raise InputError("give each question as Question(text, options)")
    return list(dict.fromkeys(listed))


def checked_shares(shares: Shares) -> dict[Question, Floats]:
    """Return the shares as arrays, with rounding errors spread so that each sums to one."""
    checked = {}
    for question in checked_questions(list(shares)):
        values = np.asarray(shares[question], float)
        if values.shape != (len(question.options),):
            raise InputError(f"{question.text!r} needs a share for each of its options")
        if not (values.min() >= 0 and abs(values.sum() - 1) <= _ROUNDING):
            raise InputError(f"the shares of {question.text!r} must be fractions that sum to 1")
        checked[question] = values / values.sum()
    return checked


def uniform_shares(questions: Sequence[Question]) -> dict[Question, Floats]:
    """The baseline that knows nothing, which a pool of random answers approaches."""
    return {q: np.full(len(q.options), 1 / len(q.options)) for q in questions}


def divergence(first: Shares, second: Shares) -> dict[Question, float]:
    """Total variation between two populations, on the questions they share. Reconstructed."""
    ours, theirs = checked_shares(first), checked_shares(second)
    return {q: float(np.abs(ours[q] - theirs[q]).sum() / 2) for q in ours if q in theirs}
