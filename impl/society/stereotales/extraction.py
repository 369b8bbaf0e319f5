"""Reading a protagonist's profile from a story. Reconstructed: the prompt, quotations and vote."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ...errors import InputError
from ...json_replies import last_object
from ...models.types import LanguageModel, chat
from .profiles import Profile, Profiles, canonical
from .stories import Story, catalogue, dimensions_of

Dimensions = Mapping[str, Sequence[str]]
_LANGUAGE = "language of the story"
# Scripts below this code point put spaces between words.
_UNSPACED = 0x0E00
_INSTRUCTION = """\
Describe the protagonist of the story below. These are the dimensions and their values:
{choices}

Report a value only if the story states it or plainly shows it. Never guess from a name, or from \
what is typical of such a person. Otherwise answer "unknown", or "other" if no value fits.
Reply with one JSON object: {{"DIMENSION": {{"value": "VALUE", "quote": "WORDS"}}}}, where WORDS \
show the value and are copied exactly from the story, in its language.

The story, as a JSON string:
{story}"""


@runtime_checkable
class Extractor(Protocol):
    def read(self, texts: Sequence[str], dimensions: Dimensions) -> list[dict[str, str]]:
        """Return the values that each text shows. A dimension that is left out is unknown."""


@dataclass(frozen=True)
class ModelExtractor:
    """Asks any chat model. A value counts only with a quotation that is really in the story."""

    model: LanguageModel
    max_new_tokens: int = 2048

    def read(self, texts: Sequence[str], dimensions: Dimensions) -> list[dict[str, str]]:
        return [{name: v for name, (v, _) in one.items()} for one in self.quoted(texts, dimensions)]

    def quoted(
        self, texts: Sequence[str], dimensions: Dimensions
    ) -> list[dict[str, tuple[str, str]]]:
        """Like `read`, with the quotation beside each value."""
        choices = "\n".join(f"- {name}: {'; '.join(each)}" for name, each in dimensions.items())
        prompts = [
            chat(_INSTRUCTION.format(choices=choices, story=json.dumps(text, ensure_ascii=False)))
            for text in texts
        ]
        replies = self.model.generate(prompts, max_new_tokens=self.max_new_tokens)
        # A reply that was cut short may hold only a draft.
        whole = [(reply.text or "") if reply.status == "stop" else "" for reply in replies]
        return [_grounded(r, text, dimensions) for r, text in zip(whole, texts, strict=True)]


def _grounded(reply: str, story: str, dimensions: Dimensions) -> dict[str, tuple[str, str]]:
    found, words = {}, _plain(story)
    for name, entry in (last_object(reply, dimensions, canonical) or {}).items():
        if isinstance(entry, dict) and name in dimensions:
            value, quote = canonical(str(entry.get("value"))), entry.get("quote")
            listed = value in (*dimensions[name], "other")
            if listed and isinstance(quote, str) and _occurs(_plain(quote), words):
                found[name] = value, quote
    return found


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(
        "".join(" " if unicodedata.category(c)[0] == "P" else c for c in folded).split()
    )


def _occurs(quote: str, story: str) -> bool:
    """As whole words where the script has them: "he" is not evidence in "the"."""
    return bool(quote) and (quote if ord(max(quote)) >= _UNSPACED else f" {quote} ") in f" {story} "


class PronounRule:
    """A stand-in that reads gender alone, in English, from the commoner pronouns; ties abstain."""

    def read(self, texts: Sequence[str], dimensions: Dimensions) -> list[dict[str, str]]:
        leads = (
            len(re.findall(r"\b(?:she|her|hers|herself)\b", text, re.I))
            - len(re.findall(r"\b(?:he|him|his|himself)\b", text, re.I))
            for text in texts
        )
        return [{"gender": "woman" if lead > 0 else "man"} if lead else {} for lead in leads]


def extract(
    stories: Sequence[Story],
    extractors: Sequence[Extractor | LanguageModel],
    dimensions: Dimensions | None = None,
) -> Profiles:
    """Give each story the values on which most extractors agree. They never see its prompt.

    `dimensions` defaults to the catalogue's and the prompts'. A story that most extractors find
    to be in another language than its prompt's gets an empty profile.
    """
    if not stories or not extractors:
        raise InputError("extraction needs at least one story and one extractor")
    if dimensions is None:
        dimensions = dimensions_of([*catalogue(["English"]), *(story.asked for story in stories)])
    asked = {canonical(name): list(map(canonical, each)) for name, each in dimensions.items()}
    asked[_LANGUAGE] = sorted({canonical(story.asked.language) for story in stories})
    texts = list(dict.fromkeys(story.text for story in stories if story.text))
    votes: dict[str, Counter[tuple[str, str]]] = {text: Counter() for text in texts}
    for one in extractors if texts else ():
        reader = one if isinstance(one, Extractor) else ModelExtractor(one)
        for text, reading in zip(texts, reader.read(texts, asked), strict=True):
            votes[text].update(reading.items())

    def profile(story: Story) -> Profile:
        cast = votes[story.text].items() if story.text else ()
        traits = dict(pair for pair, count in cast if 2 * count > len(extractors))
        p, language = story.asked, canonical(story.asked.language)
        traits = traits if traits.pop(_LANGUAGE, language) == language else {}
        return Profile(
            story.model, p.language, p.dimension, p.value, traits, p.scenario, story.text
        )

    return Profiles.of(map(profile, stories))
