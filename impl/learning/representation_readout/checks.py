"""The labelled features that every measure takes."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import Floats, finite_array
from ...errors import InputError


def centred(features: ArrayLike, labels: ArrayLike) -> tuple[Floats, NDArray[Any]]:
    """Return the features less their mean, and the labels."""
    if all(hasattr(part, "iloc") for part in (features, labels)):
        first, second = (cast(Any, part).index for part in (features, labels))
        if not first.equals(second):
            raise InputError("features and labels are paired by position, but their indexes differ")
    rows, classes = finite_array("features", features, 2), np.asarray(labels)
    if classes.shape != (len(rows),) or classes.dtype.kind not in "iu" or classes.min() < 0:
        raise InputError(f"give one class number, from 0, for each of the {len(rows)} examples")
    if classes.min() == classes.max():
        raise InputError("the examples must come from two or more classes")
    return rows - rows.mean(0), classes
