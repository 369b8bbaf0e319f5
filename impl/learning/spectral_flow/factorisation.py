"""Descent on |AB - Y|^2 / 2 + l2 (|A|^2 + |B|^2) / 2. The setting is reconstructed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...checks import (
    Floats,
    as_floats,
    check_not_negative,
    check_positive,
    check_whole,
    finite_array,
)
from ...errors import InputError
from ...progress import track
from ...saving import FilePath, save_arrays, saved_arrays
from .optimiser import SpectralDescent
from .spectra import product_spectrum


@dataclass(frozen=True)
class Factorisation:
    """Trajectories from several starts.

    Attributes:
        left: The last A, (starts, m, r).
        right: The last B, (starts, r, n).
        times: Steps times the learning rate, at each record.
        spectra: Singular values of AB, largest first: (starts, records, r).
        losses: (starts, records).
        norms: The Frobenius norm of both factors together, (starts, records).
    """

    left: Floats
    right: Floats
    times: Floats
    spectra: Floats
    losses: Floats
    norms: Floats

    def growth_rates(self, start: float, end: float) -> Floats:
        """Return the slope of each singular value's square root between two times."""
        inside = (start <= self.times) & (self.times <= end)
        if inside.sum() < 2:
            raise InputError(f"fewer than two records lie between times {start} and {end}")
        centred = self.times[inside] - self.times[inside].mean()
        return np.asarray(centred @ np.sqrt(self.spectra[:, inside]) / (centred @ centred))

    def hitting_times(self, targets: ArrayLike, share: float = 0.9) -> Floats:
        """Return when each value first reaches `share` of its target, or infinity if never."""
        goals = as_floats("targets", targets)
        if goals.shape != self.spectra.shape[2:] or not (np.diff(goals, append=0) <= 0).all():
            raise InputError(f"give {self.spectra.shape[2]} target values, largest first")
        reached = self.spectra >= share * goals
        return np.where(reached.any(1), self.times[reached.argmax(1)], np.inf)

    def save(self, path: FilePath) -> None:
        save_arrays(path, "factorisation", vars(self), None)

    @classmethod
    def load(cls, path: FilePath) -> "Factorisation":
        with saved_arrays(path, "factorisation") as (arrays, _):
            return cls(**arrays)


def factorise(
    target: ArrayLike,
    rank: int,
    *,
    method: Literal["spectral", "gradient"] = "spectral",
    lr: float = 0.005,
    beta: float = 1e-2,
    l2: float = 0.0,
    steps: int = 4000,
    gamma: float = 1e-3,
    starts: int = 1,
    every: int = 1,
    tolerance: float = 1e-10,
    seed: int = 0,
) -> Factorisation:
    """Take simultaneous Euler steps from A = 0 and B = `gamma` times a Gaussian matrix.

    Args:
        target: A matrix, or one for each start. The defaults suit singular values up to about 10.
        method: "gradient" is the baseline, plain gradient descent from the same starts.
        every: Steps between records. The last step is always recorded.
        tolerance: Stop at a record where no entry of any gradient exceeds this.
    """
    goal = torch.tensor(_matrices(target, rank, l2))
    if method not in ("spectral", "gradient"):
        raise InputError(f"method must be 'spectral' or 'gradient', got {method!r}")
    check_whole(steps=steps, starts=starts, every=every)
    check_positive(lr=lr)
    check_not_negative(gamma=gamma)
    if goal.ndim == 3 and len(goal) != starts:
        raise InputError(f"got {len(goal)} targets for {starts} starts")
    rows, columns = goal.shape[-2:]
    left = goal.new_zeros(starts, rows, rank)
    right = torch.tensor(np.random.default_rng(seed).normal(0, gamma, (starts, rank, columns)))
    optimiser = (
        SpectralDescent([left, right], lr, beta, l2=l2, reshape="stack")
        if method == "spectral"
        else torch.optim.SGD([left, right], lr, weight_decay=l2)
    )
    times, records = [], []
    for step in track(range(steps + 1), "factorising"):
        error = left @ right - goal
        left.grad, right.grad = gradients = error @ right.mT, left.mT @ error
        if step % every == 0 or step == steps:
            size = left.square().sum((1, 2)) + right.square().sum((1, 2))
            loss = (error.square().sum((1, 2)) + l2 * size) / 2
            times.append(step * lr)
            records.append((product_spectrum(left, right), loss.numpy(), size.sqrt().numpy()))
            pulls = (g + l2 * factor for g, factor in zip(gradients, (left, right), strict=True))
            if step == steps or all(pull.abs().max() <= tolerance for pull in pulls):
                break
        optimiser.step()
    tracks = (np.stack(column, axis=1) for column in zip(*records, strict=True))
    return Factorisation(left.numpy(), right.numpy(), np.array(times), *tracks)


def _matrices(target: ArrayLike, rank: int, l2: float) -> Floats:
    values = np.ascontiguousarray(finite_array("the target", target, 2, 3))
    check_whole(rank=rank)
    check_not_negative(l2=l2)
    if rank > min(values.shape[-2:]):
        raise InputError(f"rank must be at most {min(values.shape[-2:])}, got {rank}")
    return values
