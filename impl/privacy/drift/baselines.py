"""Other changes within the same budget. Those that take masks are supervised."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from .descent import alternate
from .networks import pixel_loss
from .pixels import UNLABELLED, Masks, Pixels, checked_pixels, count_classes
from .recipe import Recipe, levels

_PATTERN_SIDE = 4


def random_noise(images: Pixels, eps: float = 8 / 255, *, seed: int = 0) -> Pixels:
    return _shifted(images, _signs(checked_pixels(images).shape, seed), eps)


def class_patterns(images: Pixels, masks: Masks, eps: float = 8 / 255, *, seed: int = 0) -> Pixels:
    """Tile each class with a pattern of its own: a shortcut that a victim ought to take."""
    count_classes(images, masks)
    patterns = _signs((UNLABELLED + 1, _PATTERN_SIDE, _PATTERN_SIDE, images.shape[3]), seed)
    rows, columns = np.indices(masks.shape[1:]) % _PATTERN_SIDE
    return _shifted(images, patterns[masks, rows, columns], eps)


def error_minimising(
    images: Pixels,
    masks: Masks,
    eps: float = 8 / 255,
    *,
    recipe: Recipe | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Pixels:
    """Supervised unlearnable examples: DRIFT's learner and schedule, on the true masks."""
    classes = count_classes(images, masks)
    labels = torch.from_numpy(masks.astype(np.uint8)).to(device)
    protected, _ = alternate(
        images,
        labels,
        classes,
        lambda learner, part: partial(pixel_loss, learner, labels=labels[part]),
        recipe or Recipe(),
        levels(eps),
        seed,
    )
    return protected


def _signs(shape: tuple[int, ...], seed: int) -> NDArray[np.int16]:
    return 2 * np.random.default_rng(seed).integers(2, size=shape, dtype=np.int16) - 1


def _shifted(images: Pixels, signs: NDArray[np.int16], eps: float) -> Pixels:
    return (images + levels(eps) * signs).clip(0, 255).astype(np.uint8)
