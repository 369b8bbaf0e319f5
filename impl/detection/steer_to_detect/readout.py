"""The representation r(x): late blocks' outputs, averaged over a text's end, at unit length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ...checks import check_positive, check_whole
from ...features import unit32
from .texts import check_texts, cut

if TYPE_CHECKING:
    from ...models.local import LocalModel

Floats32 = NDArray[np.float32]
_PAPER_LAYER, _PAPER_BLOCKS = 11, 8


@dataclass(frozen=True)
class Readout:
    """Where the observer is steered and read. The defaults are the paper's.

    Attributes:
        layer: The block, from 0, whose output gains `strength` v at every position.
        blocks: How many of the last blocks are averaged.
        tail: The share of a text's tokens, from its end, that is averaged.
        temperature: 1 / the concentration of both classes' von Mises-Fisher laws.
        max_tokens: A longer text is judged by its start.
    """

    layer: int = _PAPER_LAYER
    blocks: int = _PAPER_BLOCKS
    tail: float = 0.25
    strength: float = 2.0
    temperature: float = 0.4
    max_tokens: int = 2048

    def __post_init__(self) -> None:
        check_whole(blocks=self.blocks)
        check_positive(
            strength=self.strength, temperature=self.temperature, max_tokens=self.max_tokens
        )
        if not 0 < self.tail <= 1:
            raise ValueError(f"tail must be in (0, 1], got {self.tail}")

    @classmethod
    def for_depth(cls, layers: int) -> Self:
        """The paper's layers if they fit; else (ours) steer at a third, read the last quarter."""
        if layers > _PAPER_LAYER + _PAPER_BLOCKS:
            return cls()
        return cls(max(layers // 3 - 1, 0), math.ceil(layers / 4))

    def within(self, observer: LocalModel) -> Self:
        """Check the layers against the observer, and keep texts inside its window."""
        if not 0 <= self.layer < observer.layers - self.blocks:
            raise ValueError(
                f"steer below the blocks that are read: {observer.name} has {observer.layers}, "
                f"so block {self.layer} does not come before the last {self.blocks}"
            )
        window = observer.runner.anatomy.window
        # Room for an opening token, and for a cut word that splits differently.
        return replace(self, max_tokens=min(self.max_tokens, window - 4)) if window else self

    def read_blocks(self, observer: LocalModel) -> list[int]:
        return list(range(observer.layers - self.blocks, observer.layers))

    def tail_length(self, tokens: int) -> int:
        return math.ceil(self.tail * tokens)

    def represent(self, observer: LocalModel, texts: Sequence[str], vector: Floats32) -> Floats32:
        """Return r(x) under steering by `vector`, as (texts, width)."""
        from ...models.edits import Add

        check_texts(texts)
        texts = [cut(observer, text, self.max_tokens) for text in texts]
        tails = np.array([self.tail_length(len(item.ids)) for item in observer.encode(texts)])
        pooled = np.empty((len(texts), observer.width), np.float32)
        with observer.edited(Add(self.layer, vector, strength=self.strength)):
            for tail in set(tails.tolist()):
                rows = np.flatnonzero(tails == tail)
                pooled[rows] = observer.hidden_states(
                    [texts[row] for row in rows],
                    self.read_blocks(observer),
                    span=slice(-tail, None),
                ).mean(axis=1)
        return unit32(pooled)
