"""Error-minimising noise (Huang et al., 2021): a learner and the pixels take turns to descend."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...progress import track
from ...seeding import seeded
from .networks import fcn, placed, train_step
from .pixels import Pixels, as_input, as_levels, batches
from .recipe import Recipe

Loss = Callable[[Tensor], Tensor]
_BATCH = 16


def project(moved: Tensor, clean: Tensor, radius: int) -> Tensor:
    return moved.clamp(clean - radius, clean + radius)


def descend(
    start: Pixels, clean: Pixels, loss: Loss, steps: int, radius: int, device: torch.device
) -> Pixels:
    """Signed steps in whole levels, so that what is optimised is exactly what is saved."""
    current, origin = as_levels(start, device), as_levels(clean, device)
    for _ in range(steps):
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(loss(as_input(current.requires_grad_())), current)
        if not slope.isfinite().all():
            raise InputError("the extractor's gradients are not finite")
        moved = current.detach() - max(1, radius // 4) * slope.sign()
        current = project(moved, origin, radius).clamp(0, 255)
    return current.permute(0, 2, 3, 1).to(torch.uint8).cpu().numpy()


def alternate(
    clean: Pixels,
    labels: Tensor,
    classes: int,
    loss_of: Callable[[nn.Module, slice], Loss],
    recipe: Recipe,
    radius: int,
    seed: int,
) -> tuple[Pixels, list[nn.Module]]:
    """Return the changed images, and the learner as it stood in each round."""
    current, learners, device = clean.copy(), [], labels.device
    rng = np.random.default_rng(seed)
    with seeded(seed), torch.enable_grad():
        learner = placed(fcn(classes), device)
        for module in learner.modules():
            if isinstance(module, nn.BatchNorm2d):
                # A round is too short for the default to forget its initial statistics.
                module.momentum = 0.3
        optimiser = torch.optim.Adam(learner.parameters(), 1e-2)
        for _ in track(range(recipe.rounds), "fitting the noise"):
            for chosen in rng.integers(len(clean), size=(recipe.learner_steps, _BATCH)):
                rows = np.unique(chosen)
                images = as_input(as_levels(current[rows], device))
                train_step(learner, optimiser, images, labels[rows])
            learners.append(deepcopy(learner).eval().requires_grad_(False))
            for part in batches(clean):
                loss = loss_of(learners[-1], part)
                current[part] = descend(
                    current[part], clean[part], loss, recipe.steps, radius, device
                )
    return current, learners
