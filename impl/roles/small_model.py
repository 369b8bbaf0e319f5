"""What the encoder-style models share: loading, batching by length, and caching by content."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..digests import digest, source_digest
from ..errors import InputError
from ..models.cache import Cache
from ..models.checkpoint import choose_device, choose_dtype, load_checkpoint
from ..models.engine.linear import fast_linears
from ..models.engine.patching import forwards_replaced
from ..models.engine.weights import weights_digest
from ..models.loading import CacheChoice
from ..provenance import local_description

Tokens = dict[str, list[int]]
_TOKENS_PER_BATCH = 1024


class SmallModel:
    """A network that maps each tokenised input to a vector. Takes `load_model`'s arguments."""

    auto_class: Any

    def __init__(
        self,
        spec: str,
        cache: CacheChoice = True,
        *,
        device: str | None = None,
        dtype: str | None = None,
        **_: Any,
    ) -> None:
        if spec.startswith("openai:"):
            raise InputError(f"{type(self).__name__} takes a hub id or a folder, not an endpoint")
        place = choose_device(device)
        self.network, self.tokenizer = load_checkpoint(
            spec, self.auto_class, place, choose_dtype(dtype, place)
        )
        self.tokenizer.split_special_tokens = True
        self.name, self.cache = spec, Cache.at(cache)
        self.usage: Counter[str] = Counter()
        self.notes: set[str] = set()
        self.fingerprint = digest(
            weights_digest(self.network), self.tokenizer.backend_tokenizer.to_str()
        )
        positions = getattr(self.network.config, "max_position_embeddings", None)
        self.window: int = min(positions or 2**30, self.tokenizer.model_max_length)
        self._shelf = digest(self.fingerprint, place.type, source_digest([Path(__file__).parent]))

    def describe(self) -> dict[str, Any]:
        network = self.network
        return local_description(self.name, self.fingerprint, network.dtype, network.device)

    def tokenise(self, *texts: Sequence[str]) -> list[Tokens]:
        """Tokenise texts, or pairs of them, without cutting any."""
        if isinstance(texts[0], str):
            raise TypeError("expected a list of texts, got one string: wrap it in a list")
        columns = self.tokenizer(*map(list, texts), verbose=False) if len(texts[0]) else {}
        return [
            {name: column[row] for name, column in columns.items()} for row in range(len(texts[0]))
        ]

    def run(
        self, inputs: Sequence[Tokens], read: Callable[[Any], Tensor], *settings: object
    ) -> list[NDArray[np.float32]]:
        """Return a vector per input. `read` takes a padded batch; `settings` join the cache key."""

        def compute(absent: list[int]) -> Iterator[list[tuple[int, bytes]]]:
            self.usage["computed"] += len(absent)
            order = sorted(absent, key=lambda index: -len(inputs[index]["input_ids"]))
            linears, start = fast_linears(self.network), 0
            while start < len(order):
                size = max(1, _TOKENS_PER_BATCH // len(inputs[order[start]]["input_ids"]))
                members, start = order[start : start + size], start + size
                batch = self.tokenizer.pad(
                    [inputs[i] for i in members], padding_side="right", return_tensors="pt"
                )
                with forwards_replaced(linears), torch.inference_mode():
                    vectors = read(batch.to(self.network.device)).float().cpu().numpy()
                yield [
                    (index, vector.tobytes())
                    for index, vector in zip(members, vectors, strict=True)
                ]

        self.usage["requests"] += len(inputs)
        shared = digest(settings)
        stored = self.cache.through(
            self._shelf, [digest(shared, one) for one in inputs], compute, "encoding"
        )
        return [np.frombuffer(value or b"", np.float32) for value in stored]
