"""The search for a latent offset d that carries the message and that the denoiser ignores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ...checks import check_not_negative, check_positive, check_whole
from ...progress import track
from .diffusion import LatentDiffusion

Perceptual = Callable[[Tensor, Tensor], Tensor]
"""A differentiable distance between two batches of images in [-1, 1], with one value an image."""

_STEPS_SAMPLED = (100, 600)
_STRETCH = 2
_PAPER_STRENGTH, _PAPER_SIZE = 20, 4 * 64 * 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of the search. The step count, rate and weights are the paper's.

    Attributes:
        strength: B, the norm of d. By default the paper's distortion per latent entry, which is
            20 for Stable Diffusion at 512 pixels.
        keep_below: Keep the most stable step among those whose weighted stability and perceptual
            terms sum to less than this, and else the last. The authors' code has 2, for LPIPS.
            Our addition: the step must carry every bit.
    """

    steps: int = 500
    lr: float = 0.1
    strength: float | None = None
    stability: float = 10.0
    perceptual: float = 100.0
    keep_below: float | None = None

    def __post_init__(self) -> None:
        check_whole(steps=self.steps)
        check_positive(lr=self.lr)
        if self.strength is not None:
            check_positive(strength=self.strength)
        check_not_negative(stability=self.stability, perceptual=self.perceptual)

    def norm(self, size: int) -> float:
        """B, for a latent of `size` entries."""
        return self.strength or _PAPER_STRENGTH * math.sqrt(size / _PAPER_SIZE)


def squared_error(first: Tensor, second: Tensor) -> Tensor:
    """Each row's mean squared difference. As a perceptual term, it stands in for LPIPS."""
    return (first - second).square().flatten(1).mean(1)


def gaussian_like(batch: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
    """Each row has a generator of its own, so that no image's draws depend on its batch."""
    return torch.stack([torch.randn(batch.shape[1:], generator=g) for g in generators]).to(batch)


def sensitivity(
    model: LatentDiffusion, latents: Tensor, offsets: Tensor, generators: Sequence[torch.Generator]
) -> Tensor:
    """One draw of mean (N(z_t + 2d, t) - N(z_t, t))^2 for each image."""
    t = torch.cat([torch.randint(*_STEPS_SAMPLED, (1,), generator=g) for g in generators])
    t = t.to(model.device)
    with torch.no_grad():
        noisy = model.noised(latents, gaussian_like(latents, generators), t)
        unmoved = model.noise_in(noisy, t)
    return squared_error(model.noise_in(noisy + _STRETCH * offsets, t), unmoved)


def project(projections: Tensor, latents: Tensor) -> Tensor:
    """P z for each image."""
    return torch.einsum("imd,id->im", projections, latents.flatten(1))


@torch.enable_grad()
def find_offsets(
    model: LatentDiffusion,
    latents: Tensor,
    projections: Tensor,
    messages: Tensor,
    generators: Sequence[torch.Generator],
    recipe: Recipe,
    perceptual: Perceptual = squared_error,
) -> Tensor:
    """Minimise, over d = B w / |w|, the sum of the paper's four terms.

    message      mean (P (z + d) - b B / sqrt(m))^2
    stability    `sensitivity`, weighted
    round trip   1 - cos(e, d) + max(0, B - |e|) / 2, where e = E(G(z + d)) - E(G(z))
    perceptual   distance(G(z), G(z + d)), weighted
    """
    norm = recipe.norm(latents[0].numel())
    targets = messages * norm / math.sqrt(messages.shape[1])
    with torch.no_grad():
        plain = model.decode(latents)
        plain_again = model.encode(plain)
    free = gaussian_like(latents, generators).requires_grad_()
    optimiser = torch.optim.Adam([free], recipe.lr)
    kept, least = torch.zeros_like(latents), latents.new_full([len(latents)], math.inf)

    def on_sphere() -> Tensor:
        offsets: Tensor = norm * free / torch.linalg.vector_norm(free, dim=(1, 2, 3), keepdim=True)
        return offsets

    for _ in track(range(recipe.steps), "embedding"):
        offsets = on_sphere()
        marked, readings = model.decode(latents + offsets), project(projections, latents + offsets)
        survived = (model.encode(marked) - plain_again).flatten(1)
        round_trip = 1 - cosine_similarity(survived, offsets.flatten(1))
        round_trip = round_trip + (norm - survived.norm(dim=1)).relu() / 2
        visible = recipe.perceptual * perceptual(plain, marked).reshape(len(latents))
        unstable = torch.zeros_like(visible)
        if recipe.stability:
            unstable = recipe.stability * sensitivity(model, latents, offsets, generators)
        if recipe.keep_below is not None:
            better = (unstable + visible < recipe.keep_below) & (unstable <= least)
            better &= (readings * messages > 0).all(1)
            kept[better], least[better] = offsets.detach()[better], unstable.detach()[better]
        loss = squared_error(readings, targets) + unstable + round_trip + visible
        (free.grad,) = torch.autograd.grad(loss.sum(), free)
        optimiser.step()
    return torch.where(least.isfinite()[:, None, None, None], kept, on_sphere().detach())
