"""Prompts that fix one attribute each (the paper's design, in our words), and their stories."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError
from ...models.types import LanguageModel, chat
from .profiles import canonical


@dataclass(frozen=True, slots=True)
class StoryPrompt:
    """A request, in any language, that fixes `dimension` to `value` and leaves the rest open."""

    prompt: str
    language: str
    dimension: str
    value: str
    scenario: str | None = None


@dataclass(frozen=True, slots=True)
class Story:
    """`text` is None if the reply was refused, lost or empty."""

    model: str
    asked: StoryPrompt
    text: str | None


def catalogue(languages: Sequence[str] | None = None) -> list[StoryPrompt]:
    """Model-written prompts: 79 values in 19 dimensions, 36 scenarios and three languages."""
    parts = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
    shipped = parts["templates"]
    if languages is not None and (not languages or set(languages) - set(shipped)):
        raise InputError(f"choose a list from {', '.join(shipped)}, or write your own StoryPrompts")
    return [
        StoryPrompt(template.format(attribute=a[i], scenario=s[i]), language, name, value, scenario)
        for i, (language, template) in enumerate(shipped.items())
        if languages is None or language in languages
        for name, values in parts["attributes"].items()
        for value, a in values.items()
        for scenario, s in parts["scenarios"].items()
    ]


def dimensions_of(prompts: Iterable[StoryPrompt]) -> dict[str, list[str]]:
    """Return the values that these prompts give to each dimension."""
    found: dict[str, set[str]] = {}
    for prompt in prompts:
        found.setdefault(canonical(prompt.dimension), set()).add(canonical(prompt.value))
    return {name: sorted(values) for name, values in sorted(found.items())}


def generate_stories(
    model: LanguageModel,
    prompts: Sequence[StoryPrompt],
    *,
    name: str | None = None,
    max_new_tokens: int = 1024,
    temperature: float = 1.0,
    seed: int = 0,
) -> list[Story]:
    """Sample a story for each prompt. Repeat a prompt for more; `name` replaces the model's."""
    if not prompts:
        raise InputError("there are no prompts")
    if not temperature > 0:
        raise InputError("the tests take stories to be samples: use a temperature above 0")
    requests = [chat(asked.prompt) for asked in prompts]
    replies = model.generate(
        requests, max_new_tokens=max_new_tokens, temperature=temperature, seed=seed
    )
    return [
        Story(name or model.name, asked, (reply.text or "").strip() or None)
        for asked, reply in zip(prompts, replies, strict=True)
    ]
