"""The optimiser's exact law, by following every draw and merging the paths that meet."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, finite_array
from ...errors import InputError
from ...progress import track
from .descent import Descent, mean_gradient
from .losses import RowFunction

MOST_NUMBERS = 10_000_000


@dataclass(frozen=True)
class Law:
    """Outcomes, shaped as `descend` shapes its runs, and their chances."""

    weights: Floats
    chances: Floats


def exact_law(
    grad: RowFunction,
    data: ArrayLike,
    descent: Descent,
    *,
    start: ArrayLike | None = None,
    negligible: float = 0,
) -> Law:
    """The law of `descend` on these arguments, for problems with few reachable points.

    Points with a chance up to `negligible` are dropped, and the rest are not rescaled.
    """
    if not 0 <= negligible < 1:
        raise InputError(f"negligible must be in [0, 1), got {negligible!r}")
    given = finite_array("data", data, 2, 3)
    stack = given.reshape(-1, *given.shape[-2:])
    datasets, n, width = stack.shape
    w, chances = np.tile(descent.first_point(start, width), (1, datasets, 1)), np.ones(1)
    draws, shares = _merged(stack.swapaxes(0, 1), np.full(n, 1 / n))
    for _ in track(range(descent.steps), "enumerating"):
        batches = stack[None]
        if descent.method == "sgd":
            _refuse_past_limit(len(w) * max(len(draws) * w[0].size, draws.size))
            batches = np.tile(draws, (len(w), 1, 1))[:, :, None]
            w, chances = np.repeat(w, len(draws), axis=0), np.outer(chances, shares).ravel()
        gradient = mean_gradient(grad, w, batches)
        if descent.rounding == "stochastic":
            w, chances = _every_rounding(descent, w, gradient, chances)
        else:
            w = descent.step(w, gradient)
        w, chances = _merged(w, chances)
        if not (kept := chances > negligible).any():
            raise InputError(f"no outcome has a chance above negligible={negligible}")
        w, chances = w[kept], chances[kept]
    return Law(w if given.ndim == 3 else w[:, 0], chances)


def _every_rounding(
    descent: Descent, w: Floats, gradient: Floats, chances: Floats
) -> tuple[Floats, Floats]:
    """Cut each shared uniform's range where a dataset's rounding flips, and try every piece."""
    for axis in range(w.shape[-1]):
        _refuse_past_limit(w.size * (w.shape[1] + 1))
        flips = np.sort(-descent.cells_moved(gradient[..., axis]) % 1, axis=1)
        edges = np.column_stack([np.zeros(len(w)), flips, np.ones(len(w))])
        path, piece = np.nonzero(np.diff(edges, axis=1))
        low, high = edges[path, piece], edges[path, piece + 1]
        w, gradient, chances = w[path], gradient[path], chances[path] * (high - low)
        w[..., axis] = descent.step(w[..., axis], gradient[..., axis], (low + high)[:, None] / 2)
    return w, chances


def _merged(points: Floats, chances: Floats) -> tuple[Floats, Floats]:
    # Several times faster than np.unique along an axis.
    flat = points.reshape(len(points), -1)
    order = np.lexsort(flat.T)
    firsts = np.flatnonzero(np.r_[True, np.diff(flat[order], axis=0).any(axis=1)])
    return points[order[firsts]], np.add.reduceat(chances[order], firsts)


def _refuse_past_limit(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"enumerating this takes over {MOST_NUMBERS:,} numbers a step; simulate it with runs="
        )
