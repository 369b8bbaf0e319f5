"""Masks, held as COCO's compressed runs so that tens of thousands fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as rle

from ...errors import InputError

Pixels = NDArray[np.bool_]
_MOST_PIXELS = 2**26


@dataclass(frozen=True)
class Mask:
    """Build one with `of` or `from_coco`, which check what pycocotools takes on trust."""

    height: int
    width: int
    counts: str

    @classmethod
    def of(cls, pixels: ArrayLike) -> "Mask":
        array = np.asarray(pixels)
        if array.ndim != 2 or not array.size or (array != array.astype(bool)).any():
            raise InputError("a mask is a (height, width) array of booleans, or of 0 and 1")
        return cls._encoded(rle.encode(np.asfortranarray(array, np.uint8)))

    @classmethod
    def from_coco(cls, segmentation: Any, height: int, width: int) -> "Mask":
        """Read a list of polygons, or run lengths that are plain or compressed."""
        if min(height, width) < 1 or height * width > _MOST_PIXELS:
            raise InputError(f"an image must have between 1 and {_MOST_PIXELS:,} pixels")
        if isinstance(segmentation, dict):
            return cls._from_runs(segmentation, height, width)
        polygons = [np.asarray(polygon, float) for polygon in segmentation]
        if not polygons or any(p.ndim != 1 or p.size < 6 or p.size % 2 for p in polygons):
            raise InputError("polygons are lists [x1, y1, x2, y2, x3, y3, ...] inside a list")
        if not all((np.abs(p) <= 2 * max(height, width)).all() for p in polygons):
            raise InputError("a polygon has a point that is no number, or far outside its image")
        parts = rle.frPyObjects([p.tolist() for p in polygons], height, width)
        return cls._encoded(rle.merge(parts))

    @classmethod
    def union(cls, masks: Sequence["Mask"]) -> "Mask":
        if len({(mask.height, mask.width) for mask in masks}) != 1:
            raise InputError("a union needs one or more masks of one size")
        return cls._encoded(rle.merge([mask.as_coco() for mask in masks]))

    @property
    def area(self) -> float:
        """The share of the image that it covers."""
        return int(rle.area(self.as_coco())) / (self.height * self.width)

    def pixels(self) -> Pixels:
        runs = _run_lengths(self.counts)
        columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.width, self.height)
        return np.ascontiguousarray(columns.T)

    def as_coco(self) -> Any:
        return {"size": [self.height, self.width], "counts": self.counts}

    @classmethod
    def _from_runs(cls, runs: dict[str, Any], height: int, width: int) -> "Mask":
        if list(map(float, runs["size"])) != [height, width]:
            raise InputError(
                f"the mask's size is {runs['size']}, but its image's height and width are "
                f"{[height, width]}"
            )
        counts = runs["counts"]
        lengths = _run_lengths(counts) if isinstance(counts, str) else np.asarray(counts, float)
        if (lengths < 0).any() or (lengths % 1).any() or lengths.sum() != height * width:
            raise InputError(f"the run lengths do not add up to the {height * width} pixels")
        plain: Any = {"size": [height, width], "counts": lengths.astype(int).tolist()}
        return cls._encoded(rle.frPyObjects(plain, height, width))

    @classmethod
    def _encoded(cls, runs: Any) -> "Mask":
        height, width = map(int, runs["size"])
        return cls(height, width, runs["counts"].decode())


def _run_lengths(text: str) -> NDArray[np.int64]:
    """pycocotools cannot list a string's runs, and so cannot tell that one was cut short.

    A character holds five bits and a flag for "more". From the fourth on, each run is stored as
    its signed difference from the run two before.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise InputError("the compressed run lengths are damaged")
    ends = np.flatnonzero(codes & 32 == 0)
    sizes = np.diff(ends, prepend=-1)
    starts = ends - sizes + 1
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, sizes))
    runs: NDArray[np.int64] = np.add.reduceat((codes & 31) << shifts, starts)
    runs -= (codes[ends] >> 4) << 5 * sizes
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
