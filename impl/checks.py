"""Checks on a caller's settings and arrays, which name the argument at fault."""

import math
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Floats = NDArray[np.float64]


def check_whole(least: int = 1, /, **values: object) -> None:
    """`check_whole(steps=steps)`, or `check_whole(0, seed=seed)`."""
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")


def check_between(low: float, high: float, /, **values: object) -> None:
    """Both ends are left out, so NaN and infinity never pass."""
    for name, value in values.items():
        if not low < _number(value) < high:
            limit = "finite" if high == math.inf else f"below {high:g}"
            raise InputError(f"{name} must be above {low:g} and {limit}, got {value!r}")


def check_positive(**values: object) -> None:
    check_between(0, math.inf, **values)


def check_not_negative(**values: object) -> None:
    for name, value in values.items():
        if not 0 <= _number(value) < math.inf:
            raise InputError(f"{name} must be at least 0 and finite, got {value!r}")


def as_floats(name: str, values: Any) -> Floats:
    """Return lists, an array, a data frame or a tensor in float64. It may share their memory."""
    if hasattr(values, "detach"):
        # A tensor may carry gradients, be on a GPU, or have a type that numpy lacks.
        values = values.detach().cpu().double()
    # numpy's own error quotes the bad value, which may be private.
    with suppress(TypeError, ValueError, OverflowError):
        return np.asarray(values, np.float64)
    raise InputError(f"{name} must hold numbers, in rows of one length")


def finite_array(name: str, values: Any, *axes: int) -> Floats:
    """Like `as_floats`, without NaN or infinity. It has one of `axes`, if any are given."""
    array = as_floats(name, values)
    if axes and (array.ndim not in axes or not array.size):
        ranks = " or ".join(map(str, axes))
        raise InputError(f"{name} must be non-empty with {ranks} axes, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, with no NaN or infinity")
    return array


def _number(value: Any) -> float:
    is_scalar = isinstance(value, Real) or getattr(value, "ndim", None) == 0
    with suppress(TypeError, ValueError):
        return float(value) if is_scalar and not isinstance(value, str) else math.nan
    return math.nan
