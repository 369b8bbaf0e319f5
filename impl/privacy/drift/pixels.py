"""Arrays of 8-bit images: checks, tiles and tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...batching import slices
from ...errors import InputError
from .recipe import SMALLEST_TILE

Pixels = NDArray[np.uint8]
Masks = NDArray[np.integer[Any]]
UNLABELLED = 255
_PIXELS_PER_BATCH = 2**15


def checked_pixels(images: Any) -> Pixels:
    if not (
        isinstance(images, np.ndarray)
        and images.dtype == np.uint8
        and images.ndim == 4
        and images.shape[3] in (1, 3)
        and images.size
    ):
        raise InputError(
            "expected a non-empty uint8 array of (images, height, width, 1 or 3 channels); "
            "for images of mixed sizes, use protect_folder"
        )
    return images


def count_classes(images: Pixels, masks: Masks) -> int:
    """Check that `masks` label `images`."""
    shape = checked_pixels(images).shape[:3]
    if not isinstance(masks, np.ndarray) or masks.shape != shape or masks.dtype.kind not in "iu":
        raise InputError(f"expected masks as an integer array of shape {shape}")
    if masks.min() < 0 or masks.max() > UNLABELLED or (masks == UNLABELLED).all():
        raise InputError("masks must hold classes from 0 to 254, and 255 where unlabelled")
    return int(masks[masks != UNLABELLED].max()) + 1


def batches(images: Pixels) -> list[slice]:
    size = max(1, _PIXELS_PER_BATCH // (images.shape[1] * images.shape[2]))
    return slices(len(images), size)


def as_levels(images: Pixels, device: torch.device | str) -> Tensor:
    """Floats from 0 to 255, as (images, channels, height, width)."""
    return torch.from_numpy(images.astype(np.float32)).to(device).permute(0, 3, 1, 2)


def as_input(levels: Tensor) -> Tensor:
    """RGB from 0 to 1, in the layout that convolutions are quickest on."""
    return (levels / 255).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


def padded(images: Pixels, height: int, width: int) -> Pixels:
    below, beside = max(0, height - images.shape[1]), max(0, width - images.shape[2])
    return np.pad(images, ((0, 0), (0, below), (0, beside), (0, 0)), "symmetric")


def by_tiles(images: Pixels, side: int, change: Callable[[Pixels], Pixels]) -> Pixels:
    """Cut into equal tiles of at most `side`, `change` those, and put them together again."""
    count, height, width, channels = images.shape
    rows, columns = math.ceil(height / side), math.ceil(width / side)
    high = max(SMALLEST_TILE, math.ceil(height / rows))
    wide = max(SMALLEST_TILE, math.ceil(width / columns))
    whole = padded(images, rows * high, columns * wide)
    grid = whole.reshape(count, rows, high, columns, wide, channels).swapaxes(2, 3)
    grid[...] = change(grid.reshape(-1, high, wide, channels)).reshape(grid.shape)
    return grid.swapaxes(2, 3).reshape(whole.shape)[:, :height, :width]
