"""Checks of the arrays that the measures take."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError

Floats = NDArray[np.float64]


def matrix(values: ArrayLike, name: str = "features") -> Floats:
    rows = np.asarray(values, np.float64)
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"{name} must be a matrix that is not empty; got shape {rows.shape}")
    if not np.isfinite(rows).all():
        raise InputError(f"{name} hold NaN or infinity")
    return rows


def centred(features: ArrayLike, labels: ArrayLike) -> tuple[Floats, NDArray[Any]]:
    """Return the features less their mean, and the labels."""
    if all(hasattr(part, "iloc") for part in (features, labels)):
        first, second = (cast(Any, part).index for part in (features, labels))
        if not first.equals(second):
            raise InputError("features and labels are paired by position, but their indexes differ")
    rows, classes = matrix(features), np.asarray(labels)
    if classes.shape != (len(rows),) or classes.dtype.kind not in "iu" or classes.min() < 0:
        raise InputError(f"give one class number, from 0, for each of the {len(rows)} examples")
    if classes.min() == classes.max():
        raise InputError("the examples must come from two or more classes")
    return rows - rows.mean(0), classes


def positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < np.inf:
            raise InputError(f"{name} must be positive; got {value}")
