"""Gaussian factor analysis: the paper's two-step estimator, and its rate-only baseline."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .counts import Array, checked_counts, counts, require_bursts, require_pair

_KIND = "two-step burst model"


@dataclass(frozen=True)
class Factors:
    """Loadings are (factors, neurons); the mean and noise variance are (1, neurons)."""

    mean: Array
    loadings: Array
    noise: Array

    @classmethod
    def fit(cls, values: Array, dims: int) -> Self:
        """Maximum likelihood by scikit-learn's iteration, for a batch of datasets at once.

        Each round refines the last one's eigenvectors, where scikit-learn starts a new SVD.
        """
        bins, neurons = values.shape[-2:]
        if not 0 <= dims < min(bins, neurons):
            raise InputError(f"cannot fit {dims} factors to {neurons} neurons in {bins} bins")
        mean = values.mean(-2, keepdims=True, dtype=float)
        covariance = (values - mean).mT @ (values - mean) / bins
        # The floors keep silent neurons, and those that one factor explains whole, finite.
        noise = variance = values.var(-2, keepdims=True, dtype=float).clip(1e-4)
        basis = np.random.default_rng(0).normal(size=(neurons, min(dims + 4, neurons)))
        for done in range(200):
            scale = np.sqrt(noise).mT
            basis = np.linalg.qr(basis).Q
            image = covariance @ (basis / scale) / scale
            strengths, turn = np.linalg.eigh(basis.mT @ image)
            # From the image, so that rough early vectors never claim more variance than there is.
            top = (image @ turn)[..., ::-1][..., :dims]
            strongest = strengths[..., None, ::-1][..., :dims].clip(1)
            loadings = (top * np.sqrt(strongest - 1) / strongest * scale).mT
            left = np.maximum(variance - (loadings**2).sum(-2, keepdims=True), variance / 200)
            if done > 5 and np.abs(left / noise - 1).max() < 1e-3:
                break
            noise, basis = left, image
        return cls(mean, loadings, left)

    def latents(self, values: Array) -> Array:
        drive = (self.loadings / self.noise) @ (values - self.mean).mT
        return np.asarray(np.linalg.solve(self._precision(), drive).mT)

    def log_density(self, values: Array) -> Array:
        latents = self.latents(values)
        residual = values - self.mean - latents @ self.loadings
        misfit = (residual**2 / self.noise + np.log(2 * np.pi * self.noise)).sum(-1)
        volume = np.linalg.slogdet(self._precision()).logabsdet[..., None]
        return np.asarray(-(misfit + (latents**2).sum(-1) + volume) / 2)

    def _precision(self) -> Array:
        gram = (self.loadings / self.noise) @ self.loadings.mT
        return np.asarray(gram + np.eye(gram.shape[-1]))


def burst_angle(events: Array, bursts: Array) -> Array:
    """The burst fraction with its variance steadied. Burst counts would inherit the event rate."""
    return np.asarray(np.arcsin(np.sqrt(bursts / events.clip(1))))


def rate_factors(spikes: ArrayLike, dims: int) -> Array:
    """The baseline: latents of the square roots of plain spike counts."""
    roots = np.sqrt(counts(spikes, "spikes"))
    return Factors.fit(roots, dims).latents(roots)


@dataclass(frozen=True)
class TwoStep:
    """Separate factor analyses of the events and of the burst fraction."""

    event: Factors
    burst: Factors

    @classmethod
    def fit(cls, events: ArrayLike, bursts: ArrayLike, dims: tuple[int, int] = (1, 1)) -> Self:
        e, b = checked_counts(events, bursts)
        require_bursts(b)
        require_pair(dims)
        return cls(Factors.fit(np.sqrt(e), dims[0]), Factors.fit(burst_angle(e, b), dims[1]))

    def latents(self, events: ArrayLike, bursts: ArrayLike) -> tuple[Array, Array]:
        """Event and burst factors, each (bins, factors)."""
        e, b = checked_counts(events, bursts, self.event.mean.shape[-1])
        return self.event.latents(np.sqrt(e)), self.burst.latents(burst_angle(e, b))

    def save(self, path: FilePath) -> None:
        parts = vars(self).items()
        arrays = {f"{part}.{k}": v for part, factors in parts for k, v in vars(factors).items()}
        save_arrays(path, _KIND, arrays, {})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_arrays(path, _KIND) as (arrays, _):
            names, parts = ("mean", "loadings", "noise"), ("event", "burst")
            return cls(*(Factors(*(arrays[f"{p}.{name}"] for name in names)) for p in parts))
