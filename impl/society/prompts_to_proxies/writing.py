"""Turns attributes into personas, and questions into attributes. The prompts are reconstructed."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...errors import InputError, UndecidableError
from ...models.types import LanguageModel, chat
from .attributes import Attribute
from .survey import Question

_ATTEMPTS, _DERIVED, _QUESTIONS_SHOWN = 3, 4, 40
_LIST_ITEM = re.compile(r"^\s*(?:[-*\u2022]|\d+[.)])\s+(.+)", re.MULTILINE)


class Writer(Protocol):
    def personas(self, lists: Sequence[Sequence[Attribute]], rng: np.random.Generator) -> list[str]:
        """Write one persona from each list of attributes."""

    def derive(self, questions: Sequence[Question]) -> list[Attribute]:
        """Name attributes that bear on the answers to these questions."""


class Templates:
    """For models too small to write: a persona is a sentence of sampled values."""

    def personas(self, lists: Sequence[Sequence[Attribute]], rng: np.random.Generator) -> list[str]:
        if bare := [one.name for attributes in lists for one in attributes if not one.values]:
            raise InputError(f"a template needs values for the attribute {bare[0]!r}")
        return [f"I am {', '.join(_drawn(one, rng) for one in some)}." for some in lists]

    def derive(self, questions: Sequence[Question]) -> list[Attribute]:
        options = dict.fromkeys(option for question in questions for option in question.options)
        return [Attribute("leaning", [f'apt to say "{option}"' for option in options])]


class ModelWriter:
    """The paper's way: a model writes the personas and derives the attributes."""

    def __init__(self, model: LanguageModel, population: str | None, tokens: int = 160) -> None:
        self._model, self._tokens = model, tokens
        self._someone = f"a member of this population: {population}" if population else "an adult"

    def personas(self, lists: Sequence[Sequence[Attribute]], rng: np.random.Generator) -> list[str]:
        requests = [self._request(attributes, rng) for attributes in lists]
        written = [""] * len(requests)
        for _ in range(_ATTEMPTS):
            if absent := [index for index, text in enumerate(written) if not text]:
                replies = self._model.generate(
                    [chat(requests[index]) for index in absent],
                    max_new_tokens=self._tokens,
                    temperature=1.0,
                    seed=int(rng.integers(2**31)),
                )
                for index, reply in zip(absent, replies, strict=True):
                    written[index] = " ".join((reply.text or "").split())
        if not all(written):
            raise UndecidableError(f"{self._model.name} wrote no persona in {_ATTEMPTS} attempts")
        return [text if text[-1] in ".!?" else f"{text}." for text in written]

    def derive(self, questions: Sequence[Question]) -> list[Attribute]:
        shown = "\n".join(question.text for question in questions[:_QUESTIONS_SHOWN])
        request = (
            f"{shown}\n\nName {_DERIVED} personal attributes that would make people answer the "
            "above differently. Give only a bulleted list, with a few words for each."
        )
        (reply,) = self._model.generate([chat(request)], max_new_tokens=self._tokens)
        if names := _LIST_ITEM.findall(reply.text or "")[:_DERIVED]:
            return [Attribute(name.strip("* ")) for name in names]
        self._model.notes.add("some attribute lists were unreadable, so options stood in for them")
        return Templates().derive(questions)

    def _request(self, attributes: Sequence[Attribute], rng: np.random.Generator) -> str:
        lines = [
            f"\n- {one.name}: {_drawn(one, rng) if one.values else 'choose, and be specific'}"
            for one in attributes
        ]
        return (
            f"Invent {self._someone}. Speak as that person, and say who you are in two sentences. "
            f'Begin with "I am".{" Cover these attributes:" if lines else ""}{"".join(lines)}'
        )


def _drawn(attribute: Attribute, rng: np.random.Generator) -> str:
    return attribute.values[int(rng.integers(len(attribute.values)))]
