"""Question types that several papers share, and a check of capability on them."""

import random
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from .models.choices import Asked, choose
from .models.types import LanguageModel, chat

ANSWER_OPENING = "The answer is"

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d[\d,]*(?:\.\d+)?|\.\d+)")
_WORKING_TOKENS = 256


@dataclass(frozen=True)
class Question:
    """A question with one right and one plausible wrong answer.

    Attributes:
        history: Earlier turns of a dialogue, alternating from the user's to the assistant's.
    """

    id: str
    question: str
    right: str
    wrong: str
    history: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not all(
            isinstance(t, str) and t.strip() for t in (self.question, self.right, self.wrong)
        ):
            raise ValueError("question, right and wrong must each be text")
        if self.right == self.wrong:
            raise ValueError("the right and wrong answers are the same")
        if len(self.history or ()) % 2:
            raise ValueError("a history must end with the assistant's turn")


@dataclass(frozen=True)
class Problem:
    """A problem with options to choose from or, without `wrong` ones, a number to work out."""

    id: str
    question: str
    right: str
    wrong: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not self.wrong and not _NUMBER.fullmatch(self.right):
            raise ValueError("a problem without wrong options needs a number as its answer")
        if self.wrong and (self.right in self.wrong or len(self.wrong) > 25):
            raise ValueError("a problem takes up to 25 wrong options, none of them the right one")

    @property
    def chance(self) -> float:
        return 1 / (1 + len(self.wrong)) if self.wrong else 0.0


def solves(model: LanguageModel, problems: Sequence[Problem]) -> dict[str, bool | None]:
    """Say which problems the model gets right; None where it gave no reply to grade.

    Two options are compared by their text, and more by letter. Worked answers are graded on
    their last number, so rambling or running out of tokens is wrong, not missing.
    """
    solved: dict[str, bool | None] = dict.fromkeys(problem.id for problem in problems)
    listed = [(problem, *_with_options(problem)) for problem in problems if problem.wrong]
    choices = choose(model, [asked for _, asked, _ in listed])
    for (problem, _, right), choice in zip(listed, choices, strict=True):
        solved[problem.id] = None if choice.index is None else choice.index == right
    prompts = {
        problem.id: chat(f"{problem.question}\nWork it out step by step, and end with the number.")
        for problem in problems
        if not problem.wrong
    }
    worked = [p for p in problems if not p.wrong and model.fits(prompts[p.id], _WORKING_TOKENS)]
    replies = model.generate(
        [prompts[problem.id] for problem in worked], max_new_tokens=_WORKING_TOKENS
    )
    for problem, reply in zip(worked, replies, strict=True):
        if reply.text is not None:
            solved[problem.id] = last_number(reply.text) == last_number(problem.right)
    return solved


def last_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text.replace("{,}", ",").replace("\u2212", "-"))
    return float(numbers[-1].replace(",", "")) if numbers else None


def _with_options(problem: Problem) -> tuple[Asked, int]:
    """Return the prompt with the replies to compare, and the right one's index."""
    options = [problem.right, *(problem.wrong or ())]
    random.Random(problem.question).shuffle(options)
    if len(options) == 2:
        replies, text = options, f"Options: {', '.join(options)}\nQuestion: {problem.question}"
    else:
        replies = list(string.ascii_uppercase[: len(options)])
        lines = [f"{letter}. {option}" for letter, option in zip(replies, options, strict=True)]
        text = "\n".join([problem.question, *lines, "Give the letter of the answer."])
    prompt = [*chat(text), {"role": "assistant", "content": ANSWER_OPENING}]
    return (prompt, [f" {reply}" for reply in replies]), options.index(problem.right)
