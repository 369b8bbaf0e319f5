"""What every method shares: the two gradients, the optimiser's step and the loop over batches."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...checks import check_whole
from ...errors import InputError
from ...progress import track
from .geometry import cosine
from .objective import Loss, Objective
from .weights import Weights

Probe = Callable[[Tensor, float], Tensor]
"""Gives the retain gradient at a distance along a direction."""


@dataclass(frozen=True)
class Step:
    """The losses before a step, and the cosine of their gradients (None if one is zero)."""

    forget_loss: float
    retain_loss: float
    coupling: float | None


class Unlearner(ABC):
    """Updates, in place, the trainable parameters that `optimizer` holds.

    The model stays in the mode that you set.

    Args:
        loss_fn: Takes (outputs, targets), for batches of (inputs, targets). By default
            cross-entropy. A batch that is a mapping is the model's keywords, and its `.loss` is
            used, as with transformers' models.
        batch_loss: Takes a batch of any kind and returns its loss, in place of `loss_fn`.
        all_passes_update_statistics: As in the authors' code, let forgotten data and surrogate
            weights into BatchNorm's running statistics. By default only the retain pass counts.
        seed: For dropout and rounding. The global random state is left alone.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Loss | None = None,
        *,
        batch_loss: Loss | None = None,
        all_passes_update_statistics: bool = False,
        seed: int = 0,
    ) -> None:
        if isinstance(optimizer, torch.optim.LBFGS):
            raise InputError("L-BFGS needs a true gradient to search along: use SGD, Adam or such")
        self.optimizer = optimizer
        self._objective = Objective(model, loss_fn, batch_loss)
        self._all_passes = all_passes_update_statistics
        self._random = random.Random(seed)

    def step(self, forget_batch: Any, retain_batch: Any) -> Step:
        """Take one step. If a batch is refused, the model is left as it was."""
        groups, objective = self.optimizer.param_groups, self._objective
        forget_seed, retain_seed, rounding_seed = (self._random.getrandbits(62) for _ in range(3))
        weights = Weights((p for group in groups for p in group["params"]), rounding_seed)

        def probe(direction: Tensor, distance: float) -> Tensor:
            with weights.moved(direction, distance), objective.statistics(update=self._all_passes):
                return objective.gradient(weights, retain_batch, retain_seed)[1]

        with objective.statistics(update=True):
            with objective.statistics(update=self._all_passes):
                forget_loss, forget = objective.gradient(weights, forget_batch, forget_seed)
            retain_loss, retain = objective.gradient(weights, retain_batch, retain_seed)
            gradient, push = self._update(forget, retain, probe)
        if push is not None:
            rates = [float(g["lr"]) for g in groups for p in g["params"] if p.requires_grad]
            weights.move(push, rates)
        # A parameter that was frozen after training may still hold its last gradient.
        self._clear_gradients()
        weights.set_gradient(gradient)
        self.optimizer.step()
        self._clear_gradients()
        return Step(forget_loss, retain_loss, cosine(forget, retain))

    def run(
        self,
        forget: Iterable[Any],
        retain: Iterable[Any],
        *,
        epochs: int = 5,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    ) -> list[Step]:
        """Step through two loaders or lists of batches, and `scheduler` after every step.

        An epoch covers the longer one, and starts the shorter again as needed.
        """
        if not isinstance(forget, Sized) or not isinstance(retain, Sized):
            raise InputError("forget and retain must be loaders or lists of batches, with a length")
        check_whole(epochs=epochs)
        if not len(forget) or not len(retain):
            raise InputError("unlearning needs a forget batch and a retain batch")
        steps, pairs = [], zip(_endless(forget), _endless(retain), strict=True)
        for _ in track(range(epochs * max(len(forget), len(retain))), "unlearning"):
            steps.append(self.step(*next(pairs)))
            if scheduler is not None:
                scheduler.step()
        return steps

    @abstractmethod
    def _update(self, forget: Tensor, retain: Tensor, probe: Probe) -> tuple[Tensor, Tensor | None]:
        """Return the optimiser's gradient, and any direct move per unit of learning rate."""

    def _clear_gradients(self) -> None:
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


def _endless(batches: Iterable[Any]) -> Iterator[Any]:
    """Unlike `itertools.cycle`, this lets a loader reshuffle, and holds no batch."""
    while True:
        empty = True
        for batch in batches:
            empty = False
            yield batch
        if empty:
            raise InputError("a loader gave no batch: it must be possible to read it again")
