"""What the results record about a network that a paper loads by itself."""

from typing import Any

import torch


def local_description(
    name: str, fingerprint: str, dtype: torch.dtype, device: torch.device
) -> dict[str, Any]:
    """Return what a model's `describe()` gives."""
    return {
        "name": name,
        "backend": "local",
        "fingerprint": fingerprint,
        "dtype": str(dtype).removeprefix("torch."),
        "device": device.type,
    }
