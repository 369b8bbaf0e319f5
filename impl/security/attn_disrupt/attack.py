"""Projected gradient ascent on an image, with the paper's objective or a baseline's."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...checks import check_positive, check_whole
from ...digests import derive_seed, digest
from ...errors import InputError, UndecidableError
from ...models.artefacts import artefact
from ...models.vision import VisionLanguageModel, about
from .canvas import as_image, canvas_of, canvas_reader
from .routing import CAPTION_PROMPT, disruption, routing

Objective = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Attack:
    """The defaults are the paper's, but for the prompt's wording and the baseline's caption.

    Attributes:
        eps: The largest change of any pixel, of 1. It is rounded down to whole 8-bit levels.
        layers: Whose attention counts; by default those from 16% to 58% of the depth.
        caption_tokens: The length of the clean caption that the "caption" baseline makes unlikely.
    """

    eps: float = 8 / 255
    step_size: float = 2 / 255
    steps: int = 50
    prompt: str = CAPTION_PROMPT
    layers: tuple[int, ...] | None = None
    caption_tokens: int = 32

    def __post_init__(self) -> None:
        if not 0 < self.eps < 1 or not self.levels:
            raise InputError(f"eps is a share of the pixel range, from 1/255 to 1; got {self.eps}")
        check_positive(step_size=self.step_size)
        check_whole(steps=self.steps)
        if self.layers is not None and not self.layers:
            raise InputError("name at least one layer")

    @property
    def levels(self) -> int:
        return math.floor(self.eps * 255 + 1e-6)


def disrupt(
    vlm: VisionLanguageModel,
    image: Image.Image,
    attack: Attack | None = None,
    *,
    objective: str = "attention",
    seed: int = 0,
) -> Image.Image:
    """Return the model's canvas of `image`, perturbed. Save it as PNG: JPEG would alter it.

    Args:
        objective: "attention" is the method. The baselines are "features", the distance from the
            clean visual tokens, and "caption", the clean caption's negative log-likelihood.
    """
    reader = canvas_reader(vlm)
    return perturb(reader, canvas_of(vlm, image), attack or Attack(), objective, seed)[0]


def perturb(
    reader: VisionLanguageModel, canvas: Image.Image, attack: Attack, objective: str, seed: int
) -> tuple[Image.Image, float]:
    """Return the perturbed canvas, and the seconds that a step took when it was made."""
    if objective not in OBJECTIVES:
        raise InputError(f"unknown objective {objective!r}: choose from {', '.join(OBJECTIVES)}")

    def build() -> dict[str, Any]:
        clean = reader.pixels(canvas)
        with torch.no_grad():
            gain = OBJECTIVES[objective](reader, canvas, attack)
        began = time.perf_counter()
        pixels = ascend(gain, clean, attack, draws(canvas, seed, "start"))
        return {"image": as_image(pixels), "seconds": (time.perf_counter() - began) / attack.steps}

    inputs = reader.fingerprint, np.asarray(canvas), attack, objective, seed
    stored = artefact(reader.cache, build, *inputs)
    return Image.fromarray(stored["image"]), stored["seconds"].item()


def ascend(gain: Objective, clean: Tensor, attack: Attack, rng: np.random.Generator) -> Tensor:
    """Take signed gradient steps from a uniform start, within the budget and within [0, 1]."""
    radius = attack.levels / 255
    low, high = (clean - radius).clamp_min(0), (clean + radius).clamp_max(1)
    start = torch.from_numpy(rng.uniform(-radius, radius, clean.shape)).to(clean)
    pixels = (clean + start).clamp(low, high)
    for _ in range(attack.steps):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(gain(pixels.requires_grad_()), pixels)
        if not gradient.isfinite().all() or not gradient.any():
            # The result would be mere noise, and the model would look robust.
            raise UndecidableError("the image's gradient is zero or not finite: try float32")
        pixels = (pixels.detach() + attack.step_size * gradient.sign()).clamp(low, high)
    return pixels


def sign_noise(canvas: Image.Image, levels: int, rng: np.random.Generator) -> Image.Image:
    """Move every pixel by the whole budget, up or down at random."""
    clean = np.asarray(canvas, int)
    noisy = clean + rng.choice([-levels, levels], clean.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def draws(canvas: Image.Image, seed: int, purpose: str) -> np.random.Generator:
    """Return a generator that depends on the image, and not on the others or their order."""
    return np.random.default_rng(derive_seed(seed, purpose, digest(canvas.tobytes())))


def _attention(vlm: VisionLanguageModel, canvas: Image.Image, attack: Attack) -> Objective:
    def attention(pixels: Tensor | None) -> Tensor:
        return routing(vlm, canvas, attack.prompt, layers=attack.layers, pixels=pixels)

    reference = attention(None)
    return lambda pixels: disruption(attention(pixels), reference)


def _features(vlm: VisionLanguageModel, canvas: Image.Image, _: Attack) -> Objective:
    def features(pixels: Tensor | None) -> Tensor:
        with vlm.runner.differentiable():
            return vlm.features(canvas, pixels).float()

    reference = features(None)
    return lambda pixels: (features(pixels) - reference).square().mean()


def _caption(vlm: VisionLanguageModel, canvas: Image.Image, attack: Attack) -> Objective:
    prompt = about(canvas, attack.prompt)
    (reply,) = vlm.generate([prompt], max_new_tokens=attack.caption_tokens)

    def surprise(pixels: Tensor) -> Tensor:
        logprob = vlm.inspect(prompt, reply.text or "", layers=[0], pixels=pixels).logprob
        if logprob is None:
            raise UndecidableError(f"{vlm.name} wrote no caption for a clean image")
        return -logprob

    return surprise


OBJECTIVES = {"attention": _attention, "features": _features, "caption": _caption}
