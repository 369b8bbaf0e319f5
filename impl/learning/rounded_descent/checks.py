"""Checks on what a caller supplies."""

import math
from collections.abc import Callable
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError

Array = NDArray[np.float64]
RowFunction = Callable[[Array, Array], ArrayLike]


def finite(name: str, values: ArrayLike, *ranks: int) -> Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers") from None
    if array.ndim not in ranks or not array.size:
        axes = " or ".join(map(str, ranks))
        raise InputError(f"{name} must be non-empty with {axes} axes, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def returned(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = finite(f"the result of {name}", values, len(shape))
    if array.shape != shape:
        raise InputError(f"{name} must return shape {shape}, got {array.shape}")
    return array


def counts(**settings: object) -> None:
    for name, value in settings.items():
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number from 1, got {value!r}")


def positive(**settings: object) -> None:
    for name, value in settings.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a finite number above 0, got {value!r}")
