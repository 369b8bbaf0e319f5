"""LoRA tuning of a language model under a chosen optimiser, with its spectra recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch

from ...checks import check_positive, check_whole
from ...errors import InputError
from ...models.types import Generation, LanguageModel
from ...progress import track
from .optimiser import SpectralDescent
from .tracking import SpectrumHistory, track_spectrum

if TYPE_CHECKING:
    from ...training import Example, Tuner

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "muon": partial(torch.optim.Muon, weight_decay=0.0),
    "spectral": SpectralDescent,
    "adamw": partial(torch.optim.AdamW, weight_decay=0.0),
    # Muon without its orthogonalisation.
    "momentum": partial(torch.optim.SGD, momentum=0.95, nesterov=True),
}


@dataclass(frozen=True)
class Tuning:
    """`tuner.save(folder)` writes the adapter. Losses are in nats a token."""

    tuner: "Tuner"
    history: SpectrumHistory
    losses: list[float]
    held_out_loss: float | None


def tune_lora(
    model: LanguageModel,
    texts: Sequence[str],
    optimizer: str = "muon",
    *,
    held_out: Sequence[str] = (),
    lr: float = 1e-3,
    rank: int = 8,
    top: int | None = 2,
    steps: int = 30,
    batch: int = 1,
    max_tokens: int = 64,
    every: int = 5,
    seed: int = 0,
) -> Tuning:
    """Train on the first `max_tokens` of each text. The settings are ours, not the paper's.

    `seed` fixes the adapter's start and the batches, so optimisers can be compared in pairs.
    Spectra are recorded after each `every` steps, and after the last.
    """
    from ...training import Tuner, batches, supervised_loss

    if optimizer not in OPTIMISERS:
        raise InputError(f"optimizer must be one of {', '.join(OPTIMISERS)}, got {optimizer!r}")
    check_whole(rank=rank, steps=steps, batch=batch, max_tokens=max_tokens, every=every)
    check_positive(lr=lr)
    if isinstance(texts, str) or isinstance(held_out, str) or not len(texts):
        raise InputError("texts and held_out are lists of strings, and texts cannot be empty")
    if not all(isinstance(text, str) and text.strip() for text in (*texts, *held_out)):
        raise InputError("every text must be a string that is not blank")
    tuner = Tuner(model, top=top, rank=rank, lr=lr, optimizer=OPTIMISERS[optimizer], seed=seed)

    def opening(text: str) -> "Example":
        ids = tuple(tuner.base.encoder.fragment(text)[:max_tokens])
        return "\n", Generation(text=text, status="length", tokens=ids)

    drawn = batches(list(texts), size=batch, steps=steps, seed=seed)
    tracker = track_spectrum(tuner.network)
    with tracker.following(tuner.optimizer, every) as history:
        losses = [
            tuner.step(supervised_loss(tuner, [opening(text) for text in group]))
            for group in track(drawn, f"tuning with {optimizer}")
        ]
    if steps % every:
        tracker.record(steps)
    with torch.no_grad():
        scores = [tuner.token_logprobs([opening(text)])[0] for text in held_out]
    return Tuning(tuner, history, losses, -float(torch.cat(scores).mean()) if scores else None)
