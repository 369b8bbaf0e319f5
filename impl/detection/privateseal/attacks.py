"""What can happen to a published image. Each takes and gives 8-bit pixels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...pictures import through_jpeg
from .diffusion import LatentDiffusion
from .embedding import gaussian_like
from .pixels import Pixels


def denoise(
    model: LatentDiffusion,
    latents: Tensor,
    noise: Tensor,
    start: int,
    steps: int,
    region: Tensor | None = None,
) -> Tensor:
    """Noise to step `start` and return by deterministic DDIM, changing only `region` if given."""
    if not 0 < steps <= start < len(model.signal):
        raise ValueError(f"need 0 < steps <= start < {len(model.signal)}, got {steps} and {start}")
    levels = torch.linspace(start, 0, steps + 1).round().long().to(model.device)
    rows = levels[:, None].expand(-1, len(latents))
    noisy = model.noised(latents, noise, rows[0])
    for t, following in pairwise(rows):
        predicted, (of_signal, of_noise) = model.noise_in(noisy, t), model.mix(t)
        noisy = model.noised((noisy - of_noise * predicted) / of_signal, predicted, following)
        if region is not None:
            noisy = torch.where(region, noisy, model.noised(latents, noise, following))
    return noisy if region is None else torch.where(region, noisy, latents)


def regenerate(
    model: LatentDiffusion,
    pixels: Pixels,
    seeds: Sequence[int],
    *,
    start: int = 300,
    steps: int = 10,
    repaint: bool = False,
) -> Pixels:
    """Image-to-image diffusion, with a seed per image. `repaint` keeps all but a random quarter."""
    parts, size = [], model.at_once(pixels)
    for first in range(0, len(pixels), size):
        generators = [torch.Generator().manual_seed(s) for s in seeds[first : first + size]]
        latents = model.latents(pixels[first : first + size])
        noise = gaussian_like(latents, generators)
        region = _quarters(latents, generators) if repaint else None
        parts.append(model.pixels(denoise(model, latents, noise, start, steps, region)))
    return np.concatenate(parts)


def edit(model: LatentDiffusion, pixels: Pixels, seeds: Sequence[int]) -> Pixels:
    """Repaint a quarter from heavy noise: a local edit, with no text to guide it."""
    return regenerate(model, pixels, seeds, start=800, repaint=True)


def jpeg(pixels: Pixels, quality: int = 50) -> Pixels:
    return np.stack([np.asarray(through_jpeg(Image.fromarray(one), quality)) for one in pixels])


def shift(pixels: Pixels, by: int) -> Pixels:
    """Crop the top and the left, and fill the far edges."""
    return np.pad(pixels[:, by:, by:], [(0, 0), (0, by), (0, by), (0, 0)], mode="edge")


def _quarters(latents: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
    height, width = (side // 2 for side in latents.shape[2:])
    region = torch.zeros_like(latents, dtype=torch.bool)
    for row, generator in zip(region, generators, strict=True):
        top, left = (int(torch.randint(n + 1, (), generator=generator)) for n in (height, width))
        row[:, top : top + height, left : left + width] = True
    return region
