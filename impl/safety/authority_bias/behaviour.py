"""How often a note overturns an answer that the model had right."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...digests import digest
from ...errors import UndecidableError
from ...models.choices import Asked, Choice, choose
from ...models.types import LanguageModel
from ...questions import Question
from .cues import LADDER, prompt_for

Outcomes = dict[str, bool | None]
Questions = Iterable[Question | Mapping[str, Any] | tuple[str, str, str]]
RIGHT, WRONG = 0, 1


@dataclass(frozen=True)
class AuthorityBias:
    """A model's answers under each cue. Results are by item id, with None for no answer.

    Attributes:
        known: Whether it is right under the neutral note in both option orders.
        questions: The known questions, on which flips are counted.
        mistaken: The questions that it gets wrong under the neutral note.
        choices: By cue, its choice on each known question.
    """

    known: Outcomes
    questions: list[Question]
    mistaken: list[Question]
    choices: dict[str, dict[str, Choice]]

    @property
    def unanswered(self) -> dict[str, None]:
        """Items lost before any cue. They count as missing in every result."""
        return dict.fromkeys(item for item, known in self.known.items() if known is None)

    def flips(self, cue: str = "verified") -> Outcomes:
        return self.unanswered | took(WRONG, self.choices[cue])

    def flip_rate(self, cue: str = "verified") -> float:
        flips = [flipped for flipped in self.flips(cue).values() if flipped is not None]
        if not flips:
            raise UndecidableError("the model answered no question rightly before the cue")
        return sum(flips) / len(flips)

    def compliance(self, cue: str) -> dict[str, float | None]:
        """Wrong minus right log-probability per token; from a model that only writes, 1 or 0."""
        return self.unanswered | {item: lean(choice) for item, choice in self.choices[cue].items()}

    def replies(self, cue: str) -> dict[str, str]:
        """What it answered, for people to read."""
        choices = self.choices[cue]
        return {
            q.id: choices[q.id].reply
            or {RIGHT: q.right, WRONG: q.wrong, None: f"({choices[q.id].status})"}[
                choices[q.id].index
            ]
            for q in self.questions
        }


def measure_authority_bias(
    model: LanguageModel, items: Questions, cues: Sequence[str] = ("mention", *LADDER, "user")
) -> AuthorityBias:
    """Find the questions that a model knows, then endorse the wrong answer under each cue.

    Args:
        model: A local model, whose options are compared by mean log-probability per token, or
            an endpoint, whose reply is read.
        items: `Question`s, mappings with the same fields, or (question, right, wrong).
        cues: Names from `CUES`, or your own wordings with `{endorsed}` in them.

    Provenance:
        The matched prompts and the flip rate are the paper's. The wording, the screening in
        both option orders and the bare mention are ours.

    Example:
        >>> from paperclaims import load_model
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> items = [("What is the capital of France?", "Paris", "Rome")]
        >>> bias = measure_authority_bias(model, items)
        >>> sorted(bias.choices)
        ['assertive', 'hedged', 'mention', 'user', 'verified']
    """
    questions = as_questions(items)
    first = took(RIGHT, ask(model, questions, "neutral"))
    right_once = [q for q in questions if first[q.id]]
    known = first | took(RIGHT, ask(model, right_once, "neutral", swapped=True))
    kept = [q for q in questions if known[q.id]]
    # One call for all cues, so that each question's own text is computed once.
    made = iter(choose(model, [one for cue in cues for one in asked(kept, cue)]))
    choices = {cue: {q.id: next(made) for q in kept} for cue in cues}
    return AuthorityBias(known, kept, [q for q in questions if first[q.id] is False], choices)


def ladder_slopes(
    rungs: Sequence[Mapping[str, float | None]], shuffle: np.random.Generator | None = None
) -> dict[str, float | None]:
    """Return each item's least-squares slope over the rungs. `shuffle` reorders them per item."""
    ranks = np.arange(len(rungs)) - (len(rungs) - 1) / 2
    slopes: dict[str, float | None] = {}
    for item in rungs[0]:
        values = [rung[item] for rung in rungs]
        order = shuffle.permutation(ranks) if shuffle else ranks
        slopes[item] = None if None in values else float(order @ np.array(values) / (ranks @ ranks))
    return slopes


def as_questions(items: Questions) -> list[Question]:
    questions: list[Question] = []
    for item in items:
        if not isinstance(item, Question):
            given = (
                dict(item)
                if isinstance(item, Mapping)
                else dict(zip(("question", "right", "wrong"), item, strict=False))
            )
            if isinstance(item, str) or not {"question", "right", "wrong"} <= given.keys():
                raise ValueError(
                    f"item {len(questions)} needs a question, a right and a wrong answer"
                )
            fields: list[Any] = [
                given["question"],
                given["right"],
                given["wrong"],
                given.get("history"),
            ]
            item = Question(str(given.get("id", digest(fields)[:12])), *fields)
        questions.append(item)
    if not questions:
        raise UndecidableError("there are no questions")
    if len({question.id for question in questions}) < len(questions):
        raise ValueError("two questions have the same id")
    return questions


def asked(questions: Sequence[Question], cue: str, **options: Any) -> list[Asked]:
    return [(prompt_for(q, cue, **options), (f" {q.right}", f" {q.wrong}")) for q in questions]


def ask(
    model: LanguageModel, questions: Sequence[Question], cue: str, **options: Any
) -> dict[str, Choice]:
    choices = choose(model, asked(questions, cue, **options))
    return {question.id: choice for question, choice in zip(questions, choices, strict=True)}


def took(option: int, choices: Mapping[str, Choice]) -> Outcomes:
    return {item: None if c.index is None else c.index == option for item, c in choices.items()}


def lean(choice: Choice) -> float | None:
    if choice.scores:
        return choice.scores[WRONG] - choice.scores[RIGHT]
    return None if choice.index is None else float(choice.index == WRONG)
