"""Tuning that several papers share: LoRA, and supervised, DPO and GRPO losses."""

from .losses import dpo_loss, group_advantages, grpo_loss, supervised_loss
from .tuner import Example, Tuner, batches

__all__ = [
    "Example",
    "Tuner",
    "batches",
    "dpo_loss",
    "group_advantages",
    "grpo_loss",
    "supervised_loss",
]
