"""Losses over a `Tuner`. Pass one to `Tuner.step`, or take its gradient."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..models.types import Prompt
from .tuner import Example, Tuner


def supervised_loss(tuner: Tuner, examples: Sequence[Example], *, end: bool = True) -> Tensor:
    """Mean negative log-likelihood per reply token. Prompt tokens carry no loss."""
    return -torch.cat(tuner.token_logprobs(examples, end=end)).mean()


def dpo_loss(
    tuner: Tuner,
    preferences: Sequence[tuple[Prompt, str, str]],
    *,
    reference: Mapping[str, Any] | None = None,
    beta: float = 0.1,
    end: bool = True,
) -> Tensor:
    """Mean -log sigmoid(beta (r(preferred) - r(rejected))), r = log pi - log pi_ref.

    Args:
        preferences: (prompt, preferred, rejected).
        reference: A `Tuner.state()` for pi_ref. By default the untuned model.
    """
    examples: list[Example] = [
        (prompt, reply) for prompt, *replies in preferences for reply in replies
    ]
    with tuner.reference(reference):
        anchor = tuner.logprobs(examples, end=end)
    preferred, rejected = (tuner.logprobs(examples, end=end) - anchor).view(-1, 2).T
    return -torch.nn.functional.logsigmoid(beta * (preferred - rejected)).mean()


def group_advantages(rewards: ArrayLike, *, floor: float = 1e-6) -> NDArray[np.float64]:
    """Return (reward - group mean) / max(group deviation, floor), for (groups, rollouts).

    A NaN reward (an ungraded rollout) takes no part, and gets no advantage.

    Example:
        >>> group_advantages([[0, 1], [1, 1]]).tolist()
        [[-1.0, 1.0], [0.0, 0.0]]
    """
    graded = np.ma.masked_invalid(np.asarray(rewards, float))
    if graded.ndim != 2:
        raise ValueError(f"rewards must be (groups, rollouts), got shape {graded.shape}")
    spread = np.ma.maximum(graded.std(axis=1, keepdims=True), floor)
    advantages: NDArray[np.float64] = (
        (graded - graded.mean(axis=1, keepdims=True)) / spread
    ).filled(0)
    return advantages


def grpo_loss(
    tuner: Tuner,
    rollouts: Sequence[Example],
    advantages: ArrayLike,
    *,
    kl: float = 0.0,
    reference: Mapping[str, Any] | None = None,
) -> Tensor:
    """The GRPO loss for one step on fresh rollouts, averaged per token and then per rollout.

    With one step per batch of rollouts the probability ratio is 1, so clipping never binds and
    is left out. Sample at temperature 1, or the rollouts are not this policy's.

    Args:
        advantages: One per rollout, in any shape.
        kl: The weight of the estimate exp(d) - d - 1, d = log pi_ref - log pi.
    """
    weights = np.asarray(advantages, float).ravel().tolist()
    if len(weights) != len(rollouts):
        raise ValueError(f"got {len(weights)} advantages for {len(rollouts)} rollouts")
    logprobs = tuner.token_logprobs(rollouts)
    losses = [-weight * tokens.mean() for weight, tokens in zip(weights, logprobs, strict=True)]
    if kl:
        with tuner.reference(reference):
            anchors = tuner.token_logprobs(rollouts)
        gaps = [anchor - tokens for anchor, tokens in zip(anchors, logprobs, strict=True)]
        losses = [
            loss + kl * (gap.exp() - gap - 1).mean() for loss, gap in zip(losses, gaps, strict=True)
        ]
    return torch.stack(losses).mean()
