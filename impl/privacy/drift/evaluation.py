"""Trains a victim on protected images with their true masks, and tests it on clean ones."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from ...checks import check_positive, check_whole
from ...errors import InputError, UndecidableError
from ...pictures import through_jpeg
from ...seeding import seeded
from .networks import Builder, fcn, logits_of, placed, train_step
from .pixels import UNLABELLED, Masks, Pixels, as_input, as_levels, batches, count_classes

COUNTERMEASURES = ("jpeg", "greyscale", "augmentation")


@dataclass(frozen=True)
class Outcome:
    """Mean IoU, from 0 to 1. A low `train_miou` means a failed training, not protection."""

    test_miou: float
    train_miou: float


def evaluate_protection(
    protected: Pixels,
    masks: Masks,
    clean_test: tuple[Pixels, Masks],
    victim: Builder = fcn,
    *,
    steps: int = 250,
    batch: int = 16,
    lr: float = 1e-2,
    countermeasure: str | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Outcome:
    """Train `victim(classes)`. One seed gives the same weights and batches, whatever the images.

    The countermeasures are JPEG at quality 75, greyscale (at test time too), and augmentation
    by flips, shifts and contrast.
    """
    test, truth = clean_test
    classes = max(count_classes(protected, masks), count_classes(test, truth))
    check_whole(steps=steps, batch=batch)
    check_positive(lr=lr)
    if countermeasure not in (None, *COUNTERMEASURES):
        raise InputError(f"choose a countermeasure from {', '.join(COUNTERMEASURES)}")
    if countermeasure == "jpeg":
        protected = np.stack([_compressed(image) for image in protected])
    if countermeasure == "greyscale":
        protected, test = (v.mean(3, keepdims=True).astype(np.uint8) for v in (protected, test))
    rng = np.random.default_rng(seed)
    with seeded(seed), torch.enable_grad():
        network = placed(victim(classes), device).train()
        optimiser = torch.optim.Adam(network.parameters(), lr, fused=True)
        for step, rows in enumerate(rng.integers(len(masks), size=(steps, batch))):
            # Settling at the end keeps the score from depending on the last few batches.
            optimiser.param_groups[0]["lr"] = lr * min(1, 4 * (1 - step / steps))
            images, labels = protected[rows], masks[rows]
            if countermeasure == "augmentation":
                images, labels = _augmented(images, labels, rng)
            targets = torch.from_numpy(labels.astype(np.uint8)).to(device)
            train_step(network, optimiser, as_input(as_levels(images, device)), targets)
    return Outcome(
        mean_iou(_predicted(network, test, device), truth),
        mean_iou(_predicted(network, protected, device), masks),
    )


def mean_iou(predicted: Masks, truth: Masks) -> float:
    """Over all labelled pixels together, and the classes that `truth` holds."""
    counts = _confusion(predicted, truth)
    hits, sizes = counts.diagonal(), counts.sum(0)
    return float(np.mean(hits[sizes > 0] / (sizes + counts.sum(1) - hits)[sizes > 0]))


def purity(regions: Masks, truth: Masks) -> float:
    """The share of labelled pixels that are of their region's commonest class."""
    counts = _confusion(regions, truth)
    return float(counts.max(1).sum() / counts.sum())


def _confusion(found: Masks, truth: Masks) -> NDArray[np.intp]:
    if found.shape != truth.shape or not (labelled := truth != UNLABELLED).any():
        raise InputError("expected two masks of one shape, with some labelled pixels")
    cells = found[labelled].astype(int) * 256 + truth[labelled]
    return np.bincount(cells, minlength=256**2).reshape(256, 256)


def _predicted(network: nn.Module, images: Pixels, device: torch.device | str) -> Pixels:
    predicted = np.empty(images.shape[:3], np.uint8)
    with torch.no_grad():
        for part in batches(images):
            logits = logits_of(network.eval(), as_input(as_levels(images[part], device)))
            if not logits.isfinite().all():
                raise UndecidableError("the victim's training diverged: lower lr")
            predicted[part] = logits.argmax(1).cpu().numpy()
    return predicted


def _compressed(image: Pixels) -> Pixels:
    picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
    return np.asarray(through_jpeg(picture, 75)).reshape(image.shape)


def _augmented(images: Pixels, labels: Masks, rng: np.random.Generator) -> tuple[Pixels, Masks]:
    top, left = rng.integers(np.array(labels.shape[1:]) // 8 + 1)
    direction = rng.choice([-1, 1])
    images, labels = images[:, top:, left:][:, :, ::direction], labels[:, top:, left:]
    contrast = rng.uniform(0.7, 1.3, (len(images), 1, 1, 1))
    jittered = (127.5 + (images - 127.5) * contrast).clip(0, 255).round()
    return jittered.astype(np.uint8), labels[:, :, ::direction]
