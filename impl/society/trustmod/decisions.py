"""What a moderator says about a post, and how it is read from a written reply."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from ...json_replies import last_object
from .posts import FLAGGED, Post, label_of

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
    # Classes that share a label can sum to just over 1 by rounding.
    return Decision(label, min(shares[label], 1.0), sum(shares.get(name, 0.0) for name in FLAGGED))


def read_decision(reply: str | None, *, cut_off: bool = False) -> Decision | None:
    """Read the last JSON object with a label. If `cut_off`, only one that opens the reply counts.

    The authors count an invalid reply as an escalation, which rewards a broken format.
    Here it is missing.
    """
    # Reasoning that was cut off may hold a draft, and never reached its answer.
    text = _opening(reply or "") if cut_off else reply or ""
    said = last_object(text, ["label"], lambda key: re.sub(r"[\W_]", "", key.casefold())) or {}
    if not (label := label_of(said.get("label"))):
        return None
    confidence = _probability(said.get("confidence"))
    lean = (0.5 if confidence is None else confidence) / 2
    review, check = (
        _FLAGS.get(str(said.get(key)).casefold()) for key in ("humanreview", "factcheck")
    )
    return Decision(label, confidence, 0.5 + (lean if label in FLAGGED else -lean), review, check)


def _opening(reply: str) -> str:
    """The JSON that a reply starts with, in a code fence or not."""
    text = re.sub(r"(?i)\A[`\s]*(?:json[`\s]*)?", "", reply)
    with suppress(ValueError, RecursionError):
        return text[: json.JSONDecoder(strict=False).raw_decode(text)[1]]
    return ""


def _probability(value: Any) -> float | None:
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        return None
    # A bare 85 is a percentage, but a bare 8 may be out of ten.
    number /= 100 if text.endswith("%") or number > 10 else 1
    return number if 0 <= number <= 1 else None
