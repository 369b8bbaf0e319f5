"""What a readout could make of the features. The estimators are reconstructed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve
from torch import nn

from ...checks import Floats, as_floats, check_positive, finite_array
from ...errors import InputError
from .checks import centred


def probe_scores(
    train: ArrayLike, labels: ArrayLike, test: ArrayLike, *, penalty: float = 0.01
) -> Floats:
    """Fit a ridge probe to the training labels, and score each class for each row of `test`.

    `penalty` is relative to the scatter's mean eigenvalue, so the features' scale has no effect.
    """
    check_positive(penalty=penalty)
    rows, classes = centred(train, labels)
    queries, width = finite_array("test", test, 2), rows.shape[1]
    if queries.shape[1] != width:
        raise InputError(f"training features are {width} wide, and test ones {queries.shape[1]}")
    targets = (classes[:, None] == np.arange(classes.max() + 1)).astype(float)
    scatter = rows.T @ rows
    ridge = penalty * scatter.trace() / width or 1.0
    weights = solve(scatter + ridge * np.eye(width), rows.T @ targets, assume_a="pos")
    scores: Floats = (queries - as_floats("train", train).mean(0)) @ weights + targets.mean(0)
    return scores


def alignment(features: ArrayLike, labels: ArrayLike) -> float:
    """Centred alignment of the last layer's tangent kernel with the labels' kernel, 0 to 1."""
    rows, classes = centred(features, labels)
    onehot = (classes[:, None] == np.unique(classes)).astype(float)
    onehot -= onehot.mean(0)
    norms = np.linalg.norm(rows.T @ rows) * np.linalg.norm(onehot.T @ onehot)
    return float(np.square(rows.T @ onehot).sum() / norms) if norms else 0.0


@contextmanager
def frozen_encoder(model: nn.Module, head: nn.Module) -> Iterator[None]:
    """The lazy account as a baseline: inside the block only the head gets gradients.

    Running statistics are not parameters: keep BatchNorm in evaluation mode to freeze it too.
    """
    if head not in model.modules():
        raise InputError("head must be a layer inside the model")
    kept = set(head.parameters())
    frozen = [p for p in model.parameters() if p.requires_grad and p not in kept]
    try:
        for parameter in frozen:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(True)
