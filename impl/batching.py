"""Work cut into batches. The last batch may be short."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[part]) for part in slices(len(items), size)]


def epoch_batches(count: int, size: int, epochs: int, rng: np.random.Generator) -> list[list[int]]:
    """Return the rows of each step. Every epoch visits all rows, in an order of its own."""
    return [rows for _ in range(epochs) for rows in chunks(rng.permutation(count).tolist(), size)]
