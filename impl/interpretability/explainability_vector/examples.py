"""Labelled images, with or without a reference explanation for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from ...checks import as_floats
from ...errors import InputError


def by_position(values: Any) -> Any:
    """A data frame's column is looked up by its index, which a shuffle or a split reorders."""
    return values.tolist() if isinstance(values, pd.Series) else values


def checked_images(images: Any) -> Sequence[Image.Image]:
    if not hasattr(images, "__len__") or not len(images):
        raise InputError("expected a list of one or more Pillow images")
    listed: Sequence[Image.Image] = by_position(images)
    return listed


def class_names(labels: Any) -> list[str]:
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if isinstance(labels, str) or np.any(pd.isna(values)):
        raise InputError("give a list of class names, with none missing")
    return [str(value.item() if torch.is_tensor(value) else value) for value in values]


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
        object.__setattr__(self, "images", checked_images(self.images))
        object.__setattr__(self, "labels", class_names(self.labels))
        object.__setattr__(self, "maps", by_position(self.maps))
        counts = {len(part) for part in (self.images, self.labels, self.maps) if part is not None}
        if len(counts) > 1:
            raise InputError("give as many labels and maps as images")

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
            plane = torch.from_numpy(as_floats(f"map {number}", given).astype(np.float32, "C"))
            if plane.ndim != 2 or not plane.numel() or not plane.isfinite().all():
                raise InputError(f"map {number} must be finite, with shape (height, width)")
            pooled.append(torch.nn.functional.adaptive_avg_pool2d(plane[None], grid)[0])
        return torch.stack(pooled).numpy()
