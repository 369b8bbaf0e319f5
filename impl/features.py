"""Directions and linear probes on a model's states."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def unit32(vectors: NDArray[Any]) -> NDArray[np.float32]:
    """Like `unit`, rounded to the type of a model's states."""
    return np.asarray(unit(vectors), np.float32)


def linear_probe(**options: Any) -> Any:
    """Return an unfitted `LogisticRegression(**options)` on standardised features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(**options))
