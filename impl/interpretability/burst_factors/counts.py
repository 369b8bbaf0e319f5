"""Checks on counts, shaped (bins, neurons) or (datasets, bins, neurons), and splits by trial."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import finite_array
from ...errors import InputError

Array = NDArray[Any]


def labels(values: ArrayLike, name: str) -> Array:
    """Names that can be sorted. A column that mixes numbers and text becomes text."""
    import pandas as pd

    array = np.asarray(values)
    # Among text, numpy turns NaN into "nan".
    if np.any(pd.isna(np.asarray(values, object) if array.dtype.kind == "U" else array)):
        raise InputError(f"a row has no {name}")
    return np.array(array.tolist()) if array.dtype == object else array


def require_pair(dims: tuple[int, int]) -> None:
    if np.shape(dims) != (2,) or np.asarray(dims).dtype.kind not in "iu":
        raise InputError(f"dims is two whole numbers, of event and burst factors; got {dims!r}")


def counts(values: ArrayLike, name: str) -> Array:
    array = finite_array(name, values)
    if array.ndim not in (2, 3) or not array.size:
        raise InputError(f"{name} must be (bins, neurons) or (datasets, bins, neurons), not empty")
    if (array < 0).any() or (array % 1).any():
        raise InputError(f"{name} must be counts: whole numbers from 0 up")
    return array.astype(np.float32)


def checked_counts(events: ArrayLike, bursts: ArrayLike, neurons: int | None = None) -> list[Array]:
    e, b = counts(events, "events"), counts(bursts, "bursts")
    if e.shape != b.shape:
        raise InputError(f"events have the shape {e.shape}, and bursts {b.shape}")
    if (b > e).any():
        raise InputError("a bin has more bursts than events; every burst is also an event")
    if neurons not in (None, e.shape[-1]):
        raise InputError(f"the model has {neurons} neurons, and the counts {e.shape[-1]}")
    return [e, b]


def require_bursts(bursts: Array) -> None:
    if not bursts.any(axis=(-2, -1)).all():
        raise InputError("there are no bursts to fit; are the spike times in seconds?")


def trial_numbers(trials: ArrayLike, bins: int) -> Array:
    """Number the trials from 0, in order of appearance."""
    names = labels(trials, "trial")
    if names.shape != (bins,):
        raise InputError(f"trials must give one label for each of the {bins} bins")
    _, first, index = np.unique(names.astype(str), return_index=True, return_inverse=True)
    return first.argsort().argsort()[index]


def fold_masks(trials: Array, folds: int) -> list[Array]:
    """Runs of consecutive whole trials, since neighbouring bins are correlated."""
    count = trials.max() + 1
    if not 2 <= folds <= count:
        raise InputError(f"folds must be from 2 to the number of trials ({count}); got {folds}")
    return [trials * folds // count == fold for fold in range(folds)]
