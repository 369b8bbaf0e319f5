"""From a detector's score to a payoff, which is positive where the score is more a machine's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from ...checks import Floats, as_floats
from ...errors import UndecidableError

FEWEST_REFERENCES = 10
_BANDWIDTH_POINTS = 2000
_KERNEL_CELLS = 2**20


def as_scores(values: ArrayLike, what: str, fewest: int = 0) -> Floats:
    scores = np.asarray(values)
    if scores.ndim != 1 or scores.dtype.kind not in "iuf":
        raise ValueError(f"{what} must be a flat list of numbers; texts need a scorer")
    if len(scores) < fewest:
        raise ValueError(f"{what} needs at least {fewest} scores, got {len(scores)}")
    if not (finite := np.isfinite(scores)).all():
        raise ValueError(f"{what}: entry {finite.argmin()} has no finite score; is its text empty?")
    return scores.astype(float)


@dataclass(frozen=True, eq=False)
class Payoff:
    """g(z) = (calibration witnesses below f(z) - those above it) / (2n + 1). Reconstructed.

    The witness f is the mean Gaussian kernel to `machine` less that to `human`. Each class has n
    calibration witnesses, so g is centred between the classes and no offset is estimated.

    Attributes:
        human: The human scores that the witness is fitted on; `machine` likewise.
        calibration: The witnesses of the held-out scores, shape (2, n): human, then machine.
    """

    human: Floats
    machine: Floats
    bandwidth: float
    calibration: Floats

    @classmethod
    def fit(
        cls, human: ArrayLike, machine: ArrayLike, *, seed: int | np.random.Generator = 0
    ) -> Self:
        """Hold out half of the smaller reference, and as many of the other; fit on the rest."""
        rng = np.random.default_rng(seed)
        people = rng.permutation(as_scores(human, "the human reference", FEWEST_REFERENCES))
        models = rng.permutation(as_scores(machine, "the machine reference", FEWEST_REFERENCES))
        n = min(len(people), len(models)) // 2
        pooled = rng.permutation(np.concatenate([people[n:], models[n:]]))
        distances = pdist(pooled[:_BANDWIDTH_POINTS, None])
        if not distances.any():
            raise UndecidableError("the references all have the same score")
        # Ties are left out, or a detector that answers 0 or 1 could get no bandwidth.
        bandwidth = float(np.median(distances[distances > 0]))
        fitted = cls(people[n:], models[n:], bandwidth, np.empty((2, 0)))
        return replace(fitted, calibration=fitted.witness([people[:n], models[:n]]))

    def witness(self, scores: ArrayLike) -> Floats:
        values = as_floats("scores", scores)
        cells = values.size * max(len(self.human), len(self.machine))
        parts = [
            self._closeness(part, self.machine) - self._closeness(part, self.human)
            for part in np.array_split(values.ravel(), 1 + cells // _KERNEL_CELLS)
        ]
        return np.concatenate(parts).reshape(values.shape)

    def __call__(self, scores: ArrayLike) -> Floats:
        """Return the payoff of each score, inside (-1, 1)."""
        pool = self._pool
        witnesses = self.witness(as_scores(scores, "the stream"))
        below = np.searchsorted(pool, witnesses, "left")
        above = len(pool) - np.searchsorted(pool, witnesses, "right")
        return (below - above) / (len(pool) + 1)

    @cached_property
    def _pool(self) -> Floats:
        return np.sort(self.calibration, axis=None)

    def _closeness(self, scores: Floats, reference: Floats) -> Floats:
        kernel = np.square(scores[:, None] - reference) * (-0.5 / self.bandwidth**2)
        return np.asarray(np.exp(kernel, out=kernel).mean(axis=1))
