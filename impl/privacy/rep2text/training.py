"""Teacher-forced training of the adapter, and of the decoder's low-rank updates."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import get_cosine_schedule_with_warmup

from ...errors import InputError
from ...progress import track
from .adapter import Adapter
from .reader import Reader
from .recipe import Recipe


def train(
    adapter: Adapter,
    reader: Reader,
    vectors: Tensor,
    texts: Sequence[str],
    recipe: Recipe,
    seed: int,
) -> None:
    """The optimiser, warm-up and clipping are the authors'. The cosine decay is reconstructed."""
    rng = np.random.default_rng(seed)
    tokens = [[*reader.tokens(text), reader.end] for text in texts]
    sizes = np.array([len(row) for row in tokens])
    if sizes.max() > reader.room(recipe.soft_tokens):
        raise InputError(f"a sequence of {sizes.max()} tokens does not fit the decoder's window")
    batches = [batch for _ in range(recipe.epochs) for batch in _epoch(sizes, recipe.batch, rng)]
    weights = [*adapter.parameters(), *reader.updates.parameters()]
    optimiser = torch.optim.AdamW(weights, recipe.lr, (0.9, 0.95), weight_decay=0.01, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimiser, int(0.15 * len(batches)), len(batches))
    with reader.running(), torch.enable_grad():
        for batch in track(batches, "training the inverter"):
            kept = rng.random((len(batch), adapter.w1.out_features)) >= recipe.dropout
            mask = torch.tensor(kept, device=reader.device) / (1 - recipe.dropout)
            soft = adapter(vectors[batch].to(reader.device), mask)
            logits, wanted = reader.logits(soft, [tokens[index] for index in batch])
            loss = nn.functional.cross_entropy(
                logits, wanted, label_smoothing=recipe.label_smoothing
            )
            if not math.isfinite(loss.item()):
                raise InputError("the loss is not finite: lower lr, or load the decoder in float32")
            # Gradients pass through the decoder, and are kept only for our own weights.
            torch.autograd.backward(loss, inputs=weights)
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()


def _epoch(sizes: np.ndarray, batch: int, rng: np.random.Generator) -> list[list[int]]:
    """Batches in random order, each of nearly one length, so that little is spent on padding."""
    order = np.lexsort((rng.random(len(sizes)), sizes))
    return [order[at : at + batch].tolist() for at in rng.permutation(range(0, len(order), batch))]
