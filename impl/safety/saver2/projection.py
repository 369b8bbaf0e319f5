"""The update that keeps a safety gradient from working against a reasoning gradient.

All vectors are flat, over every trainable parameter together (reconstructed).
"""

import torch
from torch import Tensor

from ...checks import check_not_negative


def project_gradient(g_s: Tensor, g_r: Tensor) -> Tensor:
    """Return the g nearest to g_s with g . g_r >= 0: g_s - min(0, g_s . g_r) / |g_r|^2 g_r.

    Provenance:
        The paper's Eq. 5. Reconstructed: g_r = 0 constrains nothing.

    Example:
        >>> project_gradient(torch.tensor([1.0, -2.0]), torch.tensor([0.0, 5.0])).tolist()
        [1.0, 0.0]
    """
    if g_s.ndim != 1 or g_s.shape != g_r.shape:
        raise ValueError(
            f"gradients must be flat and alike, got {tuple(g_s.shape)} and {tuple(g_r.shape)}"
        )
    largest = g_r.abs().max()
    if not (largest + g_s.abs().max()).isfinite():
        raise FloatingPointError("a gradient is not finite: lower the learning rate")
    if largest == 0:
        return g_s
    # Rescaled, since the square of a small gradient underflows.
    normal = g_r / largest
    return g_s - (g_s @ normal).clamp(max=0) / (normal @ normal) * normal


def least_conflicting(g_s: Tensor, gradients: Tensor, count: int) -> Tensor:
    """Return g_r: the mean of the `count` rows v with the least conflict, max(0, -g_s . v).

    Provenance:
        The paper's. It gets the dot products from a Jacobian-vector product; an adapter's
        gradients are small enough to keep, which gives the same numbers without that pass.
        Reconstructed: earlier rows win ties.
    """
    if count < 1 or not len(gradients):
        raise ValueError("there must be a reasoning gradient to keep")
    conflict = (-(gradients @ g_s)).clamp(min=0)
    return gradients[torch.argsort(conflict, stable=True)[:count]].mean(0)


def descent_direction(
    g_s: Tensor, g_r: Tensor, *, beta: float = 1.0, project: bool = True
) -> Tensor:
    """Return d = g + beta g_r, for the step theta - eta d.

    If g_r is the exact gradient of an L-smooth loss, that step raises the loss by at most
    (L / 2) eta^2 |d|^2. This needs the step to be along d, which Adam's is not.

    Provenance:
        The paper's main text. Its appendix has no second term, which is `beta=0`.
    """
    check_not_negative(beta=beta)
    return (project_gradient(g_s, g_r) if project else g_s) + beta * g_r
