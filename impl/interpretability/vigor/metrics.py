"""A heat map against a mask. The measures are the paper's; the treatment of ties is ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...errors import InputError
from .masks import Pixels

Heat = NDArray[np.floating[Any]]


def upsampled(grid: Heat, shape: Sequence[int]) -> Heat:
    """Enlarge a token grid to (height, width), bilinearly and without aligning corners."""
    return _resized(grid, shape, Image.Resampling.BILINEAR)


def pooled(mask: Pixels, shape: Sequence[int]) -> Heat:
    """Return the share of each grid cell that the mask covers: the oracle's map."""
    return _resized(mask, shape, Image.Resampling.BOX)


def centred(shape: Sequence[int]) -> Heat:
    """A Gaussian on the image's centre, which ignores the image."""
    rows, columns = ((np.arange(side) + 0.5) / side - 0.5 for side in shape)
    return np.asarray(np.exp(-8 * (rows[:, None] ** 2 + columns**2)))


def average_precisions(heat: Heat, masks: Sequence[Pixels]) -> list[float]:
    """Return one map's average precision on each mask, sorting the map only once."""
    _check(heat, masks)
    ranked, results = np.sort(heat, axis=None), []
    for mask in masks:
        levels, counts = np.unique(heat[mask], return_counts=True)
        hits = counts[::-1].cumsum()[::-1]
        selected = ranked.size - ranked.searchsorted(levels)
        results.append(float(np.average(hits / selected, weights=counts)))
    return results


def average_precision(heat: Heat, mask: Pixels) -> float:
    """Pixel-wise. Tied pixels enter together, so a flat map scores the mask's area."""
    return average_precisions(heat, [mask])[0]


def pointing(heat: Heat, mask: Pixels) -> float:
    """1 if the maximum is inside the mask, else 0. Of tied maxima, the share that is inside."""
    _check(heat, [mask])
    return float(mask[heat == heat.max()].mean())


def iou(first: Pixels, second: Pixels) -> float:
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    if first.shape != second.shape:
        raise InputError(f"the masks' shapes differ: {first.shape} and {second.shape}")
    return float((first & second).sum() / max((first | second).sum(), 1))


def _resized(values: NDArray[Any], shape: Sequence[int], how: Image.Resampling) -> Heat:
    values = np.asarray(values)
    if values.ndim != 2 or not values.size:
        raise InputError(f"expected a two-dimensional array, got the shape {values.shape}")
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((shape[1], shape[0]), how))


def _check(heat: Heat, masks: Sequence[Pixels]) -> None:
    if not np.isfinite(heat).all():
        raise InputError("the map holds NaN or infinity")
    if not all(m.shape == heat.shape and m.dtype == bool and m.any() for m in masks):
        raise InputError(f"a mask must be boolean, not empty, and of the map's shape {heat.shape}")
