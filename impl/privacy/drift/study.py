"""The experiment behind the claims. Each replicate protects the images anew and trains anew."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ...digests import derive_seed, digest
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from ...progress import track
from ...threads import one_thread
from .baselines import class_patterns, error_minimising, random_noise
from .evaluation import evaluate_protection, purity
from .extractor import Extractor
from .method import Drift
from .networks import VICTIMS
from .pixels import Masks, Pixels
from .recipe import Recipe

_WEIGHTS: dict[str, dict[str, Any]] = {
    "drift": {},
    "no_affinity": {"affinity": 0},
    "no_correspondence": {"correspondence": 0},
    "no_learner": {"ease": 0},
    "learner_only": {"affinity": 0, "correspondence": 0},
}


@dataclass(frozen=True)
class Study:
    """Compares arms: clean, noise, patterns, supervised, drift and its ablations.

    An arm whose name ends in "_again" is the same with another seed.
    """

    extractor: Extractor
    train: tuple[Pixels, Masks]
    test: tuple[Pixels, Masks]
    recipe: Recipe
    replicates: int
    steps: int
    batch: int
    seed: int
    cache: Cache

    def miou(
        self,
        arm: str,
        victim: str = "fcn",
        *,
        on: str = "test",
        after: str | None = None,
        replicates: int | None = None,
    ) -> dict[str, float]:
        """A victim's mean IoU by replicate, `after` a countermeasure if one is named."""
        runs = track(range(replicates or self.replicates), f"training {victim} on {arm}")
        return {
            f"run {run}": self._outcome(arm, run, victim, after)[f"{on}_miou"].item()
            for run in runs
        }

    def purity(self) -> dict[str, float]:
        return {
            f"run {run}": purity(self.protected("drift", run)["regions"], self.train[1])
            for run in range(self.replicates)
        }

    def protected(self, arm: str, run: int) -> Arrays:
        """The arm's training `images`, with their `regions` if DRIFT made them."""
        name, (images, masks) = arm.removesuffix("_again"), self.train
        # Ablations share DRIFT's seed, and so its regions.
        seed = derive_seed(self.seed, "protection", run, name != arm)
        if name == "clean":
            return {"images": images}
        if name == "noise":
            return {"images": random_noise(images, seed=seed)}
        if name == "patterns":
            return {"images": class_patterns(images, masks, seed=seed)}

        def build() -> Arrays:
            recipe, device = self.recipe, self.extractor.device
            with one_thread():
                if name == "supervised":
                    made = error_minimising(images, masks, recipe=recipe, seed=seed, device=device)
                    return {"images": made}
                drift = Drift(self.extractor, recipe=replace(recipe, **_WEIGHTS[name]), seed=seed)
                return {"images": drift.protect(images), "regions": drift.regions(images)}

        return artefact(self.cache, build, self._key, arm, run)

    def _outcome(self, arm: str, run: int, victim: str, after: str | None) -> Arrays:
        def build() -> dict[str, float]:
            images = self.protected(arm, run)["images"]
            with one_thread():
                outcome = evaluate_protection(
                    images,
                    self.train[1],
                    self.test,
                    VICTIMS[victim],
                    steps=self.steps,
                    batch=self.batch,
                    countermeasure=after,
                    seed=derive_seed(self.seed, "victim", run),
                    device=self.extractor.device,
                )
            return asdict(outcome)

        return artefact(
            self.cache, build, self._key, self.steps, self.batch, arm, run, victim, after
        )

    @cached_property
    def _key(self) -> str:
        model = self.extractor.fingerprint, self.extractor.device.type
        return digest(model, self.train, self.test, self.recipe, self.seed)
