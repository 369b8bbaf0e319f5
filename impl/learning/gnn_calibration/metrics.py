"""Measures of calibration, and the temperature-scaling baseline."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from ...checks import check_whole, finite_array
from ...errors import InputError
from .inputs import Array, indices


class Score(NamedTuple):
    ece: float
    accuracy: float
    confidence: float
    log_loss: float
    brier: float


def _checked(logits: Any, labels: Any) -> tuple[Array, Array]:
    logits = finite_array("logits", logits, 2)
    labels = indices(labels, "labels", logits.shape[1])
    if len(logits) != len(labels):
        raise InputError("give a label for each row of logits")
    return logits, labels


def reliability(logits: Any, labels: Any, bins: int = 20) -> tuple[Array, Array, Array]:
    """Return the share of nodes, mean confidence and accuracy of each occupied bin."""
    logits, labels = _checked(logits, labels)
    check_whole(bins=bins)
    confidence = special.softmax(logits, axis=1).max(axis=1)
    _, place, count = np.unique(np.ceil(confidence * bins), return_inverse=True, return_counts=True)
    right = np.bincount(place, logits.argmax(axis=1) == labels)
    return count / len(labels), np.bincount(place, confidence) / count, right / count


def score(logits: Any, labels: Any, bins: int = 20) -> Score:
    logits, labels = _checked(logits, labels)
    share, confidence, accuracy = reliability(logits, labels, bins)
    log_p, truth = special.log_softmax(logits, axis=1), np.eye(logits.shape[1])[labels]
    return Score(
        ece=float(share @ abs(accuracy - confidence)),
        accuracy=float(np.mean(logits.argmax(axis=1) == labels)),
        confidence=float(share @ confidence),
        log_loss=float(-(truth * log_p).sum(axis=1).mean()),
        brier=float(((np.exp(log_p) - truth) ** 2).sum(axis=1).mean()),
    )


def fit_temperature(logits: Any, labels: Any) -> float:
    """Return the divisor of the logits, from 0.01 to 100, that gives the lowest log-loss."""
    logits, labels = _checked(logits, labels)
    found = optimize.minimize_scalar(
        lambda power: score(logits / 10**power, labels).log_loss, bounds=(-2, 2), method="bounded"
    )
    return float(10**found.x)
