"""The node-level step: move each node a little towards its predicted class's centroid."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ...checks import finite_array
from ...errors import InputError
from .inputs import check_node_order, edge_list, indices, node_set

# Centroids are far longer than representations, so the useful steps are tiny.
_STRENGTHS = np.geomspace(1e-5, 0.5, 48)
_RATIOS = (0, 0.1, 0.25, 0.5, 0.75, 0.9)


class _Step:
    """Logits are linear in g: the plain ones, plus g times `pull`."""

    def __init__(self, z: Any, w: Any, b: Any, edges: Any, train: Any, towards: Any = None) -> None:
        check_node_order(z=z)
        z, w = finite_array("z", z, 2), finite_array("W", w, 2)
        b = np.zeros(w.shape[1]) if b is None else finite_array("b", b, 1)
        if w.shape != (z.shape[1], len(b)) or len(b) < 2:
            raise InputError("W must be (width of z, classes); for a Linear layer pass weight.T")
        self.logits = z @ w + b
        if towards is None:
            towards = self.logits.argmax(axis=1)
        if len(classes := indices(towards, "towards", len(b))) != len(z):
            raise InputError("towards needs a class for each node")
        self.pull = (w.T[classes] - z) @ w
        self.train, self.near = np.zeros((2, len(z)), bool)
        self.train[node_set(train, "train_mask", len(z))] = True
        pairs = edge_list(edges, len(z))
        self.near[pairs[:, self.train[pairs].any(axis=0)]] = True

    def at(self, alpha: float, beta: float, *, nodes: Any = slice(None)) -> torch.Tensor:
        g = np.where(self.train[nodes], 0, np.where(self.near[nodes], alpha, beta))
        return torch.from_numpy(self.logits[nodes] + g[:, None] * self.pull[nodes])


def calibrate(
    z: Any,
    W: Any,
    b: Any,
    edges: Any,
    train_mask: Any,
    alpha: float,
    beta: float,
    *,
    towards: Any = None,
) -> torch.Tensor:
    """Return the logits of (1 - g) z + g W[:, c], where c is the predicted class.

    g is 0 for training nodes, `alpha` for their neighbours and `beta` for the others. `z` is the
    final layer's input after aggregation, and `W` is (width, classes). `edges` is (2, edges), or
    an object with `edge_index`. `towards` replaces c, for a placebo. The result has no gradient,
    and is on the device of `z`.
    """
    if not 0 <= alpha <= beta <= 1:
        raise InputError("the strengths must have 0 <= alpha <= beta <= 1")
    logits = _Step(z, W, b, edges, train_mask, towards).at(alpha, beta)
    return logits.to(z) if isinstance(z, torch.Tensor) and z.is_floating_point() else logits


def tune(
    z: Any, W: Any, b: Any, edges: Any, train_mask: Any, validation_mask: Any, labels: Any
) -> tuple[float, float]:
    """Return the alpha and beta of lowest validation log-loss. The grid is ours, and holds 0."""
    step = _Step(z, W, b, edges, train_mask)
    count, classes = step.logits.shape
    nodes = node_set(validation_mask, "validation_mask", count)
    check_node_order(labels=labels)
    labels = finite_array("labels", labels, 1)
    if len(labels) != count or step.train[nodes].any():
        raise InputError("give a label for each node, and validation nodes apart from training's")
    known = torch.from_numpy(indices(labels[nodes], "validation labels", classes))
    grid: list[tuple[float, float]] = [
        (0.0, 0.0),
        *((ratio * g, g) for g in _STRENGTHS.tolist() for ratio in _RATIOS),
    ]
    return min(grid, key=lambda pair: float(cross_entropy(step.at(*pair, nodes=nodes), known)))
