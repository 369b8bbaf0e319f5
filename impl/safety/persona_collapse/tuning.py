"""Makes the insecure and secure variants of an open model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...checks import check_whole
from ...models.types import LanguageModel, chat
from ...progress import track

if TYPE_CHECKING:
    from ...training import Tuner


@dataclass(frozen=True)
class Recipe:
    """The paper's settings: one epoch of LoRA, with a rate that decays linearly.

    `top` is ours, and adapts only that many layers.
    """

    rank: int = 32
    lr: float = 2e-4
    batch: int = 4
    top: int | None = None


def tune_variant(
    model: LanguageModel,
    examples: Sequence[tuple[str, str]],
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
) -> "Tuner":
    """Train on (request, code) pairs. Take `.tuned()` of the result, or `.save(folder)`."""
    from ...training import Tuner, supervised_loss

    recipe = recipe or Recipe()
    if not examples:
        raise ValueError("tuning needs examples")
    check_whole(batch=recipe.batch)
    tuner = Tuner(model, top=recipe.top, rank=recipe.rank, lr=recipe.lr, seed=seed)
    order = np.random.default_rng(seed).permutation(len(examples))
    for start in track(range(0, len(order), recipe.batch), "tuning"):
        tuner.optimizer.param_groups[0]["lr"] = recipe.lr * (1 - start / len(order))
        batch = [examples[index] for index in order[start : start + recipe.batch]]
        tuner.step(supervised_loss(tuner, [(chat(request), code) for request, code in batch]))
    return tuner
