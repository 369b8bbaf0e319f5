"""Fine-tuning, with or without explanation supervision. All of it is reconstructed."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, layer_norm, mse_loss, normalize

from ...batching import epoch_batches
from ...checks import check_positive, check_whole
from ...errors import InputError
from ...progress import track
from .backbone import Backbone
from .classifier import TEMPERATURE, Classifier, States
from .examples import Examples


@dataclass(frozen=True)
class Recipe:
    """AdamW's settings. Use a learning rate of 1e-5 when all of CLIP trains."""

    epochs: int = 3
    lr: float = 1e-4
    batch: int = 16
    explanation_share: float = 0.2

    def __post_init__(self) -> None:
        check_whole(epochs=self.epochs, batch=self.batch)
        check_positive(lr=self.lr)
        if not 0 <= self.explanation_share <= 1:
            raise InputError("explanation_share must be from 0 to 1")


def fit_classifier(
    base: Backbone,
    examples: Examples,
    recipe: Recipe | None = None,
    *,
    explain: bool = False,
    states: States | None = None,
    seed: int = 0,
) -> Classifier:
    """Train to predict, and with `explain` to match the examples' maps too.

    The batches depend on the recipe and seed alone. `states` reuses `base.states(examples.images)`.
    """
    check_whole(0, seed=seed)
    recipe, classes = recipe or Recipe(), sorted(set(examples.labels))
    if len(classes) < 2:
        raise InputError("training needs images of at least two classes")
    maps = torch.from_numpy(examples.patch_maps(base.grid)).to(base.device) if explain else None
    states = states or base.states(examples.images)
    head = base.text_head(classes) if base.kind == "clip" else _means(base, examples, states)
    weights = {key: weight.clone().requires_grad_() for key, weight in base.weights.items()}
    model = Classifier(base, weights, classes, head, base.fingerprint)
    labels, share = model.indices(examples.labels), recipe.explanation_share
    optimiser = torch.optim.AdamW(weights.values(), lr=recipe.lr, fused=True)
    rng = np.random.default_rng(seed)
    batches = epoch_batches(len(labels), recipe.batch, recipe.epochs, rng)
    with torch.enable_grad():
        for rows in track(batches, "fine-tuning"):
            scores = model.similarities(states(rows))
            loss = cross_entropy(scores[:, 0] / TEMPERATURE, labels[rows])
            if maps is not None:
                own = scores[range(len(rows)), 1:, labels[rows]]
                mismatch = mse_loss(_standardised(own), _standardised(maps[rows].flatten(1)))
                loss = (1 - share) * loss + share * mismatch
            if not loss.isfinite():
                raise InputError("training diverged: lower the learning rate")
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    return replace(model, weights={key: weight.detach() for key, weight in weights.items()})


def _standardised(maps: Tensor) -> Tensor:
    return layer_norm(maps, maps.shape[-1:], eps=1e-12)


@torch.no_grad()
def _means(base: Backbone, examples: Examples, states: States) -> Tensor:
    """Without a text encoder, a class is its mean class token, less the mean of all classes."""
    batches = base.batches(len(examples.labels))
    tokens = torch.cat([base.upper(states(rows), base.weights)[:, 0] for rows in batches])
    labels = np.array(examples.labels)
    means = torch.stack([tokens[labels == name].mean(0) for name in sorted(set(examples.labels))])
    return normalize(means - means.mean(0), dim=-1)
