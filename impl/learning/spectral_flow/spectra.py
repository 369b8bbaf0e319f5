"""Singular values of a low-rank product, and how evenly they are spread."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import entr
from torch import Tensor

from ...checks import Floats, as_floats
from ...errors import InputError


def product_spectrum(left: Tensor, right: Tensor) -> Floats:
    """Return the singular values of `left @ right`, largest first, without forming it.

    For (m, r) and (r, n) there are min(m, r, n) of them. Leading axes are a batch.
    """
    if min(left.ndim, right.ndim) < 2 or left.shape[-1] != right.shape[-2]:
        raise InputError(f"cannot multiply shapes {tuple(left.shape)} and {tuple(right.shape)}")
    # The factors are thin, and not every device has double precision.
    first, second = (
        torch.linalg.qr(factor.detach().cpu().double(), mode="r").R for factor in (left, right.mT)
    )
    core = first @ second.mT
    if not core.isfinite().all():
        raise InputError("a factor is not finite: lower the learning rate")
    return np.asarray(torch.linalg.svdvals(core))


def effective_rank(spectra: ArrayLike) -> Floats:
    """Return exp(entropy of the values' shares) over their number, along the last axis.

    It is 1 for equal values and 1/r for a single one. A zero product has none, and gives NaN.
    """
    values = as_floats("spectra", spectra)
    if not values.ndim or not values.shape[-1] or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("a spectrum is one or more finite values, none of them negative")
    with np.errstate(invalid="ignore"):
        shares = values / values.sum(-1, keepdims=True)
    return np.asarray(np.exp(entr(shares).sum(-1)) / values.shape[-1])
