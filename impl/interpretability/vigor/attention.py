"""Where a model attends while it reads each concept of a caption, and what it says when asked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...errors import InputError, UnavailableError
from ...models.marks import compose
from ...models.vision import VisionLanguageModel, about
from .metrics import Heat
from .scenes import mentions

LEAST_ON_LABELS = 0.2
"""A reply that is less likely than this to start with one of its labels is no answer."""


@dataclass(frozen=True)
class EvidenceMaps:
    """Maps on the token grid, by concept. A concept that the caption lacks has none.

    Attributes:
        with_sinks: The same maps before the attention sinks were zeroed.
        caption: The mean map of all the caption's tokens.
    """

    concepts: dict[str, Heat]
    with_sinks: dict[str, Heat]
    caption: Heat


def evidence_maps(
    vlm: VisionLanguageModel,
    image: Image.Image,
    caption: str,
    concepts: Sequence[str],
    *,
    sinks: int = 3,
) -> EvidenceMaps:
    """The paper's extraction, in one teacher-forced pass.

    A concept's map is the attention of its own tokens to the image's, averaged over tokens,
    layers and heads, and then over mentions. The `sinks` cells that the whole caption attends to
    most are zeroed.
    """
    if isinstance(concepts, str) or not caption.strip():
        raise InputError("give a caption that is not empty, and a list of concepts")
    reply = compose(caption)
    places = {name: mentions(caption, name) for name in concepts}
    reply.spans = {str(span): span for spans in places.values() for span in spans}
    reply.spans["caption"] = (0, len(caption))
    shown = _squared(image)
    prompt = [*about(shown, "Describe the image."), {"role": "assistant", "content": reply}]
    (encoded,) = vlm.encode([prompt])
    cells = encoded.positions("image")
    side = math.isqrt(len(cells))
    if side**2 != len(cells) or (encoded.ids[cells] >= 0).any() or _is_tiled(vlm):
        raise UnavailableError(
            f"{vlm.name} does not read an image as one square grid: load it without tiles"
        )
    if not 0 <= sinks < len(cells):
        raise InputError(f"sinks must be from 0 to {len(cells) - 1}, got {sinks}")

    layers = []

    def keep(_layer: int, weights: torch.Tensor) -> torch.Tensor:
        # Reduced as it passes: every head's full matrix would take gigabytes in a large model.
        layers.append(weights[:, :, cells.start : cells.stop].mean(0))
        return weights

    with torch.no_grad():
        vlm.inspect(prompt, layers=[-1], change=keep)
    attention = torch.stack(layers).mean(0).cpu().numpy()

    def read(span: object) -> Any:
        return attention[encoded.positions(str(span))].mean(0).reshape(side, side)

    whole = read("caption")
    kept = np.ones_like(whole)
    kept.flat[np.argsort(-whole, axis=None, kind="stable")[:sinks]] = 0
    raw = {name: np.mean(list(map(read, spans)), 0) for name, spans in places.items() if spans}
    return EvidenceMaps({name: heat * kept for name, heat in raw.items()}, raw, whole * kept)


def presence(vlm: VisionLanguageModel, image: Image.Image, phrases: Sequence[str]) -> Heat:
    """Reconstructed: P(yes | yes or no) that the image shows each phrase; NaN for neither."""
    shown = _squared(image)
    prompts = [about(shown, f"Yes or no: does the image show {phrase}?") for phrase in phrases]
    answers = vlm.label_probabilities(prompts, ["Yes", "No"]) if prompts else []
    return np.array(
        [
            (a.labels["Yes"] or 0) / a.covered if a.covered >= LEAST_ON_LABELS else np.nan
            for a in answers
        ]
    )


def _squared(image: Image.Image) -> Image.Image:
    """A processor that crops or pads to a square would put the grid out of line with the mask."""
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        raise InputError("give a Pillow image with 8 bits a channel")
    return image.convert("RGB").resize((max(image.size),) * 2, Image.Resampling.LANCZOS)


def _is_tiled(vlm: VisionLanguageModel) -> bool:
    settings = vlm.processor.image_processor
    options = ("do_image_splitting", "image_grid_pinpoints", "crop_to_patches")
    return any(getattr(settings, option, None) for option in options)
