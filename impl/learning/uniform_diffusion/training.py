"""Losses, training and the held-out bound. Batches and noise depend on the seed alone."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ...checks import check_positive, check_whole
from ...errors import InputError
from ...progress import track
from ...seeding import seeded
from .checks import token_rows
from .kernels import DECAY, elbo_rate, survival
from .model import Diffusion

Loss = Literal["cross_entropy", "elbo"]
# The conversions are singular at t = 0.
_EARLIEST = 1e-3


@dataclass(frozen=True)
class Recipe:
    """Adam at a constant rate. The defaults suit a small network; the paper's rate is 3e-4."""

    steps: int = 500
    batch: int = 64
    lr: float = 5e-3
    loss: Loss = "cross_entropy"

    def __post_init__(self) -> None:
        check_whole(steps=self.steps, batch=self.batch)
        check_positive(lr=self.lr)
        if self.loss not in get_args(Loss):
            raise InputError(f"loss is one of {', '.join(get_args(Loss))}, not {self.loss!r}")


def _strata(count: int, generator: torch.Generator) -> Tensor:
    """One point in each of `count` equal intervals, shuffled: uniform, with less variance."""
    offsets = torch.rand(count, generator=generator, dtype=torch.float64)
    return (torch.randperm(count, generator=generator) + offsets) / count


def _losses(
    model: Diffusion, x_0: Tensor, strata: Tensor, loss: Loss, generator: torch.Generator
) -> Tensor:
    if loss == "cross_entropy":
        return _losses_at(model, x_0, strata, loss, generator)
    # Rare early corruptions cost 1/t each. Visiting early times more often, with weights that
    # keep the mean, tames that variance.
    terms = _losses_at(model, x_0, strata**2, loss, generator)
    return terms * 2 * strata[:, None].to(terms)


def _losses_at(
    model: Diffusion, x_0: Tensor, t: Tensor, loss: Loss, generator: torch.Generator
) -> Tensor:
    x_0, t = x_0.to(model.device), t.clamp(min=_EARLIEST).to(model.device)
    alpha, absorbers = survival(t), model.noise(x_0.shape, generator)
    chances = torch.rand(x_0.shape, generator=generator, dtype=torch.float64).to(model.device)
    x_t = torch.where(chances < alpha[:, None], x_0, absorbers)
    if loss == "elbo" and model.uniform:
        return elbo_rate(model.loo(x_t, t), x_0, x_t, alpha)

    logs = model.denoiser(x_t, t, absorbers).log_softmax(-1)
    surprise = -logs.gather(-1, x_0[..., None])[..., 0]
    if loss == "cross_entropy":
        return surprise
    if model.output == "absorbing":
        # Reconstructed: the bound of the process that keeps its absorbers.
        stays = logs.gather(-1, absorbers[..., None])[..., 0].exp()
        surprise = (x_t == absorbers) * (1 - stays + (x_0 != absorbers) * (surprise - 1))
    return surprise * DECAY / (1 - alpha[:, None])


def train(
    model: Diffusion, data: Any, recipe: Recipe | None = None, *, seed: int = 0
) -> list[float]:
    """Train the network in place on rows of token ids, and return each step's loss."""
    rows, recipe = token_rows(data, model.vocabulary), recipe or Recipe()
    weights = [weight for weight in model.network.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("the network has no trainable weights")
    optimiser = torch.optim.Adam(weights, recipe.lr, fused=True)
    generator, history = torch.Generator().manual_seed(seed), []
    optimiser.zero_grad()
    # Another seed for dropout, which must not repeat the noise's draws.
    with seeded(seed + 1, model.device), model.mode(training=True):
        for step in track(range(recipe.steps), "training a diffusion model"):
            x_0 = rows[torch.randint(len(rows), (recipe.batch,), generator=generator)]
            strata = _strata(len(x_0), generator)
            loss = _losses(model, x_0, strata, recipe.loss, generator).mean()
            if not loss.isfinite():
                raise InputError(f"the loss is not finite at step {step + 1}: lower lr")
            torch.autograd.backward(loss)
            optimiser.step()
            optimiser.zero_grad()
            history.append(loss.item())
    return history


def negative_elbo(
    model: Diffusion, data: Any, *, draws: int = 1, batch: int = 64, seed: int = 0
) -> Tensor:
    """Estimate each row's bound in nats per token. One seed and batch give all models one noise.

    The prior's term, which is at most 0.001 log K whatever the network, is left out.
    """
    check_whole(draws=draws, batch=batch)
    rows = token_rows(data, model.vocabulary).repeat(draws, 1)
    generator = torch.Generator().manual_seed(seed)
    parts = list(zip(rows.split(batch), _strata(len(rows), generator).split(batch), strict=True))
    with model.mode(training=False):
        bounds = [
            _losses(model, x_0, strata, "elbo", generator).mean(-1).cpu()
            for x_0, strata in track(parts, "estimating the bound")
        ]
    return torch.cat(bounds).view(draws, -1).mean(0)
