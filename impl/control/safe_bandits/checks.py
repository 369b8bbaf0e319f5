"""Arrays from the user, checked for shape and size."""

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats
from ...errors import InputError

# Beyond this the estimate overflows, and every later action is NaN.
_LARGEST = 1e50


def finite(name: str, values: ArrayLike, *shape: int | None) -> Floats:
    """Return a copy of `values`, which must have this shape. None is any length but 0."""
    array = as_floats(name, values).copy()
    sizes = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or not all(got and want in (None, got) for got, want in sizes):
        wanted = str(shape).replace("None", "1 or more")
        raise InputError(f"{name} must have the shape {wanted}, not {array.shape}")
    if not (np.abs(array) <= _LARGEST).all():
        raise InputError(f"{name} must be finite, and at most {_LARGEST:g} in size")
    return array
