"""A loss with its gradient, and logistic regression as a ready one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, finite_array
from ...errors import InputError

RowFunction = Callable[[Floats, Floats], ArrayLike]


@dataclass(frozen=True)
class Loss:
    """Both functions take parameters (rows, d) and samples (rows, k), matched row by row.

    `value` returns (rows,), and `grad` returns (rows, d).
    """

    value: RowFunction
    grad: RowFunction


def checked_result(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = finite_array(f"the result of {name}", values, len(shape))
    if array.shape != shape:
        raise InputError(f"{name} must return shape {shape}, got {array.shape}")
    return array


def _margins(w: Floats, z: Floats) -> Floats:
    if w.shape[1] != z.shape[1]:
        raise InputError(f"LOGISTIC got {w.shape[1]} parameters for {z.shape[1]} columns")
    return np.asarray((w * z).sum(axis=1))


def _logistic(w: Floats, z: Floats) -> Floats:
    return np.asarray(np.logaddexp(0, -_margins(w, z)))


def _logistic_grad(w: Floats, z: Floats) -> Floats:
    return np.asarray(z * (np.tanh(_margins(w, z)[:, None] / 2) - 1) / 2)


# On rows of norm at most 1 it is 1-Lipschitz and 1/4-smooth.
LOGISTIC = Loss(_logistic, _logistic_grad)


def signed_rows(features: ArrayLike, labels: ArrayLike) -> Floats:
    """Samples for `LOGISTIC`: standardised features and an intercept, times the label's sign.

    The longest row has norm 1. The label that sorts last is the positive one.
    """
    from pandas import isna  # Slow to import.

    table, given = finite_array("features", features, 2), np.asarray(labels)
    if given.shape != table.shape[:1] or isna(np.asarray(labels, object)).any():
        raise InputError(f"labels must hold one value for each of the {len(table)} rows")
    classes, codes = np.unique(given, return_inverse=True)
    if len(classes) != 2:
        raise InputError(f"labels must take two values, got {len(classes)}")
    spread = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), np.inf)
    rows = np.column_stack([(table - table.mean(axis=0)) / spread, np.ones(len(table))])
    return np.asarray(rows * (2 * codes[:, None] - 1) / np.linalg.norm(rows, axis=1).max())
