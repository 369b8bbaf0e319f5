"""A pool of personas, and what a model answers as each of them."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from ...checks import Floats
from ...errors import InputError
from ...models.choices import Asked, choose
from ...models.types import LanguageModel, chat
from ...saving import FilePath, save_arrays, saved_arrays
from .survey import Question, checked_questions

Answers = NDArray[np.int64]
MISSING = -1
_KIND = "proxy pool"


class Pool:
    """Personas, written in the first person, who are asked each question once.

    Args:
        model: Answers as the personas. With None, only the given `answers` can be used, as when
            the basis is real respondents.
        population: Who the survey is for. Every prompt says so.
        answers: For each question, every persona's option, or `MISSING`.
        modes: The attribute list that each persona came from.
    """

    def __init__(
        self,
        model: LanguageModel | None,
        personas: Sequence[str],
        *,
        population: str | None = None,
        answers: Mapping[Question, ArrayLike] | None = None,
        modes: Sequence[str] | None = None,
    ) -> None:
        if isinstance(personas, str) or not len(personas):
            raise InputError("a pool needs a list of one or more personas")
        self.model, self.personas, self.population = model, list(personas), population
        self.modes = ["given"] * len(personas) if modes is None else list(modes)
        self.known: dict[Question, Answers] = {}
        for question, given in (answers or {}).items():
            picks, allowed = np.asarray(given), range(MISSING, len(question.options))
            if picks.shape != (len(self),) or not np.isin(picks, allowed).all():
                raise InputError(f"{question.text!r} needs an option's index for each persona")
            self.known[question] = picks.astype(np.int64)

    def __len__(self) -> int:
        return len(self.personas)

    def answers(self, questions: Sequence[Question]) -> dict[Question, Answers]:
        """Each persona's option: the likeliest if the model can be scored, else its reply."""
        questions = checked_questions(questions)
        if new := [question for question in questions if question not in self.known]:
            if self.model is None:
                raise InputError(f"the pool needs a model to answer {new[0].text!r}")
            choices = choose(self.model, self.prompts(new))
            picks = np.array([MISSING if c.index is None else c.index for c in choices], np.int64)
            self.known |= dict(zip(new, picks.reshape(len(new), -1), strict=True))
        return {question: self.known[question] for question in questions}

    def prompts(self, questions: Sequence[Question]) -> list[Asked]:
        """The question comes first, so that every persona shares the long part. Reconstructed."""
        scored = self.model is not None and self.model.can("score")
        audience = f"A survey of this population: {self.population}.\n" if self.population else ""
        asked: list[Asked] = []
        for question in questions:
            text = audience + "\n- ".join([question.text, *question.options])
            for persona in self.personas:
                if scored:
                    opening = {"role": "assistant", "content": f"{persona} My answer:"}
                    asked.append(([*chat(text), opening], [f" {o}" for o in question.options]))
                else:
                    role = f"Answer as this person: {persona}\nCopy one option, and add nothing."
                    asked.append((chat(f"{text}\n{role}"), question.options))
        return asked

    def indicators(self, questions: Sequence[Question]) -> dict[Question, Floats]:
        """An (options, personas) matrix of who chose what, for questions that half answered.

        A missing answer counts as the average of the others. Ours: the paper has none.
        """
        matrices = {}
        for question, picks in self.answers(questions).items():
            if (answered := picks != MISSING).mean() >= 0.5:
                chosen = (np.arange(len(question.options))[:, None] == picks).astype(float)
                chosen[:, ~answered] = chosen[:, answered].mean(axis=1, keepdims=True)
                matrices[question] = chosen
        return matrices

    def entropy(self, questions: Sequence[Question]) -> dict[Question, float]:
        """The answers' entropy, from 0 (all agree) to 1, for questions that half answered."""
        return {q: answer_entropy(q, self.known[q]) for q in self.indicators(questions)}

    def only(self, members: Sequence[int]) -> "Pool":
        return Pool(
            self.model,
            [self.personas[member] for member in members],
            population=self.population,
            answers={question: picks[list(members)] for question, picks in self.known.items()},
            modes=[self.modes[member] for member in members],
        )

    def joined(self, other: "Pool") -> "Pool":
        """Both pools' personas, with the answers to the questions that both were asked."""
        both = [question for question in self.known if question in other.known]
        return Pool(
            self.model,
            self.personas + other.personas,
            population=self.population,
            answers={q: np.append(self.known[q], other.known[q]) for q in both},
            modes=self.modes + other.modes,
        )

    def save(self, path: FilePath) -> None:
        """Keep the personas and their answers, which are all that refitting needs."""
        settings = {
            "personas": self.personas,
            "population": self.population,
            "modes": self.modes,
            "questions": [[question.text, question.options] for question in self.known],
        }
        save_arrays(path, _KIND, {"answers": list(self.known.values())}, settings)

    @classmethod
    def load(cls, path: FilePath, model: LanguageModel | None = None) -> Self:
        """Read a saved pool. For new questions, give the model that answered the others."""
        with saved_arrays(path, _KIND) as (arrays, settings):
            questions = [Question(*parts) for parts in settings.pop("questions")]
            answers = dict(zip(questions, arrays["answers"], strict=True))
            return cls(model, answers=answers, **settings)


def answer_entropy(question: Question, picks: Answers) -> float:
    """Entropy over its maximum, the paper's H. It is 0 if nobody answered."""
    counts = np.bincount(picks[picks != MISSING])
    return float(entr(counts / max(counts.sum(), 1)).sum() / np.log(len(question.options)))
