"""Spectral gradient descent (SpecGD), as a torch optimiser."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ...checks import check_not_negative, check_positive
from ...errors import InputError


def orthogonalise(gradient: Tensor, beta: float) -> Tensor:
    """Replace each singular value s by s / sqrt(s^2 + beta). Leading axes are a batch.

    That the paper smooths the polar factor is second-hand; this formula is reconstructed.
    """
    check_positive(beta=beta)
    if gradient.ndim < 2 or not gradient.is_floating_point():
        raise InputError("only real floating-point matrices can be orthogonalised")
    if not gradient.isfinite().all():
        raise InputError("a gradient is not finite")
    precise = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    left, values, right = torch.linalg.svd(precise, full_matrices=False)
    softness = values.new_tensor(max(math.sqrt(beta), torch.finfo(values.dtype).tiny))
    result: Tensor = (left * (values / values.hypot(softness)).unsqueeze(-2)) @ right
    return result.to(gradient.dtype)


class SpectralDescent(torch.optim.Optimizer):
    """Moves each matrix along its own orthogonalised gradient, so a step's norm is at most `lr`.

    Every setting can differ by parameter group. A step that meets a bad gradient changes nothing.

    Args:
        beta: Singular values well below sqrt(beta) get plain gradient descent. To settle
            at a minimum, keep `lr` under about sqrt(beta) / curvature, or decay it.
        l2: Adds `l2 * parameter` to the gradient before it is orthogonalised.
        momentum: Nesterov's, as in Muon. The theorems are about 0.
        reshape: How to read a parameter that is not a matrix; by default it is refused.
            "flatten" takes the first axis against the rest, which suits kernels and biases.
            "stack" takes the last two axes as separate matrices, which suits experts.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        beta: float = 1e-8,
        *,
        l2: float = 0.0,
        momentum: float = 0.0,
        reshape: Literal["flatten", "stack"] | None = None,
    ) -> None:
        settings = {"lr": lr, "beta": beta, "l2": l2, "momentum": momentum, "reshape": reshape}
        super().__init__(params, settings)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            _check(self.param_groups[-1])
        except InputError:
            self.param_groups.pop()
            raise

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        moves = [
            (parameter, group["lr"], *self._move(parameter, group))
            for group in self.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        ]
        for parameter, lr, direction, velocity in moves:
            parameter.sub_(direction, alpha=float(lr))
            if velocity is not None:
                self.state[parameter]["momentum_buffer"] = velocity
        return loss

    def _move(self, parameter: Any, group: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        if parameter.grad.is_sparse:
            raise InputError("SpectralDescent takes no sparse gradients")
        gradient, velocity = parameter.grad.add(parameter, alpha=group["l2"]), None
        if momentum := group["momentum"]:
            velocity = gradient + momentum * self.state[parameter].get("momentum_buffer", 0)
            gradient = gradient + momentum * velocity
        if group["reshape"] == "flatten":
            gradient = torch.atleast_1d(gradient).unsqueeze(-1).flatten(1)
        return orthogonalise(gradient, group["beta"]).reshape(parameter.shape), velocity


def _check(group: dict[str, Any]) -> None:
    check_not_negative(lr=group["lr"], l2=group["l2"])
    if not 0 <= group["momentum"] < 1:
        raise InputError(f"momentum must be at least 0 and below 1, got {group['momentum']}")
    check_positive(beta=group["beta"])
    if "weight_decay" in group:
        raise InputError("SpectralDescent has no weight_decay: use l2, which joins the gradient")
    if (reshape := group["reshape"]) not in (None, "flatten", "stack"):
        raise InputError(f"reshape must be 'flatten', 'stack' or None, got {reshape!r}")
    for parameter in group["params"]:
        if not parameter.is_floating_point():
            raise InputError(f"SpectralDescent takes real parameters, got {parameter.dtype}")
        if not (parameter.ndim == 2 or reshape == "flatten" or (reshape and parameter.ndim > 2)):
            raise InputError(
                f"a parameter of shape {tuple(parameter.shape)} is not a matrix: "
                "give it to another optimiser, or pass reshape='flatten'"
            )
