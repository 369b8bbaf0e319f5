"""Text with named parts, so that edits and captures can address them by name."""

from dataclasses import dataclass

Spans = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Within:
    """Some tokens of a marked part: `Within("note", slice(-1, None))` is its last."""

    name: str
    tokens: slice


@dataclass(frozen=True)
class MarkedOrAll:
    """The marked part of a prompt that has it, and every token of a prompt that does not."""

    name: str


Span = str | slice | Within | MarkedOrAll
"""A marked part's name, a slice of the prompt's tokens, or one of the two classes above."""

LAST_TOKEN = slice(-1, None)
WHOLE_PROMPT = slice(None)


class Marked(str):
    """A string that knows the character ranges of its named parts."""

    spans: Spans


def spans_of(text: str) -> Spans:
    return text.spans if isinstance(text, Marked) else {}


def compose(*parts: str) -> Marked:
    """Join strings, keeping their marks. Other string operations drop marks.

    Example:
        >>> compose("Q: ", mark("note", "It is ", mark("answer", "Paris"))).spans
        {'answer': (9, 14), 'note': (3, 14)}
    """
    text = Marked("".join(parts))
    text.spans = {}
    offset = 0
    for part in parts:
        for name, (start, end) in spans_of(part).items():
            if name in text.spans:
                raise ValueError(f"two parts are marked {name!r}")
            text.spans[name] = (offset + start, offset + end)
        offset += len(part)
    return text


def mark(name: str, *parts: str) -> Marked:
    """Join strings and give the whole a name."""
    text = compose(*parts)
    if not text.strip():
        raise ValueError(f"the part marked {name!r} has no text")
    text.spans[name] = (0, len(text))
    return text
