"""Foretells a transfer's gain from `transfer_features`, by ridge regression. Reconstructed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from ...checks import Floats, finite_array
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays

_KIND = "gain predictor"


def linear_cka(first: Any, second: Any) -> float:
    """Return the linear centred kernel alignment of two sets of features, a row per item."""
    x, y = (np.asarray(part, float) - np.mean(part, 0) for part in (first, second))
    return float(((x.T @ y) ** 2).sum() / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


@dataclass(frozen=True, eq=False)
class GainPredictor:
    slopes: Floats
    intercept: float

    @classmethod
    def fit(cls, features: Any, gains: Any) -> "GainPredictor":
        """Fit on standardised features (pairs, features), with a penalty of 1."""
        x, y = finite_array("features", features, 2), finite_array("gains", gains, 1)
        if len(x) != len(y) or len(y) < 2:
            raise InputError("give features and a gain for each of two or more transfers")
        deviation = np.where(x.std(0) > 1e-12, x.std(0), 1)
        z = (x - x.mean(0)) / deviation
        slopes = np.linalg.solve(z.T @ z + np.eye(x.shape[1]), z.T @ (y - y.mean())) / deviation
        return cls(slopes, float(y.mean() - x.mean(0) @ slopes))

    def predict(self, features: Any) -> Floats:
        return np.asarray(finite_array("features", features) @ self.slopes + self.intercept)

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, {"slopes": self.slopes}, self.intercept)

    @classmethod
    def load(cls, path: FilePath) -> "GainPredictor":
        with saved_arrays(path, _KIND) as (arrays, intercept):
            return cls(arrays["slopes"], float(intercept))


def held_out_predictions(features: Floats, gains: Floats) -> Floats:
    """Predict each target's gains (targets, sources) from a fit to the other targets alone."""
    if features.ndim != 3 or features.shape[:2] != gains.shape:
        raise InputError("expected features (targets, sources, n) and gains (targets, sources)")
    predictions = []
    for target, own in enumerate(features):
        others = np.delete(features, target, 0).reshape(-1, features.shape[2])
        fitted = GainPredictor.fit(others, np.delete(gains, target, 0).ravel())
        predictions.append(fitted.predict(own))
    return np.array(predictions)


def permuted_correlations(
    features: Floats, gains: Floats, rng: np.random.Generator, permutations: int = 499
) -> tuple[float, list[float]]:
    """Return the held-out Spearman correlation, and its values refitted on shuffled targets."""

    def correlation(values: Floats) -> float:
        return float(spearmanr(held_out_predictions(features, values).ravel(), values.ravel())[0])

    return correlation(gains), [correlation(rng.permutation(gains)) for _ in range(permutations)]
