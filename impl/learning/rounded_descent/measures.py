"""What the theorems are about: the gap, and how far one sample moves the result."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, finite_array
from ...errors import InputError
from .descent import Descent, descend
from .enumeration import exact_law
from .losses import Loss, checked_result


@dataclass(frozen=True)
class Stability:
    """Expectations over paired runs. One pair of datasets bounds the worst case from below.

    Attributes:
        loss_difference: The size of the expected change in loss, at the worst probe.
        distance: The expected 1-norm between the two results.
        shift: The expected parameters on the neighbour, minus those on the data.
    """

    loss_difference: float
    distance: float
    shift: Floats


def stability(
    loss: Loss,
    data: ArrayLike,
    neighbour: ArrayLike,
    descent: Descent,
    *,
    probes: ArrayLike | None = None,
    start: ArrayLike | None = None,
    runs: int | None = None,
    seed: int | np.random.Generator = 0,
    negligible: float = 0,
) -> Stability:
    """Compare training on two datasets: exactly, or on `runs` stratified runs if given.

    The losses are compared at `probes`, by default every row of either dataset.
    """
    first, second = finite_array("data", data, 2), finite_array("neighbour", neighbour, 2)
    if first.shape != second.shape:
        raise InputError(f"data has shape {first.shape}, but neighbour has {second.shape}")
    pair = np.stack([first, second])
    rows = pair.reshape(-1, first.shape[1])
    points = np.unique(rows, axis=0) if probes is None else finite_array("probes", probes, 2)
    _same_columns("probes", points, first)
    if runs is None:
        law = exact_law(loss.grad, pair, descent, start=start, negligible=negligible)
        w, chances = law.weights, law.chances
    else:
        w = descend(loss.grad, pair, descent, runs=runs, start=start, seed=seed, stratify=True)
        chances = np.full(runs, 1 / runs)
    apart = (w[:, 0] != w[:, 1]).any(axis=1)
    if not apart.any():
        return Stability(0.0, 0.0, np.zeros(w.shape[-1]))
    ours, theirs, chances = w[apart, 0], w[apart, 1], chances[apart]
    changes = [chances @ (_values(loss, theirs, z) - _values(loss, ours, z)) for z in points]
    distance = chances @ np.abs(theirs - ours).sum(axis=1)
    return Stability(float(np.abs(changes).max()), float(distance), chances @ (theirs - ours))


def gap(loss: Loss, weights: ArrayLike, data: ArrayLike, population: ArrayLike) -> float:
    """The mean loss of one parameter vector on `population`, minus that on its training data."""
    w, seen = finite_array("weights", weights, 1), finite_array("data", data, 2)
    unseen = finite_array("population", population, 2)
    _same_columns("population", unseen, seen)
    return float(_values(loss, w, unseen).mean() - _values(loss, w, seen).mean())


def _values(loss: Loss, w: Floats, z: Floats) -> Floats:
    rows = max(len(np.atleast_2d(w)), len(np.atleast_2d(z)))
    w, z = np.broadcast_to(w, (rows, w.shape[-1])), np.broadcast_to(z, (rows, z.shape[-1]))
    return checked_result("the loss", loss.value(w, z), (rows,))


def _same_columns(name: str, rows: Floats, data: Floats) -> None:
    if rows.shape[1] != data.shape[1]:
        raise InputError(f"{name} has {rows.shape[1]} columns, but data has {data.shape[1]}")
