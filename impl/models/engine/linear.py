"""Float32 linear layers on oneDNN, in place of the BLAS that torch would call.

The arithmetic is the same. oneDNN uses the widest vector instructions on every x86 processor,
and with weights packed beforehand it does not repack them for each small batch.
"""

import platform
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Packing keeps a second copy of each weight, so larger networks use the first as it is.
_PACK_UP_TO_BYTES = 3 * 2**30

Forwards = dict[nn.Module, Callable[..., Tensor]]


def fast_linears(network: nn.Module) -> Forwards:
    """Return a faster `forward` for each linear layer that can have one."""
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return {}
    layers = [
        module
        for module in network.modules()
        if isinstance(module, nn.Linear | Conv1D)
        and type(module) in (nn.Linear, Conv1D)
        and "forward" not in vars(module)
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
    ]
    pack = sum(layer.weight.nbytes for layer in layers) <= _PACK_UP_TO_BYTES
    forwards: Forwards = {}
    for layer in layers:
        weight = layer.weight.detach()
        weight = weight.T.contiguous() if isinstance(layer, Conv1D) else weight
        if pack:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, None)
        bias = None if layer.bias is None else layer.bias.detach()
        forwards[layer] = partial(product, weight=weight, bias=bias)
    return forwards


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return inputs @ weight.T + bias."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, "none", [], ""
    )
    return result
