"""Fits, applies, saves and loads an inverter between two language models."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from ...checks import Floats, as_floats, check_whole
from ...digests import derive_seed, digest
from ...errors import InputError, UndecidableError
from ...models.artefacts import Arrays, artefact
from ...models.types import needs_weights
from ...progress import track
from ...saving import FilePath, save_arrays, saved_arrays
from ...seeding import seeded
from .adapter import Adapter
from .audit import Audit
from .pieces import Documents, Piece, checked_texts, cut, passages_by_name
from .reader import Reader
from .recipe import Recipe
from .training import train

# Scoring holds logits for every token, and writing for one token a row.
_ROWS, _WRITTEN_ROWS = 8, 64


class _Trained(nn.Module):
    def __init__(self, adapter: Adapter, updates: nn.ModuleList) -> None:
        super().__init__()
        self.adapter, self.updates = adapter, updates


class Rep2Text:
    """Reads a text back from the target's hidden state at its last token.

    Args:
        target: The model whose states are read. It may be the decoder too.
        decoder: The frozen model that writes the text.
        layer: The block whose output is read, from 0, or a relative depth. By default the state
            after a third of the blocks (reconstructed from the paper's 10 of 32).
    """

    def __init__(
        self,
        target: Any,
        decoder: Any,
        layer: int | float | None = None,
        *,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        self.target = needs_weights(target, "Rep2Text")
        self.decoder = needs_weights(decoder, "Rep2Text")
        if not decoder.end_tokens:
            raise InputError(f"{decoder.name} has no end token, so it cannot be the decoder")
        third = max(round(target.layers / 3) - 1, 0)
        try:
            self.layer: int = target.layer_index(third if layer is None else layer)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.recipe, self.seed = recipe or Recipe(), seed
        self._reader = Reader(decoder, self.recipe.instruction)
        self._state: Arrays = {}

    @property
    def sequences_seen(self) -> int:
        """How many sequences it was trained on."""
        return int(self._fitted()["sequences"])

    @property
    def fingerprint(self) -> str:
        return digest(self._setting(), self._fitted())

    def vectors(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return the target's state at each text's last token, before any final norm."""
        return np.asarray(self.target.hidden_states(checked_texts(texts), [self.layer])[:, 0])

    def training_pieces(self, texts: Sequence[str]) -> list[Piece]:
        """Return the sequences that `fit` cuts from these texts."""
        lengths = self.recipe.lengths
        pieces = cut(
            self.target, checked_texts(texts), lengths, self.recipe.sequences, seed=self.seed
        )
        if len(pieces) < 2:
            raise UndecidableError(f"the texts are too few or short for sequences of {lengths}")
        return pieces

    def fit(self, texts: Sequence[str]) -> Self:
        """Train a new adapter. Keep whole documents out of `texts` for the audit."""
        return self._train(checked_texts(texts), self.recipe, {}, rank=0)

    def tune_decoder(self, texts: Sequence[str], *, rank: int = 8, lr: float = 2e-4) -> Self:
        """The paper's second stage: go on training, with LoRA on the decoder's blocks.

        The rank and learning rate are ours. The decoder itself is left as it is.
        """
        check_whole(rank=rank)
        if self._fitted()["rank"]:
            raise InputError("the decoder is tuned already: call fit to start again")
        return self._train(checked_texts(texts), replace(self.recipe, lr=lr), self._state, rank)

    def invert(self, vectors: ArrayLike, max_new_tokens: int | None = None) -> list[str]:
        """Write each vector's text greedily, by default up to twice the longest training length."""
        most = 2 * max(self.recipe.lengths) if max_new_tokens is None else max_new_tokens
        check_whole(max_new_tokens=most)
        most = int(min(most, self._reader.room(self.recipe.soft_tokens)))
        with self._reader.running(), torch.no_grad():
            batches = track(self._checked(vectors).split(_WRITTEN_ROWS), "inverting")
            return [t for rows in batches for t in self._reader.greedy(self._soft(rows), most)]

    def log_likelihood(self, vectors: ArrayLike, texts: Sequence[str]) -> Floats:
        """Return the log-probability that each vector's reconstruction starts with its text."""
        rows, tokens = self._checked(vectors), list(map(self._reader.tokens, checked_texts(texts)))
        if len(rows) != len(tokens):
            raise InputError(f"got {len(rows)} vectors for {len(tokens)} texts")
        if not all(0 < len(row) <= self._reader.room(self.recipe.soft_tokens) for row in tokens):
            raise InputError("a text is empty, or does not fit the decoder's window")
        totals = []
        with self._reader.running(), torch.no_grad():
            for start in track(range(0, len(rows), _ROWS), "scoring"):
                part = tokens[start : start + _ROWS]
                logits, wanted = self._reader.logits(self._soft(rows[start : start + _ROWS]), part)
                losses = nn.functional.cross_entropy(logits, wanted, reduction="none")
                totals += [-float(row.sum()) for row in losses.split(list(map(len, part)))]
        return np.array(totals)

    def audit(
        self, held_out: Documents, *, lengths: Sequence[int] | None = None, per_pair: int = 1
    ) -> Audit:
        """Measure leakage beside the swapped-vector floor. A document is a text or its passages.

        `per_pair` is how many matched sequences each two documents give at most.
        """
        documents = passages_by_name(held_out)
        passages = [passage for document in documents.values() for passage in document]
        if seen := int(np.isin(_marks(passages), self._fitted()["seen"]).sum()):
            raise InputError(f"{seen} of the held-out texts were given for training")
        return Audit(self, documents, self.recipe.lengths if lengths is None else lengths, per_pair)

    def save(self, path: FilePath) -> None:
        """Write one safetensors file: weights, settings, and a hash of each training text."""
        settings = {"layer": self.layer, "seed": self.seed, "recipe": asdict(self.recipe)}
        models = {"target": self.target.fingerprint, "decoder": self.decoder.fingerprint}
        save_arrays(path, "rep2text", self._fitted(), settings | models)

    @classmethod
    def load(cls, path: FilePath, target: Any, decoder: Any, *, same_models: bool = True) -> Self:
        """Read what `save` wrote.

        Other models than it was trained with are refused, since an audit of them would miss
        leakage. `same_models=False` allows them, as for the same weights in another dtype.
        """
        with saved_arrays(path, "rep2text") as (state, settings):
            recipe = Recipe(**settings["recipe"])
            loaded = cls(target, decoder, settings["layer"], recipe=recipe, seed=settings["seed"])
            for role, model in (("target", target), ("decoder", decoder)):
                if same_models and model.fingerprint != settings[role]:
                    raise InputError(
                        f"{path} was trained with another {role}, or in another dtype: "
                        "fit again, or pass same_models=False"
                    )
            loaded._adopt(state)
        return loaded

    def _train(self, texts: list[str], recipe: Recipe, start: Arrays, rank: int) -> Self:
        def build() -> dict[str, Any]:
            pieces = [piece.text for piece in self.training_pieces(texts)]
            vectors = torch.tensor(self.vectors(pieces))
            reader = Reader(self.decoder, recipe.instruction)
            parts = self._parts(rank)
            adapter, reader.updates = parts.adapter, parts.updates
            if start:
                parts.load_state_dict(_weights(start), strict=False)
            else:
                adapter.standardise_by(vectors)
            train(adapter, reader, vectors, pieces, recipe, derive_seed(self.seed, rank))
            return {name: value.cpu().numpy() for name, value in parts.state_dict().items()} | {
                "rank": rank,
                "sequences": max(len(pieces), start.get("sequences", 0)),
                "seen": np.union1d(_marks(texts), start.get("seen", _marks([]))),
            }

        self._adopt(artefact(self.target.cache, build, self._setting(), recipe, rank, start, texts))
        return self

    def _parts(self, rank: int) -> _Trained:
        reader = self._reader
        with seeded(derive_seed(self.seed)):
            width, gain = reader.embed([0]).shape[-1], reader.embedding_size()
            adapter = Adapter(self.target.width, width, self.recipe.soft_tokens, gain)
            parts = _Trained(adapter, reader.new_updates(rank))
        return parts.to(reader.device)

    def _adopt(self, state: Arrays) -> None:
        parts = self._parts(int(state["rank"]))
        parts.load_state_dict(_weights(state))
        self._adapter, self._reader.updates, self._state = parts.adapter, parts.updates, state

    def _setting(self) -> list[object]:
        models = [self.target.fingerprint, self.decoder.fingerprint, self._reader.device.type]
        return [*models, self.layer, self.recipe, self.seed]

    def _fitted(self) -> Arrays:
        if not self._state:
            raise InputError("this inverter is not trained: call fit, or Rep2Text.load")
        return self._state

    def _checked(self, vectors: ArrayLike) -> Tensor:
        self._fitted()
        rows = torch.tensor(as_floats("vectors", vectors).astype(np.float32))
        if rows.shape[1:] != (self.target.width,) or not len(rows) or not rows.isfinite().all():
            wanted = f"expected finite vectors of shape (rows, {self.target.width})"
            raise InputError(f"{wanted}, got {tuple(rows.shape)}")
        return rows

    def _soft(self, rows: Tensor) -> Any:
        return self._adapter(rows.to(self._reader.device))


def _weights(state: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(value) for name, value in state.items() if "." in name}


def _marks(texts: Sequence[str]) -> NDArray[np.int64]:
    return np.array([derive_seed(text) for text in texts if text.strip()], np.int64)
