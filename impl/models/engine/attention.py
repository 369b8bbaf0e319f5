"""Our attention functions, which transformers calls through its `AttentionInterface`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from .patching import attribute_set

Attention = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale), each (batch, heads, tokens, width), to the attended values
as (batch, tokens, heads, width)."""

_NAME = "paperclaims"
# Arguments that change the attention formula itself.
_VARIANTS = ("softcap", "s_aux", "position_bias")
_active: ContextVar[Attention] = ContextVar("attention")


@contextmanager
def attending(config: Any, attention: Attention) -> Iterator[None]:
    """Route the attention of the decoder that `config` describes through `attention`."""
    token = _active.set(attention)
    try:
        with attribute_set(config, "_attn_implementation", _NAME):
            yield
    finally:
        _active.reset(token)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Masked attention, without copying keys for the query heads that share them.

    `mask` is additive and already repeated for each of those heads: see `additive_mask`.
    """
    batch, heads, tokens, width = query.shape
    grouped = query.reshape(batch, key.shape[1], -1, width)
    attended = nn.functional.scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return attended.reshape(batch, heads, tokens, -1).transpose(1, 2)


def additive_mask(visible: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Turn a boolean (batch, tokens, keys) into the mask that `attend` takes."""
    mask = torch.where(visible.to(query.device), 0.0, -torch.inf).to(query.dtype)
    return mask.repeat(1, query.shape[1] // key.shape[1], 1)[:, None]


def _dispatch(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _VARIANTS):
        raise NotImplementedError("this network does not use plain causal attention")
    return _active.get()(module.layer_idx, query, key, value, options.get("scaling")), None


AttentionInterface.register(_NAME, _dispatch)
