"""Attention over the passes of a prefix tree."""

from collections.abc import Callable

import torch
from torch import Tensor

from .attention import additive_mask, attend
from .layout import Branches

KeySink = Callable[[int, Tensor, Tensor], None]


class TreeAttention:
    """Keeps each layer's keys and values along the current path, from pass to pass."""

    def __init__(self) -> None:
        self.paths: dict[int, tuple[Tensor, Tensor]] = {}
        self.sink: KeySink | None = None

    def start(self, branches: Branches) -> "TreeAttention":
        self._branches = branches
        self._blocks: list[tuple[slice, slice | Tensor, Tensor]] = []
        return self

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        if self.sink:
            self.sink(layer, key, value)
        if not self._blocks:
            self._prepare(query, key)
        if self._branches.positions[0] > 0:
            earlier_keys, earlier_values = self.paths[layer]
            key, value = torch.cat([earlier_keys, key], 2), torch.cat([earlier_values, value], 2)
        self.paths[layer] = (
            key.index_select(2, self._carried),
            value.index_select(2, self._carried),
        )
        parts = [
            attend(query[:, :, queries], _take(key, keys), _take(value, keys), mask, scale)
            for queries, keys, mask in self._blocks
        ]
        return torch.cat(parts, 1)

    def _prepare(self, query: Tensor, key: Tensor) -> None:
        self._carried = torch.from_numpy(self._branches.carried).to(key.device)
        for block in self._branches.blocks:
            low, high = int(block.keys[0]), int(block.keys[-1]) + 1
            # An unbroken run of keys needs no copy.
            unbroken = high - low == len(block.keys)
            keys = slice(low, high) if unbroken else torch.from_numpy(block.keys).to(key.device)
            mask = additive_mask(torch.from_numpy(block.visible)[None], query, key)
            self._blocks.append((block.queries, keys, mask))


def _take(states: Tensor, keys: slice | Tensor) -> Tensor:
    return states[:, :, keys] if isinstance(keys, slice) else states.index_select(2, keys)
