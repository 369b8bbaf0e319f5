"""The method's formulas, on gradients flattened over all parameters. They are the paper's."""

import math

import torch
from torch import Tensor

from ...checks import check_positive
from ...errors import InputError

STABILISER = 1e-8
SHORTEST = 1e-6
"""A direction no longer than this is rounding noise, and is not followed."""


def without(vector: Tensor, retain: Tensor, stabiliser: float = STABILISER) -> Tensor:
    """Return `vector` less its component along `retain`."""
    square = float(retain @ retain) + stabiliser
    return torch.add(vector, retain, alpha=-float(retain @ vector) / square if square else 0)


def length(vector: Tensor) -> float:
    return math.sqrt(float(vector @ vector))


def cosine(first: Tensor, second: Tensor) -> float | None:
    """None if either vector is zero."""
    lengths = length(first) * length(second)
    return float(first @ second) / lengths if lengths else None


def perturbation(
    forget: Tensor, retain: Tensor, rho: float, *, stabiliser: float = STABILISER
) -> Tensor:
    """Return the step of length `rho` that gains most on `forget` and nothing on `retain`.

    It is zero where the gradients are parallel.
    """
    _check(rho, forget, retain)
    return standard_perturbation(without(forget, retain, stabiliser), rho)


def standard_perturbation(forget: Tensor, rho: float) -> Tensor:
    """Return min-max's step: `rho` along the forget gradient."""
    _check(rho, forget)
    size = length(forget)
    return forget * (rho / size if size > SHORTEST else 0)


def _check(rho: float, *gradients: Tensor) -> None:
    check_positive(rho=rho)
    for gradient in gradients:
        if gradient.ndim != 1 or not len(gradient) or gradient.shape != gradients[0].shape:
            raise InputError("gradients must be flat vectors of one length, and not empty")
        if not gradient.isfinite().all():
            raise InputError("gradients must be finite")
