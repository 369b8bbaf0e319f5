"""Splits texts, and sets them into prompts."""

import re
from collections.abc import Iterable

from ...quoting import quoted
from .records import Passage

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z])|\n+")


def sentences(text: str) -> list[str]:
    """Return the distinct sentences and lines that hold a word."""
    parts = (part.strip() for part in _SENTENCE_END.split(text))
    return list(dict.fromkeys(part for part in parts if any(map(str.isalpha, part))))


def listed(passages: Iterable[Passage]) -> str:
    return "\n".join(f"- {quoted(passage.text)}" for passage in passages) or "(nothing found)"
