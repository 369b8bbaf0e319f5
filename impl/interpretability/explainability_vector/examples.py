"""Labelled images, with or without a reference explanation for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ...errors import InputError


@dataclass(frozen=True, eq=False)
class Examples:
    """Pillow images and their class names.

    Attributes:
        maps: For each image, a mask or attribution of any size that covers all of it.
    """

    images: Sequence[Image.Image]
    labels: Sequence[str]
    maps: Sequence[Any] | NDArray[Any] | None = None

    def __post_init__(self) -> None:
        counts = {len(part) for part in (self.images, self.labels, self.maps) if part is not None}
        if len(counts) > 1 or 0 in counts:
            raise InputError("give at least one image, and as many labels and maps as images")
        object.__setattr__(self, "labels", [str(label) for label in self.labels])

    def without_maps(self) -> "Examples":
        return replace(self, maps=None)

    def first(self, count: int) -> "Examples":
        return self.only(range(min(count, len(self.labels))))

    def only(self, rows: Sequence[int]) -> "Examples":
        maps = None if self.maps is None else [self.maps[row] for row in rows]
        return Examples([self.images[r] for r in rows], [self.labels[r] for r in rows], maps)

    def patch_maps(self, grid: int) -> NDArray[np.float32]:
        """Return the maps averaged over each patch: (images, grid, grid)."""
        if self.maps is None:
            raise InputError("these examples need maps: object masks, or those of shap_maps")
        pooled = []
        for number, given in enumerate(self.maps, 1):
            plane = torch.from_numpy(np.array(given, np.float32, order="C"))
            if plane.ndim != 2 or not plane.numel() or not plane.isfinite().all():
                raise InputError(f"map {number} must be finite, with shape (height, width)")
            pooled.append(torch.nn.functional.adaptive_avg_pool2d(plane[None], grid)[0])
        return torch.stack(pooled).numpy()
