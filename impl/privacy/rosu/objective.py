"""A model's loss and gradient on a batch, with dropout and running statistics under control."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...seeding import seeded
from .geometry import cosine
from .weights import Weights

Loss = Callable[..., Tensor]


class Objective:
    """See `Unlearner` for the arguments."""

    def __init__(self, model: nn.Module, loss_fn: Loss | None, batch_loss: Loss | None) -> None:
        if loss_fn is not None and batch_loss is not None:
            raise InputError("give loss_fn(outputs, targets) or batch_loss(batch), not both")
        self._model, self._batch_loss = model, batch_loss
        self._loss_fn = loss_fn or _cross_entropy
        self._norms = [m for m in model.modules() if getattr(m, "track_running_stats", False)]

    def gradient(self, weights: Weights, batch: Any, seed: int) -> tuple[float, Tensor]:
        """Return the loss and its gradient. One seed gives one set of dropout masks."""
        devices = {parameter.device for parameter in weights.parameters}
        with seeded(seed, *devices), torch.enable_grad():
            loss = self._loss(batch, weights.parameters[0].device)
            if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
                raise InputError("the loss must be one number that depends on the parameters")
            gradient = weights.gradient(loss)
        value = loss.item()
        if not math.isfinite(value + float(gradient @ gradient)):
            raise InputError(
                "the loss or its gradient is not finite: look for an empty batch or NaN in the "
                "data, or lower the learning rate"
            )
        return value, gradient

    @contextmanager
    def statistics(self, *, update: bool) -> Iterator[None]:
        """Put the running statistics back afterwards, unless the block may `update` and ends."""
        kept = [(buffer, buffer.clone()) for norm in self._norms for buffer in norm.buffers()]
        try:
            yield
            kept = [] if update else kept
        finally:
            for buffer, copy in kept:
                buffer.copy_(copy)

    def _loss(self, batch: Any, device: torch.device) -> Any:
        if self._batch_loss is not None:
            return self._batch_loss(batch)
        if isinstance(batch, Mapping):
            output = self._model(**{name: placed(value, device) for name, value in batch.items()})
            return getattr(output, "loss", None)
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise InputError("a batch is (inputs, targets) or a mapping; else pass batch_loss")
        output = self._model(placed(batch[0], device))
        return self._loss_fn(getattr(output, "logits", output), placed(batch[1], device))


def coupling(
    model: nn.Module,
    forget: Any,
    retain: Any,
    loss_fn: Loss | None = None,
    *,
    batch_loss: Loss | None = None,
) -> float | None:
    """Return the cosine of two batches' gradients, or None if one is zero. Changes nothing."""
    objective, weights = Objective(model, loss_fn, batch_loss), Weights(model.parameters())
    with objective.statistics(update=False):
        return cosine(
            objective.gradient(weights, forget, 0)[1], objective.gradient(weights, retain, 1)[1]
        )


def placed(value: Any, device: torch.device) -> Any:
    """Arrays and tensors become tensors on `device`. Anything else stays as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.copy())
    return value.to(device) if isinstance(value, Tensor) else value


def class_numbers(labels: Any) -> Tensor:
    with suppress(TypeError, ValueError, RuntimeError):
        numbers = torch.as_tensor(labels)
        if (numbers == numbers.long()).all():
            return numbers.long()
    raise InputError("labels must be whole numbers, which count the classes from 0")


def _cross_entropy(logits: Tensor, targets: Any) -> Tensor:
    soft = isinstance(targets, Tensor) and targets.shape == logits.shape
    wanted = targets if soft else class_numbers(targets).to(logits.device)
    return nn.functional.cross_entropy(logits, wanted)
