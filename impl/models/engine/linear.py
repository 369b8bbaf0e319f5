"""Float32 linear layers on oneDNN, in place of the BLAS that torch would call.

The arithmetic is the same. oneDNN uses the widest vector instructions on every x86 processor,
and with weights packed beforehand it does not repack them for each small batch.
"""

import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary
from transformers.pytorch_utils import Conv1D

# Packing keeps a second copy of each weight, so larger networks use the first as it is.
_PACK_UP_TO_BYTES = 3 * 2**30

Forwards = dict[nn.Module, Callable[..., Tensor]]

# By weight, since a tuned model shares most of its weights with its base.
_known = WeakIdKeyDictionary()


class FrozenLinear:
    """A layer's forward pass, and its gradient with respect to the inputs alone."""

    def __init__(self, layer: nn.Linear | Conv1D, pack: bool) -> None:
        weight = layer.weight.detach()
        self._weight, self._pack = weight.T if isinstance(layer, Conv1D) else weight, pack
        self._bias = None if layer.bias is None else layer.bias.detach()
        self.stamp = _stamp(layer)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad and torch.is_grad_enabled():
            result: Tensor = _ThroughFrozen.apply(inputs, self)  # type: ignore[no-untyped-call]
            return result
        return _product(inputs, self._forward_weight, self._bias)

    def backward(self, gradient: Tensor) -> Tensor:
        return _product(gradient.contiguous(), self._backward_weight, None)

    @cached_property
    def _forward_weight(self) -> Tensor:
        return self._prepared(self._weight)

    @cached_property
    def _backward_weight(self) -> Tensor:
        return self._prepared(self._weight.T)

    def _prepared(self, weight: Tensor) -> Tensor:
        with torch.inference_mode(False):
            weight = weight.contiguous()
            return torch.ops.mkldnn._reorder_linear_weight(weight, None) if self._pack else weight


class _ThroughFrozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer(inputs.detach())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.backward(gradient), None


def fast_linears(network: nn.Module) -> Forwards:
    """Return a faster `forward` for each frozen linear layer that can have one."""
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return {}
    layers = [
        module
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and type(module) in (nn.Linear, Conv1D)
        and "forward" not in vars(module)
        and ".lora_" not in name
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
    ]
    pack = sum(layer.weight.nbytes for layer in layers) <= _PACK_UP_TO_BYTES
    for layer in layers:
        if layer.weight not in _known or _known[layer.weight].stamp != _stamp(layer):
            _known[layer.weight] = FrozenLinear(layer, pack)
    return {layer: _known[layer.weight] for layer in layers}


def forget(network: nn.Module) -> None:
    """Drop the packed copies of a network's weights."""
    for weight in network.parameters():
        _known.pop(weight, None)


def _stamp(layer: nn.Module) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor._version) for tensor in layer.parameters()]


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return inputs @ weight.T + bias."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, "none", [], ""
    )
    return result
