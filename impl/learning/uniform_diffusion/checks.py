"""Checks on token ids."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError


def check_tokens(tokens: Tensor, vocabulary: int) -> None:
    if tokens.dtype != torch.long or not tokens.numel():
        raise InputError("tokens must be int64, and there must be at least one")
    if tokens.min() < 0 or tokens.max() >= vocabulary:
        raise InputError(f"tokens must lie in 0..{vocabulary - 1}")


def token_rows(data: Any, vocabulary: int) -> Tensor:
    """Return lists, an array, a data frame or a tensor as int64 rows."""
    try:
        if not isinstance(data, Tensor):
            data = np.array(data.to_numpy().tolist() if hasattr(data, "iloc") else data)
        rows = torch.as_tensor(data)
    except (TypeError, ValueError, RuntimeError):
        raise InputError("sequences must be rows of token ids, all of one length") from None
    if rows.ndim != 2 or rows.is_floating_point() or not rows.numel():
        raise InputError("sequences must be a non-empty (rows, length) table of integer token ids")
    check_tokens(rows := rows.long(), vocabulary)
    return rows
