"""DRIFT itself. Nothing here takes a mask."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...checks import check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from ...seeding import seeded
from .descent import Loss, alternate, descend
from .extractor import DEFAULT_EXTRACTOR, Extractor
from .networks import fcn, pixel_loss, placed
from .pixels import Pixels, as_input, as_levels, batches, by_tiles, checked_pixels, padded
from .recipe import SMALLEST_TILE, Recipe, levels
from .structure import Structure

_KIND = "DRIFT protection"


class Drift:
    """Protects uint8 arrays of (images, height, width, channels), moving no value by over `eps`.

    `fit` keeps the learner of every round, and `apply` replays the rounds on any image. So
    images never have to be in memory together, and later ones get the same shortcut.
    """

    def __init__(
        self,
        extractor: Extractor | nn.Module | str = DEFAULT_EXTRACTOR,
        eps: float = 8 / 255,
        *,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        check_whole(0, seed=seed)
        self.radius, self.recipe, self.seed = levels(eps), recipe or Recipe(), seed
        if isinstance(extractor, str):
            extractor = Extractor.load(extractor)
        self.extractor = extractor if isinstance(extractor, Extractor) else Extractor(extractor)
        self.learners: list[nn.Module] = []
        self._structure: Structure | None = None

    @property
    def structure(self) -> Structure:
        if self._structure is None:
            raise InputError("call fit or protect first")
        return self._structure

    def protect(self, images: Pixels) -> Pixels:
        """Fit on the images, and return them protected."""
        count, *sides, _ = checked_pixels(images).shape
        whole = min(sides) >= SMALLEST_TILE and max(sides) <= self.recipe.tile
        if whole and count <= self.recipe.sample:
            return self._fit(images)
        return self.fit(list(images)).apply(images)

    def fit(self, images: Sequence[Pixels]) -> "Drift":
        """Fit on random crops. Images may differ in size, and are read one at a time."""
        if not len(images):
            raise InputError("there are no images to fit on")
        rng, recipe = np.random.default_rng(self.seed), self.recipe
        chosen = rng.permutation(len(images))[: recipe.sample]
        crops: list[Pixels] = []
        for index in chosen:
            image = checked_pixels(np.asarray(images[index])[None])[0]
            tiles = -(-image.shape[0] * image.shape[1] // recipe.tile**2)
            for _ in range(min(tiles, recipe.sample // len(chosen))):
                top, left = (rng.integers(max(0, s - recipe.tile) + 1) for s in image.shape[:2])
                crop = image[top : top + recipe.tile, left : left + recipe.tile]
                crops.append(np.broadcast_to(crop, (*crop.shape[:2], 3)).copy())
        side = max(SMALLEST_TILE, int(np.median([min(crop.shape[:2]) for crop in crops])))
        self._fit(np.stack([padded(crop[None], side, side)[0, :side, :side] for crop in crops]))
        return self

    def apply(self, images: Pixels) -> Pixels:
        """Protect images of any size with what was fitted."""
        return by_tiles(checked_pixels(images), self.recipe.tile, self._replay)

    def regions(self, images: Pixels) -> Pixels:
        """Each pixel's pseudo-region, as (images, height, width)."""
        regions = torch.cat(
            [self._regions(images[part]) for part in batches(checked_pixels(images))]
        )
        return _enlarged(regions, images.shape[1:3]).cpu().numpy()

    def save(self, path: FilePath) -> None:
        tensors = vars(self.structure) | nn.ModuleList(self.learners).state_dict()
        settings = {
            "extractor": self.extractor.fingerprint,
            "radius": self.radius,
            "recipe": asdict(self.recipe),
            "seed": self.seed,
        }
        save_arrays(path, _KIND, {k: v.cpu().numpy() for k, v in tensors.items()}, settings)

    @classmethod
    def load(
        cls, path: FilePath, extractor: Extractor | nn.Module | str = DEFAULT_EXTRACTOR
    ) -> "Drift":
        with saved_arrays(path, _KIND) as (arrays, settings), seeded(0):
            recipe = Recipe(**settings["recipe"])
            drift = cls(extractor, settings["radius"] / 255, recipe=recipe, seed=settings["seed"])
            if drift.extractor.fingerprint != settings["extractor"]:
                raise InputError(f"{path} was fitted with another extractor")
            device = drift.extractor.device
            tensors = {name: torch.tensor(value, device=device) for name, value in arrays.items()}
            drift._structure = Structure(*map(tensors.pop, ("mean", "centres", "decoys")))
            drift.learners = [placed(fcn(recipe.regions), device) for _ in range(recipe.rounds)]
            nn.ModuleList(drift.learners).eval().requires_grad_(False).load_state_dict(tensors)
        return drift

    def _fit(self, images: Pixels) -> Pixels:
        recipe, parts = self.recipe, batches(images)
        clean = (self._features(images[part]) for part in parts)
        self._structure = Structure.fit(clean, recipe.regions, self.seed)
        regions = torch.cat([self._regions(images[part]) for part in parts])
        rng = np.random.default_rng(self.seed)
        protected, self.learners = alternate(
            images,
            _enlarged(regions, images.shape[1:3]),
            recipe.regions,
            lambda learner, part: self._loss(learner, regions[part], rng),
            recipe,
            self.radius,
            self.seed,
        )
        return protected

    def _replay(self, tiles: Pixels) -> Pixels:
        current, rng = tiles.copy(), np.random.default_rng(self.seed)
        steps, device = self.recipe.steps, self.extractor.device
        for part in batches(tiles):
            regions = self._regions(tiles[part])
            for learner in self.learners:
                loss = self._loss(learner, regions, rng)
                current[part] = descend(
                    current[part], tiles[part], loss, steps, self.radius, device
                )
        return current

    def _loss(self, learner: nn.Module, regions: Tensor, rng: np.random.Generator) -> Loss:
        recipe = self.recipe

        def loss(images: Tensor) -> Tensor:
            total = images.new_zeros(())
            if recipe.affinity or recipe.correspondence:
                total = self.structure.loss(self.extractor(images), regions, recipe, rng)
            if recipe.ease:
                labels = _enlarged(regions, images.shape[2:])
                total = total + recipe.ease * pixel_loss(learner, images, labels)
            return total

        return loss

    def _features(self, images: Pixels) -> list[Tensor]:
        with torch.no_grad():
            return self.extractor(as_input(as_levels(images, self.extractor.device)))

    def _regions(self, images: Pixels) -> Tensor:
        return self.structure.regions(self._features(images))


def _enlarged(regions: Tensor, size: Sequence[int]) -> Tensor:
    labels: Tensor = functional.interpolate(regions[:, None].byte(), size, mode="nearest-exact")
    return labels[:, 0]
