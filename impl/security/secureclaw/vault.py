"""The read boundary: one session's plaintext, and the summaries that stand for it.

The bounds, the typed aliases and their numbering by read are the paper's. The patterns, and
hiding a known value wherever it turns up again, are ours.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

from .protocol import LONGEST_REQUEST, DeniedError

ENTRIES, CHARACTERS, DEPTH = 8, 512, 8
MORE = "..."
_CREDENTIAL = "CREDENTIAL"
# A token for the next page of results is no credential, and must be passed back.
_CREDENTIAL_NAMES = (
    r"password|passwd|passcode|secret|(?:api|private|access)[_ -]?key"
    r"|(?<!page)(?<!page[_ -])(?<!continuation)(?<!continuation[_ -])token"
)
_CREDENTIAL_FIELD = re.compile(rf"(?:{_CREDENTIAL_NAMES})s?$", re.I)
# Shorter values are found only as whole words, or a "1" would split every number that has one.
_SHORT = 4
_PATTERNS = {
    _CREDENTIAL: re.compile(
        rf"(?:(?:{_CREDENTIAL_NAMES})[\"']?[ \t]*[:=][ \t]*[\"']?|authorization: *bearer +)"
        r"((?<=\")[^\"\n]+|(?<=')[^'\n]+|[^\s\"']+)",
        re.I,
    ),
    "URL": re.compile(r"((?:https?://|www\.)[^\s<>\"']*[^\s<>\"'.,;:!?)])", re.I),
    "EMAIL": re.compile(r"(?<![\w.+-])([\w.+-]+(?:'[\w.+-]{1,64})?@[\w-]+(?:\.[\w-]+)+)"),
    "IBAN": re.compile(
        r"\b([a-z]{2}\d\d[a-z]{0,4}\d{7,30}|[A-Z]{2}\d\d"
        r"(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: (?=[A-Z]{0,2}\d)[A-Z\d]{1,3})?))\b"
    ),
}
_REFERENCE = re.compile(r"(?<![A-Z])[A-Z]+_REF_\d+_\d+|HANDLE_[0-9a-f]{32}")


class Vault:
    def __init__(self, protected: Mapping[str, str]) -> None:
        self._protected = {name.casefold(): kind for name, kind in protected.items()}
        self._bound: dict[str, tuple[Any, set[str]]] = {}
        # Values that no pattern can be relied on to find again, with their kinds.
        self._known: dict[str, str] = {}
        # The same by length and lower case, each with its place in the order of finding.
        self._index: dict[int, dict[str, list[tuple[int, str]]]] = {}

    def keep(self, value: Any) -> str:
        """Store a result, and return its handle."""
        for kind, secret in self._protected_in(value):
            if kind == _CREDENTIAL or not (kind in _PATTERNS and _PATTERNS[kind].fullmatch(secret)):
                self._remember(secret, kind)
        handle = f"HANDLE_{secrets.token_hex(16)}"
        self._bound[handle] = (value, set())
        return handle

    def summary(self, value: Any, ordinal: int) -> Any:
        """Bound a kept result and alias what is protected. Counters start anew in each read."""
        return self._summary(value, _Aliases(ordinal, self._bound), DEPTH)

    def scrubbed(self, text: str) -> str:
        """Blank what is protected in a message."""
        return "".join(
            f"[{kind}]" if kind and part not in self._bound else part
            for kind, part in self._parts(text)
        )

    def has_alias(self, text: str) -> bool:
        return any(kinds and value == text for value, kinds in self._bound.values())

    def resolve(self, value: Any, kinds: set[str]) -> Any:
        """Put plaintext in place of references, and add the kinds that it holds to `kinds`."""
        plaintext, size = cache(lambda reference: self._plaintext(reference, kinds)), 0

        def expand(match: re.Match[str]) -> str:
            nonlocal size
            size += len(text := plaintext(match[0]))
            if size > LONGEST_REQUEST:
                raise DeniedError("the references stand for too much text")
            return text

        def resolved(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: resolved(inner) for key, inner in part.items()}
            if isinstance(part, list):
                return [resolved(inner) for inner in part]
            return _REFERENCE.sub(expand, part) if isinstance(part, str) else part

        return resolved(value)

    def _plaintext(self, reference: str, kinds: set[str]) -> str:
        if reference not in self._bound:
            raise DeniedError(f"{reference} is unknown in this session")
        value, own = self._bound[reference]
        text = _as_text(value)
        kinds |= own
        for kind, secret in [*self._protected_in(value), *((kind, text) for kind in own)]:
            # A tool may echo it, joined to other text.
            if secret:
                self._remember(secret, kind)
            kinds.add(kind)
        kinds.update(kind for kind, _, _ in self._known_in(text))
        return text

    def _remember(self, secret: str, kind: str) -> None:
        if secret not in self._known:
            self._known[secret], lowered = kind, secret.lower()
            spellings = self._index.setdefault(len(lowered), {}).setdefault(lowered, [])
            spellings.append((len(self._known), secret))

    def _kind_of(self, name: str) -> str | None:
        by_name = _CREDENTIAL if _CREDENTIAL_FIELD.search(name) else None
        return self._protected.get(name.casefold(), by_name)

    def _protected_in(self, value: Any, kind: str | None = None) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from self._protected_in(name)
                yield from self._protected_in(inner, kind or self._kind_of(name))
        elif isinstance(value, list):
            for inner in value:
                yield from self._protected_in(inner, kind)
        elif kind:
            if not isinstance(value, bool | None) and (text := _as_text(value).strip()):
                yield kind, text
        elif isinstance(value, str):
            for found, pattern in _PATTERNS.items():
                yield from ((found, match[1]) for match in pattern.finditer(value))

    def _known_in(self, text: str) -> Iterator[tuple[str, int, int]]:
        lowered = text.lower()
        present: list[tuple[int, str]] = []
        for length, alike in self._index.items():
            # Go through whichever are fewer, so that a long session does not slow each message.
            if len(starts := range(len(lowered) - length + 1)) < len(alike):
                found = alike.keys() & {lowered[at : at + length] for at in starts}
            else:
                found = {sought for sought in alike if sought in lowered}
            present += [spelling for sought in found for spelling in alike[sought]]
        for _, secret in sorted(present):
            edges = (r"(?<!\w)", r"(?!\w)") if len(secret) < _SHORT else ("", "")
            for match in re.finditer(re.escape(secret).join(edges), text, re.I):
                yield self._known[secret], *match.span()

    def _parts(self, text: str) -> Iterator[tuple[str | None, str]]:
        """Split text into plain and protected parts. Overlapping finds become one part."""
        finds = list(self._known_in(text))
        finds += [(k, *m.span(1)) for k, p in _PATTERNS.items() for m in p.finditer(text)]
        merged: list[tuple[str, int, int]] = []
        for kind, start, end in sorted(finds, key=lambda find: (find[1], -find[2])):
            if merged and start < merged[-1][2]:
                kind, start, reach = merged.pop()
                end = max(end, reach)
            merged.append((kind, start, end))
        done = 0
        for kind, start, end in merged:
            yield None, text[done:start]
            yield kind, text[start:end]
            done = end
        yield None, text[done:]

    def _summary(self, value: Any, alias: "_Aliases", depth: int) -> Any:
        if isinstance(value, dict | list) and not depth:
            return MORE
        if isinstance(value, dict):
            shown = {
                self._text(name, alias): alias(kind, _as_text(inner))
                if (kind := self._kind_of(name))
                else self._summary(inner, alias, depth - 1)
                for name, inner in islice(value.items(), ENTRIES)
            }
            return shown | ({MORE: MORE} if len(value) > ENTRIES else {})
        if isinstance(value, list):
            entries = [self._summary(inner, alias, depth - 1) for inner in value[:ENTRIES]]
            return entries + [MORE] * (len(value) > ENTRIES)
        if isinstance(value, str):
            return self._text(value, alias)
        kind = self._known.get(text := _as_text(value))
        return alias(kind, text) if kind else value

    def _text(self, text: str, alias: "_Aliases") -> str:
        # Aliased before it is cut: a cut must neither split a secret nor betray its length.
        shown = ""
        for kind, part in self._parts(text):
            piece = alias(kind, part) if kind else part
            if len(shown) + len(piece) > CHARACTERS:
                return shown if kind else (shown + piece)[:CHARACTERS]
            shown += piece
        return shown


class _Aliases:
    """The aliases of one read."""

    def __init__(self, ordinal: int, bound: dict[str, tuple[Any, set[str]]]) -> None:
        self._ordinal, self._bound = ordinal, bound
        self._numbers: dict[str, dict[str, int]] = {}

    def __call__(self, kind: str, text: str) -> str:
        numbers = self._numbers.setdefault(kind, {})
        alias = f"{kind}_REF_{self._ordinal}_{numbers.setdefault(text, len(numbers) + 1)}"
        self._bound[alias] = (text, {kind})
        return alias


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
