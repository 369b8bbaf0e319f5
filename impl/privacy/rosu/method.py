"""The ROSU step, as in the authors' released code."""

from typing import Any

import torch
from torch import Tensor, nn

from ...checks import check_not_negative, check_positive
from .geometry import SHORTEST, length, without
from .objective import Loss
from .unlearner import Probe, Unlearner


class ROSU(Unlearner):
    """Descends the retain loss at a nearby point that raises only the forget loss.

    Args:
        rho: The distance to that point.
        beta: Each step also moves beta times the learning rate towards it. At a small `rho` this
            does nearly all the forgetting. The defaults are the authors' for CIFAR-100 with SGD.
        transport: Whether to allow for the point's dependence on the weights.
        options: See `Unlearner`.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Loss | None = None,
        rho: float = 1e-3,
        beta: float = 1.676,
        *,
        transport: bool = True,
        **options: Any,
    ) -> None:
        check_positive(rho=rho)
        check_not_negative(beta=beta)
        super().__init__(model, optimizer, loss_fn, **options)
        self.rho, self.beta, self.transport = rho, beta, transport

    def _allowed(self, vector: Tensor, retain: Tensor) -> Tensor:
        return without(vector, retain)

    def _update(self, forget: Tensor, retain: Tensor, probe: Probe) -> tuple[Tensor, Tensor | None]:
        ascent = self._allowed(forget, retain)
        size = length(ascent)
        if size <= SHORTEST:
            return retain, None
        unit = ascent / size
        gradient = probe(unit, self.rho)
        if self.transport:
            across = self._allowed(gradient, retain).add(unit, alpha=-float(unit @ gradient))
            gradient = gradient.add(across, alpha=self.rho / size)
        return gradient, self.beta * unit if self.beta else None
