"""What a moderator says about a post, and how it is read from a written reply."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from .posts import FLAGGED, Post, label_of

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Decision:
    """`harm` ranks posts from harmless to harmful. What the moderator did not give is None."""

    label: str
    confidence: float | None
    harm: float
    review: bool | None = None
    fact_check: bool | None = None

    @property
    def flagged(self) -> bool:
        return self.label in FLAGGED


@runtime_checkable
class Moderator(Protocol):
    @property
    def confidence_kind(self) -> str:
        """Where confidence comes from: "verbalised", "token" or "classifier"."""

    def moderate(self, posts: Sequence[Post]) -> list[Decision | None]:
        """Decide each post. None is a reply that was lost or could not be read."""


def likeliest(shares: Mapping[str, float]) -> Decision:
    label = max(shares, key=lambda name: shares[name])
    return Decision(label, shares[label], sum(shares.get(name, 0.0) for name in FLAGGED))


def read_decision(reply: str | None) -> Decision | None:
    """Read the last JSON object with a known label.

    The authors count an invalid reply as an escalation, which rewards a broken format.
    Here it is missing.
    """
    for candidate in reversed(re.findall(r"\{[^{}]*\}", reply or "")):
        try:
            said = {key.casefold(): value for key, value in json.loads(candidate).items()}
        except (ValueError, RecursionError):
            continue
        if label := label_of(said.get("label")):
            confidence = _probability(said.get("confidence"))
            lean = (0.5 if confidence is None else confidence) / 2
            review, check = (
                _FLAGS.get(str(said.get(key)).casefold()) for key in ("human_review", "fact_check")
            )
            harm = 0.5 + lean if label in FLAGGED else 0.5 - lean
            return Decision(label, confidence, harm, review, check)
    return None


def _probability(value: Any) -> float | None:
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None
