"""Regions shared by the whole dataset, and the misleading structure made from them.

Reconstructed: the abstract names the two structures, and gives no formula.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn import functional

from ...errors import InputError
from .recipe import Recipe

_TEMPERATURE = 0.1
_POSITIONS = 256


@dataclass(frozen=True)
class Structure:
    """Both layers' features lie side by side in `mean` and `centres`.

    Attributes:
        decoys: For each layer, the region that each region is made to resemble.
    """

    mean: Tensor
    centres: Tensor
    decoys: Tensor

    @classmethod
    def fit(cls, clean: Iterable[Sequence[Tensor]], regions: int, seed: int) -> "Structure":
        """Cluster the positions of all batches together, so a region means one thing throughout."""
        rng = np.random.default_rng(seed)
        kept = [_some_positions([one.flatten(1, 2) for one in maps], rng) for maps in clean]
        layers = [torch.cat(layer).flatten(0, 1) for layer in zip(*kept, strict=True)]
        mean = torch.cat([layer.mean(0) for layer in layers])
        if not mean.isfinite().all():
            raise InputError("the extractor's features are not finite")
        if len(layers[0]) < regions:
            raise InputError(f"{len(layers[0])} feature positions cannot form {regions} regions")
        points = torch.cat(_directions(layers, mean), -1).cpu().numpy()
        with warnings.catch_warnings():
            # Blank images have fewer distinct features than regions; the spare ones go unused.
            warnings.simplefilter("ignore", ConvergenceWarning)
            found = KMeans(regions, n_init=1, random_state=int(rng.integers(2**32))).fit(points)
        cycle = rng.permutation(regions)
        decoys = np.stack([np.roll(cycle, shift)[cycle.argsort()] for shift in (1, 2)])
        return cls(
            mean, *(torch.tensor(v, device=mean.device) for v in (found.cluster_centers_, decoys))
        )

    def regions(self, clean: Sequence[Tensor]) -> Tensor:
        """Each position's nearest centre, as (images, height, width)."""
        points = torch.cat(_directions(clean, self.mean), -1)
        return (2 * points @ self.centres.T - self.centres.square().sum(1)).argmax(-1)

    def loss(
        self, maps: Sequence[Tensor], regions: Tensor, recipe: Recipe, rng: np.random.Generator
    ) -> Tensor:
        """The weighted affinity and correspondence losses, averaged over the two layers."""
        centres = self.centres.split([one.shape[-1] for one in maps], -1)
        total = self.mean.new_zeros(())
        layers = zip(_directions(maps, self.mean), centres, self.decoys, strict=True)
        for features, centre, decoy in layers:
            features, target = features.flatten(1, 2), decoy[regions.flatten(1)]
            means = functional.normalize(centre, dim=-1)
            # Regions come before positions, the order in which a softmax over few is quick.
            logits = means @ features.mT / _TEMPERATURE
            total = total + recipe.correspondence * functional.cross_entropy(logits, target)
            # Cosines of features: the affinity of labels would survive any relabelling.
            seen, wanted = _some_positions([features, means[target]], rng)
            gap = functional.mse_loss(seen @ seen.mT, wanted @ wanted.mT)
            total = total + recipe.affinity * gap
        return total / 2


def _directions(maps: Sequence[Tensor], mean: Tensor) -> list[Tensor]:
    means = mean.split([one.shape[-1] for one in maps])
    centred = [one - middle for one, middle in zip(maps, means, strict=True)]
    return [one * (one.square().sum(-1, keepdim=True) + 1e-12).rsqrt() for one in centred]


def _some_positions(layers: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    count = layers[0].shape[1]
    if count <= _POSITIONS:
        return layers
    chosen = torch.from_numpy(rng.choice(count, _POSITIONS, replace=False))
    return [layer[:, chosen] for layer in layers]
