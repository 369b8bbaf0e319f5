"""Float32 linear layers on oneDNN and FBGEMM, in place of the BLAS that torch would call.

The arithmetic is float32 throughout. Both libraries use the widest vector instructions on every
x86 processor, and with weights packed beforehand they do not repack them for each small batch.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary
from transformers.pytorch_utils import Conv1D

# Packing keeps a second copy of each weight, so larger networks use the first as it is.
_PACK_UP_TO_BYTES = 3 * 2**30

Product = Callable[[Tensor], Tensor]
Forwards = dict[nn.Module, Callable[..., Tensor]]

# By weight, since a tuned model shares most of its weights with its base.
_known = WeakIdKeyDictionary()
_decoding = ContextVar("decoding", default=False)


@contextmanager
def few_rows() -> Iterator[None]:
    """Inside this block, layers expect a token or so for each of a few sequences."""
    token = _decoding.set(True)
    try:
        yield
    finally:
        _decoding.reset(token)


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
        return (self._few_rows if _decoding.get() else self._forward)(inputs)

    @cached_property
    def _forward(self) -> Product:
        return _product_with(self._weight, self._bias, self._pack)

    @cached_property
    def _few_rows(self) -> Product:
        """Decoding waits on memory, and float16 storage halves what it reads."""
        if not self._pack or not _fits_half_precision(self._weight):
            return self._forward
        with torch.inference_mode(False):
            halved = torch.ops.quantized.linear_prepack_fp16(self._weight.contiguous(), self._bias)
        multiply = torch.ops.quantized.linear_dynamic_fp16.default
        return lambda inputs: multiply(inputs, halved)

    @cached_property
    def backward(self) -> Product:
        return _product_with(self._weight.T, None, self._pack)


class _ThroughFrozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer(inputs.detach())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.backward(gradient.contiguous()), None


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


def _product_with(weight: Tensor, bias: Tensor | None, pack: bool) -> Product:
    """Return a function that computes inputs @ weight.T + bias."""
    with torch.inference_mode(False):
        weight = weight.contiguous()
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, None) if pack else weight
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: multiply(inputs, packed, bias, "none", [], "")


def _fits_half_precision(weight: Tensor) -> bool:
    """Whether storing it as float16 loses nothing, as when its checkpoint had 16 bits.

    Only bfloat16 values under 2^-17 move at all, and by less than the products' own rounding.
    """
    available = hasattr(torch.ops.quantized, "linear_prepack_fp16")
    if not available or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    lost = weight.half().float().sub_(weight).abs_().max()
    return bool(lost <= min(2**-25, 2**-18 * float(weight.norm()) / weight.numel() ** 0.5))
