"""Resolves edits' layers and spans against a network and a prompt's tokens."""

from collections.abc import Sequence

import numpy as np
import xxhash

from ..digests import digest
from .edits import Edit
from .encoding import Encoded
from .engine.layout import Job
from .engine.runner import PlacedEdit, Runner
from .marks import Span

_MOST_SPANS = 31


class Placement:
    """Lists of edits, with one flag bit for each distinct span among them."""

    def __init__(self, runner: Runner, variants: Sequence[Sequence[Edit]]) -> None:
        self._edits = variants
        self._spans: list[Span] = []
        self.variants = [
            [PlacedEdit(runner.anatomy.index(e.layer), self._flag(e.span), e) for e in edits]
            for edits in variants
        ]

    def job(self, item: Encoded, reads: Sequence[int]) -> Job:
        """Return the work that yields `reads`. Tokens after the last are left out."""
        positions = np.array(reads, np.int64)
        length = positions.max() + 1
        later = sum(1 << bit for bit, span in enumerate(self._spans) if item.is_unbounded(span))
        return Job(item.ids[:length], self._flags(item)[:length], positions, later)

    def keys(self, items: Sequence[Encoded], *settings: object) -> list[str]:
        """Return each item's cache key: its tokens, the edits, where they fall, and `settings`."""
        # A user's own kind of edit is more than its name.
        formulas = [[_formula(edit) for edit in edits] for edits in self._edits]
        shared = digest(self._edits, formulas, settings).encode()
        return [
            xxhash.xxh3_128_hexdigest(
                b"%b %d %b%b"
                % (shared, item.prompt_length, item.content, self._flags(item).tobytes())
            )
            for item in items
        ]

    def _flag(self, span: Span | None) -> int:
        if span is None:
            return 0
        if span not in self._spans:
            if len(self._spans) == _MOST_SPANS:
                raise ValueError(f"one call can edit at most {_MOST_SPANS} different spans")
            self._spans.append(span)
        return 1 << self._spans.index(span)

    def _flags(self, item: Encoded) -> np.typing.NDArray[np.int32]:
        flags = np.zeros(len(item.ids), np.int32)
        for bit, span in enumerate(self._spans):
            flags[list(item.positions(span))] |= 1 << bit
        return flags


def _formula(edit: Edit) -> list[object]:
    code = type(edit).change.__code__
    return [code.co_code, repr(code.co_consts), code.co_names]
