"""Answers about a perturbed image, with the clean image's text-to-image attention put back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...models.artefacts import artefact
from ...models.vision import VisionLanguageModel
from .questions import Floats32, ask


def restored_log_odds(
    vlm: VisionLanguageModel,
    clean: Image.Image,
    perturbed: Image.Image,
    questions: Sequence[str],
    *,
    shuffle: int | None = None,
) -> Floats32:
    """Return log-odds of yes, with clean attention over the perturbed image's values.

    Reconstructed: the block is replaced in every layer and head, for all text after the image.
    No hidden state is copied, since that would recover the answer trivially.

    Args:
        shuffle: A seed for the placebo, which permutes the clean attention over visual tokens.
    """
    if clean.size != perturbed.size:
        raise ValueError(f"the images differ in size: {clean.size} and {perturbed.size}")

    def build() -> dict[str, Any]:
        blocks: dict[int, Tensor] = {}

        def record(layer: int, weights: Tensor, visual: Tensor) -> Tensor:
            block = weights[..., visual]
            if shuffle is not None:
                block = block[..., np.random.default_rng(shuffle).permutation(block.shape[-1])]
            blocks[layer] = block
            return weights

        ask(vlm, clean, questions, record)
        return {"odds": ask(vlm, perturbed, questions, lambda i, w, v: overwrite(w, v, blocks[i]))}

    images = [np.asarray(image.convert("RGB")) for image in (clean, perturbed)]
    return artefact(vlm.cache, build, vlm.fingerprint, images, questions, shuffle)["odds"]


def overwrite(weights: Tensor, visual: Tensor, block: Tensor) -> Tensor:
    """Put `block` at the visual keys, and rescale each row's other entries to a total of one."""
    rest = weights.masked_fill(visual, 0)
    rest = rest / rest.sum(-1, keepdim=True).clamp_min(torch.finfo(rest.dtype).tiny)
    rest = rest * (1 - block.sum(-1, keepdim=True)).clamp_min(0)
    rest[..., visual] = block
    return rest
