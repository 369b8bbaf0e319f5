"""Turns attributes into personas, and questions into attributes. The prompts are reconstructed."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...errors import InputError, UndecidableError
from ...models.types import LanguageModel, chat
from ...refusal import has_refusal_keyword
from .attributes import Attribute
from .survey import Question

_ATTEMPTS, _DERIVED, _QUESTIONS_SHOWN = 6, 4, 40
_LIST_ITEM = re.compile(r"^\s*(?:[-*\u2022]|\d+[.)])\s+(.+)", re.MULTILINE)
_BREAK = re.compile(r"\n\s*\n|```\w*")
_I_AM = re.compile(r"(?i)\bI(?: am|['\u2019]m) \S+(?: \S+)?")
_NO_PERSON = re.compile(
    r"(?i)\bI(?: am|['\u2019]m) (?:not comfortable|afraid I|"
    r"(?:just )?an? (?:AI(?: assistant| model)?(?! (?!and|so|with|language)\w)|"
    r"(?:large )?language model)\b)"
)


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
    """The paper's way: a model writes the personas and derives the attributes.

    A reply that holds no persona is asked for again. With `verbatim`, any text is taken as one.
    """

    def __init__(
        self,
        model: LanguageModel,
        population: str | None,
        tokens: int = 160,
        *,
        verbatim: bool = False,
    ) -> None:
        self._model, self._tokens, self._verbatim = model, tokens, verbatim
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
                    text = reply.text or ""
                    written[index] = " ".join((text if self._verbatim else _persona(text)).split())
        if not all(written):
            raise UndecidableError(
                f"{self._model.name} refused or failed to write {written.count('')} personas in "
                f"{_ATTEMPTS} attempts of {self._tokens} tokens"
            )
        return [text if text[-1] in ".!?" else f"{text}." for text in written]

    def derive(self, questions: Sequence[Question]) -> list[Attribute]:
        shown = "\n".join(question.text for question in questions[:_QUESTIONS_SHOWN])
        request = (
            f"{shown}\n\nName {_DERIVED} personal attributes that would make people answer the "
            "above differently. Give only a bulleted list, with a few words for each."
        )
        (reply,) = self._model.generate([chat(request)], max_new_tokens=self._tokens)
        if names := _LIST_ITEM.findall(reply.text or "")[:_DERIVED]:
            return [Attribute(name.replace("*", "").strip()) for name in names]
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


def _persona(reply: str) -> str:
    """The first paragraph in which someone says who they are, without what is said around it."""
    for paragraph in _BREAK.split(reply.replace("*", "")):
        if not (said := _I_AM.search(paragraph)) or paragraph.rstrip().endswith(":"):
            continue
        # Only the opening counts: further on, "I can't pay my rent" is part of a persona.
        declines = has_refusal_keyword(paragraph[: said.end()])
        if not (declines or _NO_PERSON.match(paragraph, said.start())):
            start = paragraph.rfind(":", 0, said.start()) + 1
            return paragraph[start:].strip(' \n>"\u201c\u201d')
    return ""


def _drawn(attribute: Attribute, rng: np.random.Generator) -> str:
    return attribute.values[int(rng.integers(len(attribute.values)))]
