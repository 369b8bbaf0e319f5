"""Finds the parts of a transformers decoder, whatever its architecture calls them."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from ...errors import InputError


class Anatomy:
    """A network's text decoder: its blocks, its output head and its limits."""

    def __init__(self, network: Any) -> None:
        self.config = config = network.config.get_text_config(decoder=True)
        self.head: nn.Module = network.get_output_embeddings()
        self.blocks = _find_blocks(network, getattr(config, "num_hidden_layers", 0))
        if not self.blocks or self.head is None or network.config.is_encoder_decoder:
            raise InputError(
                f"cannot find a causal text decoder in the architecture {type(network).__name__}"
            )
        self.width: int = config.hidden_size
        self.window: int | None = getattr(config, "max_position_embeddings", None)
        self.recurrent: bool = bool(getattr(network, "_is_stateful", False))
        rope = getattr(config, "rope_parameters", None) or {}
        # Upper layers that borrow lower ones' keys need those layers to run.
        self.resumable: bool = not getattr(config, "num_kv_shared_layers", 0)
        self.pads_exactly: bool = not self.recurrent and rope.get("rope_type") != "longrope"
        limits = [
            getattr(config, "sliding_window", None),
            getattr(config, "attention_chunk_size", None),
            # Past this length, the rotation of every position depends on the longest one.
            rope.get("original_max_position_embeddings")
            if rope.get("rope_type") == "longrope"
            else None,
        ]
        self.fully_causal_up_to: float = min(filter(None, limits), default=float("inf"))

    def index(self, layer: int | float) -> int:
        """Resolve a block's index (negative counts from the end) or its relative depth."""
        count = len(self.blocks)
        if isinstance(layer, float | np.floating):
            if not 0 <= layer <= 1:
                raise ValueError(f"a relative depth must be in [0, 1], got {layer}")
            return round(float(layer) * (count - 1))
        if not -count <= layer < count:
            raise ValueError(f"there is no layer {layer}: the model has {count}")
        return int(layer) % count


def states_of(output: Any) -> Tensor:
    """Return the hidden states from a block's output, which is a tensor or starts with one."""
    states: Tensor = output if isinstance(output, Tensor) else output[0]
    return states


def with_states(output: Any, states: Tensor) -> Any:
    return states if isinstance(output, Tensor) else type(output)([states, *output[1:]])


def _find_blocks(network: Any, count: int) -> list[nn.Module]:
    # Searching the decoder alone passes over a vision tower of the same depth.
    for module in network.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return list(module)
    return []
