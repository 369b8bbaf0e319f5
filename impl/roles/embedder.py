"""Sentence embeddings."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModel

from ..errors import InputError
from ..models.checkpoint import locate
from .small_model import SmallModel, Tokens

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(SmallModel):
    """A sentence-transformers model, or any encoder with mean pooling.

    Example:
        >>> cat, kitten, tax = Embedder(DEFAULT_EMBEDDER).embed(["a cat", "a kitten", "tax law"])
        >>> bool(cat @ kitten > cat @ tax)
        True
    """

    auto_class = AutoModel

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return unit vectors, (texts, width). A long text is the mean of its windows."""
        windows = [self._windows(tokens) for tokens in self.tokenise(texts)]
        vectors = iter(self.run([w for text in windows for w in text], self._pool, self._pooling))
        sums = [sum(next(vectors) * len(w["input_ids"]) for w in text) for text in windows]
        stacked = np.array(sums, np.float32).reshape(len(texts), self.network.config.hidden_size)
        return np.asarray(stacked / np.linalg.norm(stacked, axis=1, keepdims=True))

    @cached_property
    def _pooling(self) -> str:
        folder = locate(self.name)
        if (modules := folder / "modules.json").exists() and "Dense" in modules.read_text("utf-8"):
            raise InputError(f"{self.name} has a projection layer, which is not supported")
        file = folder / "1_Pooling" / "config.json"
        config = json.loads(file.read_bytes()) if file.exists() else {}
        modes = [
            name.removeprefix("pooling_mode_")
            for name, on in config.items()
            if on is True and name.startswith("pooling_mode_")
        ]
        mode = str(config.get("pooling_mode") or "+".join(modes) or "mean")
        if mode not in ("mean", "mean_tokens", "cls", "cls_token"):
            raise InputError(f"{self.name} pools by {mode}; only mean and cls are supported")
        return mode.partition("_")[0]

    def _pool(self, batch: Any) -> Tensor:
        states: Tensor = self.network(**batch).last_hidden_state
        weights: Tensor = batch["attention_mask"][..., None]
        return (
            states[:, 0] if self._pooling == "cls" else (states * weights).sum(1) / weights.sum(1)
        )

    def _windows(self, tokens: Tokens) -> list[Tokens]:
        """Each window keeps the text's opening and closing token."""
        length, room = len(tokens["input_ids"]), self.window - 2
        if length <= self.window:
            return [tokens]
        return [
            {
                name: [column[0], *column[1:-1][start : start + room], column[-1]]
                for name, column in tokens.items()
            }
            for start in range(0, length - 2, room)
        ]
