"""Chooses next tokens, each row from its own random stream."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..types import Decoding


def next_tokens(
    logits: Tensor, decoding: Decoding, streams: Sequence[np.random.Generator]
) -> Tensor:
    """Return one token per row of `logits`.

    Sampling is an exponential race, first between groups of tokens and then within the winner.
    It is exact, needs only 2 sqrt(vocabulary) random numbers, and unlike a cumulative sum it is
    not upset by the rounding that differs from batch to batch.
    """
    if decoding.temperature == 0:
        best, tokens = logits.max(-1)
        _check(best)
        return tokens
    weights = (logits / decoding.temperature).softmax(-1)
    if decoding.top_p < 1:
        weights = _nucleus(weights, decoding.top_p)
    side = math.isqrt(weights.shape[1] - 1) + 1
    groups = torch.nn.functional.pad(weights, (0, side * side - weights.shape[1]))
    groups = groups.view(-1, side, side)
    draws = np.stack([stream.standard_exponential((2, side), np.float32) for stream in streams])
    waits = torch.from_numpy(draws).to(logits.device).clamp_min(1e-30)
    masses = groups.sum(-1)
    _check(masses)
    group = (masses / waits[:, 0]).argmax(-1)
    members = groups[torch.arange(len(group), device=logits.device), group]
    return group * side + (members / waits[:, 1]).argmax(-1)


def _nucleus(weights: Tensor, top_p: float) -> Tensor:
    """Keep the likeliest tokens that together reach `top_p`."""
    ranked = weights.topk(min(256, weights.shape[1])).values
    if (ranked.sum(-1) < top_p).any():
        ranked = weights.sort(descending=True).values
    last = (ranked.cumsum(-1) < top_p).sum(-1, keepdim=True).clamp_max(ranked.shape[1] - 1)
    return weights * (weights >= ranked.gather(-1, last))


def _check(values: Tensor) -> None:
    if not values.isfinite().all():
        raise FloatingPointError("the model's logits are not finite: check its weights and edits")
