"""Ridge estimates and their confidence ellipsoids, for many runs at once.

Runs are the last axis of every array, so that numpy's inner loops are the long ones.
"""

import numpy as np

from ...checks import Floats


def lengths(vectors: Floats) -> Floats:
    squares: Floats = np.einsum("i...,i...->...", vectors, vectors)
    return np.sqrt(squares)


class Ridge:
    """Keeps a square root of the inverse design matrix, which rounding cannot make indefinite."""

    def __init__(
        self, dimension: int, runs: int, S: float, sigma: float, delta: float, ridge: float
    ) -> None:
        self.root = np.repeat(np.eye(dimension)[..., None] / np.sqrt(ridge), runs, axis=-1)
        self.mean = np.zeros((dimension, runs))
        # log(det A / ridge^d) + 2 log(1 / delta)
        self.information = np.full(runs, -2 * np.log(delta))
        self._sigma, self._bias = sigma, np.sqrt(ridge) * S

    def radius(self) -> Floats:
        """Abbasi-Yadkori, Pal and Szepesvari's, which holds in all rounds together."""
        radius: Floats = self._sigma * np.sqrt(self.information) + self._bias
        return radius

    def centre(self, vectors: Floats) -> Floats:
        """The estimate of mu.v, for vectors of shape (dimension, count, runs or 1)."""
        centre: Floats = np.einsum("in,ikn->kn", self.mean, vectors)
        return centre

    def margin(self, vectors: Floats) -> Floats:
        """How far mu.v can be from `centre`."""
        return self.radius() * lengths(np.einsum("ijn,jkn->ikn", self.root, vectors))

    def update(self, x: Floats, loss: Floats) -> None:
        """Potter's rank-one update."""
        whitened = np.einsum("ijn,jn->in", self.root, x)
        gain = np.einsum("ijn,in->jn", self.root, whitened)
        growth = 1 + np.einsum("in,in->n", whitened, whitened)
        self.mean += gain * ((loss - np.einsum("in,in->n", self.mean, x)) / growth)
        self.root -= whitened[:, None] * (gain / (growth + np.sqrt(growth)))
        self.information += np.log(growth)

    def keep(self, runs: int) -> None:
        self.root, self.mean = self.root[..., :runs].copy(), self.mean[:, :runs].copy()
        self.information = self.information[:runs]
