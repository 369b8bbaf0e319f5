"""Checks of input. Their messages never quote data, which may be private."""

from contextlib import suppress
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def as_vectors(rows: object, name: str) -> Floats:
    """Return one flat vector for each row."""
    if hasattr(rows, "detach"):
        # A tensor may carry gradients, be on a GPU, or have a type that numpy lacks.
        rows = rows.detach().cpu().double()
    # numpy's own error quotes the bad value, so it must not become the context of ours.
    with suppress(TypeError, ValueError, OverflowError):
        array = np.asarray(rows, dtype=np.float64)
        if array.ndim and array.size and np.isfinite(array).all():
            return array.reshape(len(array), -1)
    raise InputError(f"{name} must be one or more rows of finite numbers, all of one length")


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise InputError(f"{name} must be a whole number, at least 1; got {count!r}")


def check_between(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{name} must be above {low:g} and below {high:g}; got {value!r}")
