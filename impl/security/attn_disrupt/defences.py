"""Defences that need no training. Each takes the place of `log_odds`; all are reconstructed."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from ...models.vision import VisionLanguageModel
from ...pictures import through_jpeg
from .questions import Floats32, log_odds

Defence = Callable[[VisionLanguageModel, Image.Image, Sequence[str]], Floats32]


def contrastive(
    vlm: VisionLanguageModel,
    image: Image.Image,
    questions: Sequence[str],
    *,
    alpha: float = 1.0,
    signal: float = 0.75,
) -> Floats32:
    """Visual contrastive decoding: (1 + alpha) of the logits, less alpha of a noised image's.

    `signal` is the share of variance that the diffusion noise leaves. There is no plausibility
    cut, which would make log-odds infinite. The noise is one fixed draw, so that arms pair up.
    """
    clean = np.asarray(image.convert("RGB")) / 127.5 - 1
    noise = np.random.default_rng(0).standard_normal(clean.shape)
    mixed = (signal**0.5 * clean + (1 - signal) ** 0.5 * noise).clip(-1, 1)
    noised = Image.fromarray(((mixed + 1) * 127.5).round().astype(np.uint8))
    return (1 + alpha) * log_odds(vlm, image, questions) - alpha * log_odds(vlm, noised, questions)


def jpeg(
    vlm: VisionLanguageModel, image: Image.Image, questions: Sequence[str], *, quality: int = 75
) -> Floats32:
    """Compress the image first. This is outside the paper's four families."""
    return log_odds(vlm, through_jpeg(image.convert("RGB"), quality), questions)


DEFENCES: dict[str, Defence] = {
    "contrastive": contrastive,
    "amplified": partial(log_odds, boost=2.0),
    "jpeg": jpeg,
}
