"""The class-centroid step: the final layer's decay sets how far apart its columns are."""

from typing import Any

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import pdist
from torch import nn

from ...checks import check_not_negative, check_positive, finite_array
from ...errors import InputError
from .inputs import Array, indices


def param_groups(
    model: nn.Module,
    final_decay: float,
    *,
    decay: float = 5e-4,
    final_layer: nn.Module | None = None,
) -> list[dict[str, Any]]:
    """Return groups for `torch.optim.Adam`. AdamW would apply a different penalty.

    By default the final layer is the last one registered that holds a matrix.
    """
    check_not_negative(final_decay=final_decay, decay=decay)
    if final_layer is None:
        final_layer = _last_layer(model)
        if 1 < _matrices(final_layer) == _matrices(model):
            raise InputError("one child of the model holds all of its layers: pass final_layer")
    last = {id(p) for p in final_layer.parameters()}
    final = [p for p in model.parameters() if id(p) in last]
    if not final:
        raise InputError("final_layer must be a part of the model that has parameters")
    return [
        {"params": [p for p in model.parameters() if id(p) not in last], "weight_decay": decay},
        {"params": final, "weight_decay": final_decay},
    ]


def _matrices(module: nn.Module) -> int:
    return sum(p.ndim > 1 for p in module.parameters())


def _last_layer(model: nn.Module) -> nn.Module:
    layers = [child for child in model.children() if _matrices(child)]
    if not layers:
        raise InputError("cannot find the model's last layer: pass final_layer")
    last = layers[-1]
    container = isinstance(last, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    return _last_layer(last) if container else last


def centroid_separation(centroids: Any) -> Array:
    """Return the distance between each pair of columns. These are weights, not class means."""
    return np.asarray(pdist(finite_array("centroids", centroids, 2).T))


def fit_final_layer(z: Any, labels: Any, decay: float, *, steps: int = 100) -> Array:
    """Minimise mean cross-entropy plus decay / 2 times the squared weights, with no bias.

    This is our reconstruction of the theorem's setting, solved by Newton's method. It is for
    small training sets: the Hessian's side is classes x min(nodes, width), at most 5,000.
    """
    z = finite_array("z", z, 2)
    labels = indices(labels, "labels", 5000)
    check_positive(decay=decay)
    if len(z) != len(labels):
        raise InputError("give a label for each row of z")
    classes = labels.max() + 1
    if classes * min(z.shape) > 5000:
        raise InputError("classes x min(nodes, width) must be at most 5,000")
    basis = np.linalg.qr(z.T)[0]  # The optimum lies in the span of the rows.
    z, targets = z @ basis, np.eye(classes)[labels]
    nodes, width = z.shape

    def loss(w: Array) -> float:
        fit = (targets * special.log_softmax(z @ w, axis=1)).sum() / nodes
        return float(decay / 2 * (w**2).sum() - fit)

    w = np.zeros((width, classes))
    for _ in range(steps):
        p = special.softmax(z @ w, axis=1)
        gradient = z.T @ (p - targets) / nodes + decay * w
        if abs(gradient).max() < 1e-9 * decay:
            break
        weighted = (p[:, :, None] * z[:, None]).reshape(nodes, -1)
        within = linalg.block_diag(*((z.T * column) @ z for column in p.T))
        hessian = (within - weighted.T @ weighted) / nodes + decay * np.eye(w.size)
        step = np.linalg.solve(hessian, gradient.T.ravel()).reshape(classes, width).T
        while loss(w - step) > loss(w) + 1e-13:
            step /= 2
        w -= step
    return np.asarray(basis @ w)
