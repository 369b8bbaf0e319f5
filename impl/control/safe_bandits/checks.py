"""Numbers from the user, checked."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError

Floats = NDArray[np.float64]
# Beyond this the estimate overflows, and every later action is NaN.
_LARGEST = 1e50


def finite(name: str, values: ArrayLike, *shape: int | None) -> Floats:
    """Return a copy of `values`, which must have this shape. None is any length but 0."""
    try:
        # By way of a list, a tensor may have a gradient, and any device or precision.
        array = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, in rows of one length") from None
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or not all(got and want in (None, got) for got, want in sizes):
        wanted = str(shape).replace("None", "1 or more")
        raise InputError(f"{name} must have the shape {wanted}, not {array.shape}")
    if not (np.abs(array) <= _LARGEST).all():
        raise InputError(f"{name} must be finite, and at most {_LARGEST:g} in size")
    return array


def positive(name: str, value: float, below: float = np.inf) -> float:
    if not 0 < (number := float(finite(name, value))) < below:
        raise InputError(f"{name} must lie strictly between 0 and {below}, not {value}")
    return number


def whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
    return int(value)
