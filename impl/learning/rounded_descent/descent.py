"""The optimiser: w <- Q(w - lr * gradient) at every step, for many runs at once."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import Floats, check_positive, check_whole, finite_array
from ...errors import InputError
from ...progress import track
from .losses import RowFunction, checked_result

Rounding = Literal["nearest", "stochastic", "none"]
Method = Literal["gd", "sgd"]
_BLOCK = 2**16  # numbers per call of the gradient, which keeps its arrays in the cache


@dataclass(frozen=True)
class Descent:
    """An optimiser's settings.

    Attributes:
        grid: The spacing of the parameters' values.
        rounding: "nearest" sends ties up, "stochastic" is unbiased, "none" is the baseline.
        method: "gd" takes the mean gradient, and "sgd" one sample's, drawn with replacement.
    """

    steps: int
    lr: float
    grid: float
    rounding: Rounding = "nearest"
    method: Method = "gd"

    def __post_init__(self) -> None:
        check_whole(steps=self.steps)
        check_positive(lr=self.lr, grid=self.grid)
        for name, kind in (("rounding", Rounding), ("method", Method)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise InputError(f"{name} must be one of {get_args(kind)}, got {value!r}")

    def cells_moved(self, gradient: Floats) -> Floats:
        """The step before rounding, in units of the grid."""
        return -self.lr * gradient / self.grid

    def step(self, w: Floats, gradient: Floats, uniforms: Floats | float = 0.5) -> Floats:
        """One update of parameters on the grid. Only stochastic rounding reads `uniforms`."""
        if self.rounding == "none":
            return w - self.lr * gradient
        offset = uniforms if self.rounding == "stochastic" else 0.5
        # Rounding the move, not the sum, treats a tie alike at every point of the grid.
        cells = np.rint(w / self.grid) + np.floor(self.cells_moved(gradient) + offset)
        return np.asarray(cells * self.grid)

    def first_point(self, start: ArrayLike | None, width: int) -> Floats:
        w = np.zeros(width) if start is None else finite_array("start", start, 1)
        cells = w / self.grid
        if self.rounding != "none" and not np.allclose(cells, np.rint(cells), 1e-12, 1e-9):
            raise InputError(f"start must lie on the grid: use multiples of {self.grid}")
        return w


def mean_gradient(grad: RowFunction, w: Floats, batches: Floats) -> Floats:
    """For w (runs, datasets, d), the mean over batches (runs or 1, datasets, size, k)."""
    points, size = w.reshape(-1, w.shape[-1]), batches.shape[2]
    samples = batches.reshape(-1, *batches.shape[2:])
    block = max(1, _BLOCK // (size * max(w.shape[-1], samples.shape[-1])))
    means = np.empty_like(points)
    for first in range(0, len(points), block):
        part = np.arange(first, min(first + block, len(points)))
        repeated = np.repeat(points[part], size, axis=0)
        rows = samples[part % len(samples)].reshape(len(repeated), -1)
        gradients = checked_result("grad", grad(repeated, rows), repeated.shape)
        means[part] = gradients.reshape(len(part), size, -1).mean(axis=1)
    return means.reshape(w.shape)


def descend(
    grad: RowFunction,
    data: ArrayLike,
    descent: Descent,
    *,
    runs: int = 1,
    start: ArrayLike | None = None,
    seed: int | np.random.Generator = 0,
    stratify: bool = False,
) -> Floats:
    """The last parameters: (runs, d) for data (n, k), or (runs, datasets, d) for a stack.

    Within a run, the datasets of a stack share their indices and uniforms.

    Args:
        grad: See `Loss`.
        start: By default zeros, one for each column of the data.
        stratify: Spread each step's draws evenly over the runs (a Latin hypercube). Each run
            keeps its law and means get steadier, but the runs are no longer independent.
    """
    check_whole(runs=runs)
    given = finite_array("data", data, 2, 3)
    stack = given.reshape(-1, *given.shape[-2:])
    datasets, n, width = stack.shape
    w = np.tile(descent.first_point(start, width), (runs, datasets, 1))
    rng = np.random.default_rng(seed)
    slices = runs if stratify else 1

    def strata(columns: int) -> NDArray[np.int64]:
        order = np.tile(np.arange(runs)[:, None] % slices, columns)
        return rng.permuted(order, axis=0) if stratify else order

    for _ in track(range(descent.steps), "descending"):
        batches = stack[None]
        if descent.method == "sgd":
            picks = (strata(1)[:, 0] * n + rng.integers(n, size=runs)) // slices
            batches = stack[:, picks].swapaxes(0, 1)[:, :, None]
        uniforms: Floats | float = 0.5
        if descent.rounding == "stochastic":
            uniforms = ((strata(w.shape[-1]) + rng.random(w[:, 0].shape)) / slices)[:, None]
        w = descent.step(w, mean_gradient(grad, w, batches), uniforms)
    return w if given.ndim == 3 else w[:, 0]
