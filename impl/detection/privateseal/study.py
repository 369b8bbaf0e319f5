"""The method and its baselines on one set of images, paired by image and matched in PSNR."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...batching import slices
from ...checks import Floats
from ...digests import derive_seed, digest
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from . import attacks, dwt_dct
from .diffusion import LatentDiffusion
from .embedding import Recipe, find_offsets, gaussian_like, project, sensitivity, squared_error
from .keys import Key
from .pixels import Pixels, gains_for, psnr, squares

BASELINES = ("no_stability", "closed_form", "dwt_dct")
_ARMS = ("privateseal", "unmarked", "no_stability_again", *BASELINES)
_DWT_STEP = 64
_HELD_OUT_DRAWS = 4
_PUBLIC_SECRET = "an experiment's keys protect nothing"

ById = dict[str, float]


class Study:
    """Gives each image a key and a message of its own, and measures what each arm leaves of it.

    The arms are "privateseal", the `BASELINES`, "unmarked" and "no_stability_again" (another
    seed). Every baseline marks the autoencoder's reconstruction, and is scaled image by image to
    PrivateSeal's PSNR against it. Results are by image id, computed on demand and cached.
    """

    def __init__(
        self,
        model: LatentDiffusion,
        images: Mapping[str, Image.Image],
        *,
        side: int,
        bits: int,
        recipe: Recipe,
        seed: int = 0,
        cache: Cache | None = None,
    ) -> None:
        if not images or side <= 0 or side % model.downsampling:
            raise ValueError(f"give images, and a side that is a multiple of {model.downsampling}")
        self.model, self.ids, self.bits, self.recipe = model, list(images), bits, recipe
        self.originals = squares(list(images.values()), side)
        self._seed, self._cache = seed, cache or Cache(None)
        self._inputs = digest(model.fingerprint, self.ids, self.originals, bits, recipe, seed)
        self._results: dict[tuple[object, ...], Arrays] = {}
        generators = map(np.random.default_rng, self._seeds("message"))
        self.messages = np.stack([rng.choice([-1.0, 1.0], bits) for rng in generators])

    def pixels(
        self, arm: str = "privateseal", after: str = "saving", by: LatentDiffusion | None = None
    ) -> Pixels:
        """The images after "saving", "regeneration", "editing", "jpeg" or "shifting".

        `by` is the model that regenerates or edits, if it is not the one that embeds.
        """
        saved: Pixels = self._marks(arm)["pixels"]
        # Every arm meets the same noise.
        attacker, seeds = by or self.model, self._seeds(after)
        changes: dict[str, Callable[[], Pixels]] = {
            "saving": lambda: saved,
            "regeneration": lambda: attacks.regenerate(attacker, saved, seeds),
            "editing": lambda: attacks.edit(attacker, saved, seeds),
            "jpeg": lambda: attacks.jpeg(saved),
            "shifting": lambda: attacks.shift(saved, saved.shape[1] // 16),
        }
        if after not in changes:
            raise ValueError(f"there is no transformation {after!r}; choose from {list(changes)}")
        key = (arm, after, attacker.fingerprint)
        return self._once(lambda: {"pixels": changes[after]()}, "pixels", *key)["pixels"]

    def accuracy(self, arm: str = "privateseal", after: str = "saving", **options: Any) -> ById:
        """The share of bits read rightly. It takes `by`, and `wrong_key`."""
        return self._by_id((self._signed(arm, after, **options) > 0).mean(1))

    def margin(self, arm: str, after: str) -> ById:
        """The mean of b P E(image), as a share of the intended B / sqrt(m)."""
        return self._by_id(self._signed(arm, after).mean(1) / self._amplitude)

    def psnr(
        self, arm: str = "privateseal", after: str = "saving", *, against_original: bool = False
    ) -> ById:
        reference = self.originals if against_original else self.pixels("unmarked")
        return self._by_id(psnr(self.pixels(arm, after), reference))

    def sensitivity(self, arm: str) -> ById:
        """The stability term at norm B, on steps and noise that the search did not see."""

        def measure(latents: Tensor, rows: slice, generators: list[torch.Generator]) -> Tensor:
            offsets = self._tensor(self._marks(arm)["offsets"][rows])
            draws = [
                sensitivity(self.model, latents, offsets, generators)
                for _ in range(_HELD_OUT_DRAWS)
            ]
            return torch.stack(draws).mean(0)

        found = self._once(lambda: {"mean": self._batched(measure, "held out")}, "sensitivity", arm)
        return self._by_id(found["mean"])

    def denoising_gain(self, by: LatentDiffusion | None = None) -> ById:
        """How much less the denoiser errs at step 300 than the blind guess sqrt(1 - a) z_t."""
        model = by or self.model

        def measure(_: Tensor, rows: slice, generators: list[torch.Generator]) -> Tensor:
            latents = model.latents(self.originals[rows])
            noise = gaussian_like(latents, generators)
            t = torch.full([len(latents)], 300, device=model.device)
            noisy = model.noised(latents, noise, t)
            blind = squared_error(model.mix(t)[1] * noisy, noise)
            return blind - squared_error(model.noise_in(noisy, t), noise)

        found = self._once(lambda: {"gain": self._batched(measure, "gain")}, model.fingerprint)
        return self._by_id(found["gain"])

    def picture(self, count: int = 6) -> Image.Image:
        """Three rows: the originals, the marked images, and those regenerated."""
        rows = [self.originals, self.pixels(), self.pixels(after="regeneration")]
        return Image.fromarray(np.vstack([np.hstack(list(row[:count])) for row in rows]))

    @cached_property
    def _latents(self) -> Tensor:
        return self.model.latents(self.originals)

    @property
    def _amplitude(self) -> float:
        cells = (self.originals.shape[1] // self.model.downsampling) ** 2
        return self.recipe.norm(cells * self.model.vae.config.latent_channels) / math.sqrt(
            self.bits
        )

    def _marks(self, arm: str) -> Arrays:
        if arm not in _ARMS:
            raise ValueError(f"there is no arm {arm!r}; choose from {_ARMS}")
        return self._once(lambda: self._mark(arm), "marks", arm)

    def _mark(self, arm: str) -> Arrays:
        if arm == "unmarked":
            return {"pixels": self.model.pixels(self._latents)}
        if arm == "dwt_dct":
            return self._matched(self._quantised)
        offsets = self._batched(lambda *batch: self._offsets(arm, *batch), arm)

        def render(gains: Floats) -> Pixels:
            scaled = self._tensor(gains[:, None, None, None] * offsets)
            return self.model.pixels(self._latents + scaled)

        if arm == "privateseal":
            return {"offsets": offsets, "pixels": render(np.ones(len(offsets)))}
        return {"offsets": offsets} | self._matched(render)

    def _offsets(
        self, arm: str, latents: Tensor, rows: slice, generators: list[torch.Generator]
    ) -> Tensor:
        projections = self._projections(self._keys()[rows], latents)
        messages = self._tensor(self.messages[rows])
        if arm == "closed_form":  # d = P^T (b B / sqrt(m) - P z)
            lacking = messages * self._amplitude - project(projections, latents)
            return torch.einsum("imd,im->id", projections, lacking).reshape(latents.shape)
        recipe = self.recipe if arm == "privateseal" else replace(self.recipe, stability=0)
        return find_offsets(self.model, latents, projections, messages, generators, recipe)

    def _quantised(self, gains: Floats) -> Pixels:
        rows = zip(self.pixels("unmarked"), self.messages, self._keys(), gains, strict=True)
        return np.stack([dwt_dct.embed(x, b, key, gain * _DWT_STEP) for x, b, key, gain in rows])

    def _matched(self, render: Callable[[Floats], Pixels]) -> Arrays:
        plain = self.pixels("unmarked")
        gains = gains_for(render, plain, psnr(self.pixels(), plain))
        return {"gains": gains, "pixels": render(gains)}

    def _signed(
        self, arm: str, after: str, *, by: LatentDiffusion | None = None, wrong_key: bool = False
    ) -> Floats:
        """Each reading times its bit, from 8-bit pixels alone."""
        pixels, keys = self.pixels(arm, after, by), self._keys("stranger" if wrong_key else "owner")

        def read() -> Arrays:
            if arm == "dwt_dct":
                rows = zip(pixels, keys, self._marks(arm)["gains"] * _DWT_STEP, strict=True)
                found = [dwt_dct.read(image, self.bits, key, step) for image, key, step in rows]
            else:
                latents = self.model.latents(pixels).flatten(1).cpu().numpy()
                found = [
                    k.projection(self.bits, z.size) @ z for k, z in zip(keys, latents, strict=True)
                ]
            return {"signed": np.stack(found) * self.messages}

        return self._once(read, "signed", arm, digest(pixels), wrong_key)["signed"]

    def _batched(
        self, work: Callable[[Tensor, slice, list[torch.Generator]], Tensor], purpose: str
    ) -> Floats:
        generators = [torch.Generator().manual_seed(seed) for seed in self._seeds(purpose)]
        size = self.model.at_once(self.originals)
        batches = slices(len(self.ids), size)
        return torch.cat([work(self._latents[b], b, generators[b]) for b in batches]).cpu().numpy()

    def _once(self, build: Callable[[], Arrays], *key: object) -> Arrays:
        if key not in self._results:
            self._results[key] = artefact(self._cache, build, self._inputs, key)
        return self._results[key]

    def _keys(self, whose: str = "owner") -> list[Key]:
        return [Key(_PUBLIC_SECRET, f"{whose} {seed}") for seed in self._seeds("key")]

    def _projections(self, keys: list[Key], latents: Tensor) -> Tensor:
        return self._tensor(
            np.stack([key.projection(self.bits, latents[0].numel()) for key in keys])
        )

    def _seeds(self, purpose: str) -> list[int]:
        return [derive_seed(self._seed, purpose, item) for item in self.ids]

    def _tensor(self, values: Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.model.device)

    def _by_id(self, values: Floats) -> ById:
        return dict(zip(self.ids, values.tolist(), strict=True))
