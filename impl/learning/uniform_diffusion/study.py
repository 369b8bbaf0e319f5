"""Paired comparisons: a replicate fixes the initial weights, batches and noise of every arm."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from ...digests import derive_seed, digest
from ...errors import InputError
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from ...seeding import seeded
from ...threads import one_thread
from .checks import token_rows
from .model import Diffusion, Output
from .network import Transformer
from .sampling import Corrector, sample
from .training import Loss, Recipe, negative_elbo, train


@dataclass
class Study:
    """Trains each arm on one thread, and keeps it in `cache`.

    Attributes:
        network: `Transformer`'s sizes, or a function that builds your network, under our seed.
            Your network is trained anew at each call, since its code cannot be seen to change.
    """

    data: Tensor
    held_out: Tensor
    vocabulary: int
    recipe: Recipe = field(default_factory=Recipe)
    network: dict[str, int] | Callable[[], nn.Module] = field(default_factory=dict)
    seed: int = 0
    device: str = "cpu"
    cache: Cache = field(default_factory=lambda: Cache(None))

    def __post_init__(self) -> None:
        self.data = token_rows(self.data, self.vocabulary)
        self.held_out = token_rows(self.held_out, self.vocabulary)
        if isinstance(self.network, nn.Module):
            raise InputError("each arm needs a new network: pass a function that builds one")

    def _untrained(self, output: Output, seed: int) -> Diffusion:
        with seeded(seed):
            given = self.network
            made = given() if callable(given) else Transformer(self.vocabulary, **given, seed=seed)
        return Diffusion(made.to(self.device), self.vocabulary, output)

    def _kept(self, build: Callable[[], dict[str, Any]], *inputs: object) -> Arrays:
        with one_thread():
            if callable(self.network):
                return artefact(Cache(None), build)
            data = digest(self.data.cpu().numpy(), self.held_out.cpu().numpy())
            setting = (self.vocabulary, self.recipe, self.network, self.seed, self.device)
            return artefact(self.cache, build, data, *setting, *inputs)

    def run(
        self, output: Output, replicate: int = 0, *, loss: Loss | None = None, reseed: bool = False
    ) -> Arrays:
        """Return the held-out `bound`, `losses` and weights. `reseed` redraws the training."""
        recipe = replace(self.recipe, loss=loss or self.recipe.loss)

        def build() -> dict[str, Any]:
            model = self._untrained(output, derive_seed(self.seed, "weights", replicate, reseed))
            batches = derive_seed(self.seed, "batches", replicate, reseed)
            losses = train(model, self.data, recipe, seed=batches)
            noise = derive_seed(self.seed, "evaluation", replicate)
            bound = negative_elbo(model, self.held_out, seed=noise).mean().item()
            weights = {f"net.{k}": v.cpu().numpy() for k, v in model.network.state_dict().items()}
            return {"bound": bound, "losses": losses, **weights}

        return self._kept(build, output, replicate, recipe, reseed)

    def samples(
        self, output: Output, steps: int, count: int, corrector: Corrector | None = None
    ) -> Tensor:
        """Sample from the first replicate's network."""

        def build() -> dict[str, Any]:
            model, run = self._untrained(output, 0), self.run(output)
            names = model.network.state_dict()
            model.network.load_state_dict({k: torch.tensor(run[f"net.{k}"]) for k in names})
            length, seed = self.data.shape[1], derive_seed(self.seed, "samples")
            drawn = sample(model, steps, length=length, count=count, corrector=corrector, seed=seed)
            return {"tokens": drawn.cpu().numpy()}

        return torch.tensor(self._kept(build, output, steps, count, corrector)["tokens"])
