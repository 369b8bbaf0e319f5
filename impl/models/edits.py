"""Interventions on the output of a block, applied with `LocalModel.edited`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .marks import Span


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    """A change to hidden states h, by a vector v.

    Attributes:
        layer: The block whose output changes: an index from 0 (negative counts from the end),
            or a float in [0, 1] for a relative depth.
        vector: Shape (hidden size,).
        strength: 0 changes nothing.
        span: The tokens to change: a marked name, a slice of the prompt's tokens, or None for
            all of them, scored and generated ones included.
    """

    layer: int | float
    vector: Any
    strength: float = field(default=1.0, kw_only=True)
    span: Span | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given = self.vector
        if isinstance(given, Tensor):
            given = given.detach().float().cpu().numpy()
        # A copy, so that the cache key cannot drift from what was applied.
        vector = np.array(given, dtype=np.float32)
        if vector.ndim != 1 or not np.isfinite(vector).all() or not np.isfinite(self.strength):
            raise ValueError("an edit needs one finite vector and a finite strength")
        object.__setattr__(self, "vector", vector)

    def __call__(self, states: Tensor) -> Tensor:
        if len(self.vector) != states.shape[-1]:
            raise ValueError(
                f"the edit's vector has {len(self.vector)} entries, "
                f"but the hidden size is {states.shape[-1]}"
            )
        vector = torch.from_numpy(self.vector).to(states.device)
        exact = states.float()
        return (exact + self.strength * self.change(exact, vector)).to(states.dtype)

    @abstractmethod
    def change(self, states: Tensor, vector: Tensor) -> Tensor:
        """Return what is added to `states` at strength 1."""


class Add(Edit):
    """h + strength v."""

    def change(self, states: Tensor, vector: Tensor) -> Tensor:
        return vector


class ProjectOut(Edit):
    """h - strength (h . u) u, where u is v at unit length."""

    def change(self, states: Tensor, vector: Tensor) -> Tensor:
        unit = torch.nn.functional.normalize(vector, dim=0)
        return -(states @ unit)[..., None] * unit


class Replace(Edit):
    """h + strength (v - h): v itself at strength 1."""

    def change(self, states: Tensor, vector: Tensor) -> Tensor:
        return vector - states
