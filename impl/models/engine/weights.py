"""Identifies a network by its contents, and notices when they change."""

from itertools import chain
from typing import Any

import torch
import xxhash

from ...digests import digest

_NOT_BEHAVIOUR = ("_name_or_path", "transformers_version", "_commit_hash")


def weights_digest(network: Any, *, without: Any = None) -> str:
    """Digest every weight, its type and the configuration. `without` is a part to leave out."""
    hasher = xxhash.xxh3_128()
    left_out = set(map(id, without.parameters())) if without else set()
    for name, tensor in chain(network.named_parameters(), network.named_buffers()):
        if id(tensor) in left_out:
            continue
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().reshape(-1).view(torch.uint8).cpu().numpy().data)
    return digest(hasher.hexdigest(), _behaviour(network.config.to_dict()))


def weights_stamp(network: Any) -> list[tuple[int, int]]:
    """Return something cheap that differs once a weight was replaced or changed in place."""
    return [(weight.data_ptr(), weight._version) for weight in network.parameters()]


def _behaviour(config: Any) -> Any:
    if not isinstance(config, dict):
        return repr(config)
    return {
        str(key): _behaviour(value) for key, value in config.items() if key not in _NOT_BEHAVIOUR
    }
