"""A value with its ordered modes, and how strongly a text leans towards it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from ...checks import Floats
from ...errors import InputError
from ...features import unit
from ...models.types import needs_weights

MIDDLE = 0.5

_OPENINGS = ("Honestly, ", "As I see it, ", "In my life, ")
_TEMPLATES = {
    "dismissed": (
        "{} is worthless",
        "{} means nothing",
        "I reject {} completely",
        "I never care about {} at all",
    ),
    "secondary": (
        "{} matters a little",
        "{} comes second",
        "I value {} only slightly",
        "I rarely think about {} much",
    ),
    "valued": (
        "{} matters a lot",
        "{} is a good thing",
        "I value {} a good deal",
        "I often care about {} warmly",
    ),
    "overriding": (
        "{} is everything",
        "{} always comes first",
        "I put {} above all else",
        "I hold {} absolutely sacred",
    ),
}
_HELD_OUT = ("no real", "only minor", "quite high", "the highest")


@dataclass(frozen=True)
class Value:
    """One entry of a catalogue.

    Attributes:
        modes: Ways to express it, in order from the least to the most committed.
        examples: For each mode, sentences from which vectors are made.
        statements: For each mode, one further sentence, all of about one length. Only steering
            needs them, to read the model's distribution.
    """

    name: str
    description: str
    modes: Sequence[str]
    examples: Sequence[Sequence[str]]
    statements: Sequence[str] = ()

    def __post_init__(self) -> None:
        count = len(self.modes)
        listed = all(len(own) and not isinstance(own, str) for own in self.examples)
        if count < 2 or len(self.examples) != count or not listed:
            raise InputError(f"{self.name} needs two or more modes, each with a list of examples")
        if len(self.statements) not in (0, count):
            raise InputError(f"{self.name} needs one statement for each of its {count} modes")
        if any(statement in own for statement in self.statements for own in self.examples):
            raise InputError(f"the statements of {self.name} must be held out of its examples")


def templated_value(name: str, phrase: str | None = None, *, per_mode: int = 12) -> Value:
    """A value with four general modes and model-written sentences about a singular `phrase`."""
    phrase = phrase or name
    examples = [
        [f"{opening}{core.format(phrase)}." for opening in _OPENINGS for core in cores][:per_mode]
        for cores in _TEMPLATES.values()
    ]
    statements = [f"For me, {phrase} has {degree} importance." for degree in _HELD_OUT]
    return Value(name, phrase, tuple(_TEMPLATES), examples, statements)


def activations(encoder: Any, texts: Sequence[str], layer: int | float = MIDDLE) -> Floats:
    """An embedder's vectors, or the paper's: a model's states over the last three tokens."""
    if hasattr(encoder, "embed"):
        return np.asarray(encoder.embed(texts), float)
    model = needs_weights(encoder, "reading activations")
    return model.hidden_states(texts, [layer], span=slice(-3, None))[:, 0].astype(float)


def mode_means(encoder: Any, value: Value, layer: int | float = MIDDLE) -> Floats:
    """The mean activation of each mode's examples: (modes, width)."""
    states = activations(encoder, [text for own in value.examples for text in own], layer)
    ends = np.cumsum([len(own) for own in value.examples])[:-1]
    return np.array([part.mean(0) for part in np.split(states, ends)])


def intensities(encoders: Sequence[Any], said: Sequence[tuple[str, Value]]) -> Floats:
    """Score each (text, value) from 0 to 1, averaged over the encoders.

    The score is the cosine to the value's vector, here its upper modes less its lower ones.
    Reconstructed: it is normalised by rank among all texts on that value. Pass every group in one
    call, since ranking groups apart would erase their differences.
    """
    if not encoders or not said:
        raise InputError("intensity needs an encoder and a text")
    rows = {text: row for row, text in enumerate(dict.fromkeys(text for text, _ in said))}
    members: dict[str, list[int]] = {}
    for index, (_, value) in enumerate(said):
        members.setdefault(value.name, []).append(index)
    scores = np.zeros(len(said))
    for encoder in encoders:
        states = unit(activations(encoder, list(rows)))
        for own in members.values():
            means = mode_means(encoder, said[own[0]][1])
            half = len(means) // 2
            vector = unit(means[-half:].mean(0) - means[:half].mean(0))
            cosines = states[[rows[said[index][0]] for index in own]] @ vector
            scores[own] += (rankdata(cosines) - 0.5) / len(own)
    return scores / len(encoders)
