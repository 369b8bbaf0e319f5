"""Rows of data as vectors. The rows may be private, so every fault gets the same message."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ...checks import Floats, finite_array
from ...errors import InputError

Indices = NDArray[np.intp]


def as_vectors(rows: object, name: str) -> Floats:
    """Return one flat vector for each row."""
    with suppress(InputError):
        array = finite_array(name, rows)
        if array.ndim and array.size:
            return array.reshape(len(array), -1)
    raise InputError(f"{name} must be one or more rows of finite numbers, all of one length")
