"""Cuts texts into sequences of the target's tokens, for training and for matched audits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from ...digests import derive_seed, digest
from ...errors import InputError

Document = str | Sequence[str]
Documents = Sequence[Document] | Mapping[str, Document]


@dataclass(frozen=True)
class Piece:
    """A text that is `length` tokens long when the target reads it alone.

    Attributes:
        prefix: The text without its last token.
        last: The id of that token.
    """

    text: str
    prefix: str
    length: int
    last: int


Pair = tuple[Piece, Piece]


class _Passage:
    def __init__(self, target: Any, text: str) -> None:
        tokens = target.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        self._target, self._text = target, text
        self.ids: list[int] = tokens["input_ids"]
        self._bounds = [0, *(end for _, end in tokens["offset_mapping"])]

    def piece(self, end: int, length: int) -> Piece | None:
        """None if the tokens change out of context, as when the cut splits a character."""
        start, split, stop = (self._bounds[index] for index in (end - length, end - 1, end))
        whole, last = self._text[start:stop], self._text[split:stop]
        # Some tokenizers add the opening space themselves.
        for text in (whole, whole.removeprefix(" ")):
            if 0 < len(last) < len(text):
                ids = self._target.tokenizer.encode(text, add_special_tokens=False)
                if ids == self.ids[end - length : end]:
                    return Piece(text, text[: -len(last)], length, ids[-1])
        return None


def checked_texts(texts: Iterable[str]) -> list[str]:
    _refuse_table(texts)
    many = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping)
    listed = list(texts) if many else []
    if not listed or not all(isinstance(text, str) for text in listed):
        raise InputError("expected a list of one or more texts, with no missing value")
    return listed


def passages_by_name(documents: Documents) -> dict[str, list[str]]:
    _refuse_table(documents)
    if isinstance(documents, str):
        raise InputError("expected a list of documents, got one string")
    named = documents.items() if isinstance(documents, Mapping) else enumerate(documents)
    return {str(name): checked_texts([d] if isinstance(d, str) else d) for name, d in named}


def _refuse_table(texts: object) -> None:
    # Iterating over a data frame gives its column names, which would pass for texts.
    if hasattr(texts, "columns"):
        raise InputError("expected a list of texts, got a table: pass one of its columns")


def cut(
    target: Any, texts: Sequence[str], lengths: Sequence[int], count: int, *, seed: int = 0
) -> list[Piece]:
    """Draw up to `count` sequences that do not overlap, from up to `count` of the texts."""
    rng, turns = np.random.default_rng(derive_seed(seed)), cycle(lengths)
    places = []
    for index in rng.permutation(len(texts))[:count]:
        passage, end = _Passage(target, texts[index]), 0
        while (end := end + (length := next(turns))) <= len(passage.ids):
            places.append((passage, end, length))
    drawn = (places[index] for index in rng.permutation(len(places)))
    pieces = (passage.piece(end, length) for passage, end, length in drawn)
    return list(islice(filter(None, pieces), count))


def matched_pairs(
    target: Any, documents: Documents, lengths: Sequence[int], per_pair: int = 1, *, seed: int = 0
) -> dict[str, list[dict[int, Pair]]]:
    """Pair neighbouring documents, and draw from each two sequences that end in the same token.

    No document is used twice, so pairs of documents are independent. Each match has a `Pair`
    at every length, all ending at one place. Documents with no token in common are left out.
    """
    named = list(passages_by_name(documents).items())
    found = {}
    for (name, first), (other_name, second) in zip(named[::2], named[1::2], strict=False):
        rng = np.random.default_rng(derive_seed(seed, first, second))
        sides = [[_Passage(target, text) for text in side] for side in (first, second)]
        if matches := list(islice(_matches(sides, lengths, rng), per_pair)):
            found[digest(name, other_name)[:12]] = matches
    return found


def _matches(
    sides: list[list[_Passage]], lengths: Sequence[int], rng: np.random.Generator
) -> Iterator[dict[int, Pair]]:
    longest = max(lengths)
    firsts, seconds = (
        [(passage, end) for passage in side for end in range(longest, len(passage.ids) + 1)]
        for side in sides
    )
    ending_in: dict[int, list[tuple[_Passage, int]]] = {}
    for index in rng.permutation(len(seconds)):
        passage, end = seconds[index]
        ending_in.setdefault(passage.ids[end - 1], []).append((passage, end))
    used: set[tuple[_Passage, int]] = set()
    for index in rng.permutation(len(firsts)):
        passage, end = firsts[index]
        if not (partners := ending_in.get(passage.ids[end - 1])):
            continue
        places = [(passage, end), partners.pop()]
        covered = {(p, stop - back) for p, stop in places for back in range(longest)}
        if covered & used:
            continue
        match = {}
        for length in lengths:
            one, other = (p.piece(stop, length) for p, stop in places)
            if one and other:
                match[length] = (one, other)
        if len(match) == len(lengths):
            used |= covered
            yield match
