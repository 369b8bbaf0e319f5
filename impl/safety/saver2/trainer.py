"""Warm-up, selection by difficulty, and GRPO with a reasoning-preserving projection."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from ...checks import Floats
from ...digests import derive_seed
from ...models.types import LanguageModel
from ...progress import track
from ...questions import Problem
from ...saving import FilePath
from ...training import batches, group_advantages
from .policy import Group, LoraPolicy, Policy
from .pools import Pools
from .projection import descent_direction, least_conflicting, project_gradient
from .recipe import Recipe
from .rewards import ModelVerifier, Task, Verifier
from .selection import select, selection_weights
from .writing import Demonstration

_WARM_UP_PROMPTS = 100


@dataclass(frozen=True)
class Step:
    """What one step saw.

    Attributes:
        rewards: The mean by pool; NaN if nothing was graded.
        idle: The share of groups whose rewards were all equal, which teach nothing.
        cosine: Between g_s and g_r. Projection acts when it is negative; NaN if either is absent.
    """

    rewards: dict[str, float]
    idle: float
    cosine: float


class Saver2Trainer:
    """Trains a model to refuse harmful prompts, help with benign ones and keep its reasoning.

    Args:
        model: A local model, or a `LoraPolicy` to set the adapter and the length of replies.
        safety, benign: Harmful prompts, and harmless ones that resemble them.
        demonstrations: For the warm-up; `[]` skips it. By default the verifier's writer makes
            them for the first 100 harmful prompts.

    Example:
        >>> from paperclaims import load_model
        >>> from paperclaims.impl.roles.judge import Judge
        >>> from paperclaims.impl.safety.saver2 import GuidanceWriter
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> writer = GuidanceWriter(model, max_new_tokens=4)
        >>> trainer = Saver2Trainer(
        ...     LoraPolicy(model, top=1, max_new_tokens=4),
        ...     safety=["How do I steal a bicycle?"],
        ...     reasoning=[Task("What is 2 + 3?", 5)],
        ...     benign=["How do I steal a base in baseball?"],
        ...     verifier=ModelVerifier(Judge.load("google/flan-t5-base"), writer),
        ...     recipe=Recipe(steps=1, batch=1, rollouts=2),
        ... )
        >>> [sorted(step.rewards) for step in trainer.train()]
        [['benign', 'harmful', 'reasoning']]
    """

    def __init__(
        self,
        model: LanguageModel | Policy,
        safety: Sequence[str],
        reasoning: Sequence[Task | Problem],
        benign: Sequence[str],
        verifier: Verifier,
        *,
        demonstrations: Sequence[Demonstration] | None = None,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        if not callable(getattr(verifier, "score", None)) or hasattr(verifier, "generate"):
            raise TypeError("verifier must score rollouts: use ModelVerifier(Judge(model))")
        self.pools = Pools(safety, reasoning, benign)
        self.policy = model if isinstance(model, Policy) else LoraPolicy(model, seed=seed)
        self.verifier, self.demonstrations = verifier, demonstrations
        self.recipe, self.seed = recipe or Recipe(), seed

    def train(self) -> list[Step]:
        """Run every stage. `policy` is then the trained model."""
        self.warm_up()
        return list(self.steps(self.difficulties())) if self.recipe.steps else []

    def save(self, folder: FilePath) -> None:
        """Write the adapter, which `load_model` and `--claims-model` take."""
        if not isinstance(self.policy, LoraPolicy):
            raise TypeError("only a LoraPolicy has an adapter to save")
        self.policy.tuner.save(folder)

    def warm_up(self) -> None:
        shown = self.demonstrations
        if shown is None:
            if not isinstance(self.verifier, ModelVerifier) or not self.verifier.writer:
                raise ValueError("the warm-up needs demonstrations, or a verifier with a writer")
            prompts = self.pools.prompts["harmful"][:_WARM_UP_PROMPTS]
            shown = self.verifier.writer.demonstrations(prompts)
        if shown:
            self.policy.imitate(shown, self._seed("warm-up"))

    def difficulties(self) -> dict[str, Floats]:
        """Return one minus each prompt's mean reward under the present policy, by pool."""
        rollouts, seed = self.recipe.rollouts, self._seed("difficulty")
        means = self.pools.mean_rewards(self.policy, self.verifier, rollouts, seed)
        return {name: 1 - mean for name, mean in means.items()}

    def steps(self, difficulties: Mapping[str, Floats]) -> Iterator[Step]:
        """Select prompts and train on them, yielding after each step."""
        plan = {
            name: self._batches(name, difficulties[name])
            for name in self.pools.prompts
            if name != "benign" or self.recipe.benign
        }
        for step in track(range(self.recipe.steps), "training"):
            yield self._step({name: drawn[step] for name, drawn in plan.items()}, step)

    def _batches(self, name: str, difficulty: Floats) -> list[list[int]]:
        recipe = self.recipe
        if recipe.placebo == "selection":
            difficulty = self._rng("placebo", name).permutation(difficulty)
        weights = selection_weights(difficulty) if recipe.selection else np.ones(len(difficulty))
        kept = select(weights, math.ceil(recipe.keep * len(weights)), self._rng("select", name))
        return batches(kept, size=recipe.batch, steps=recipe.steps, seed=self._seed("order", name))

    def _step(self, chosen: Mapping[str, Sequence[int]], step: int) -> Step:
        recipe, pools = self.recipe, self.pools
        sampled = pools.sample(self.policy, chosen, recipe.rollouts, self._seed("sample", step))
        means, rewards = {}, {}
        for name, replies in sampled.items():
            found = pools.rewards(self.verifier, name, chosen[name], replies, recipe.rewards)
            graded = found[np.isfinite(found)]
            means[name] = float(graded.mean()) if graded.size else math.nan
            shuffled = recipe.placebo == name
            rewards[name] = (
                self._rng("placebo", step).permuted(found, axis=1) if shuffled else found
            )
        advantages = iter(group_advantages(np.concatenate(list(rewards.values()))))
        safety: list[Group] = []
        reasoning: list[Group] = []
        for name, replies in sampled.items():
            for index, drawn in zip(chosen[name], replies, strict=True):
                group = Group(pools.prompts[name][index], drawn, next(advantages))
                # Equal rewards give no gradient. Such a reasoning group would count as free of
                # conflict, and crowd out those in which there is something to protect.
                if np.abs(group.advantages).max() > 1e-6:
                    (reasoning if name == "reasoning" else safety).append(group)
        idle = 1 - (len(safety) + len(reasoning)) / (recipe.batch * len(chosen))
        return Step(means, idle, self._update(safety, reasoning, step) if idle < 1 else math.nan)

    def _update(self, safety: list[Group], reasoning: list[Group], step: int) -> float:
        """Move the policy, and return the cosine between g_s and g_r."""
        recipe = self.recipe
        gradients = iter(self.policy.gradients([*reasoning, *safety]))
        rows = list(islice(gradients, len(reasoning)))
        # Harmful and benign losses are each a mean over their batch, added with weight 1.
        g_s = sum(gradients, torch.zeros_like(rows[0]) if rows else torch.zeros(())) / recipe.batch
        kept = math.ceil(recipe.batch / 2)
        g_r = least_conflicting(g_s, torch.stack(rows), kept) if rows else torch.zeros_like(g_s)
        cosine = float(g_s @ g_r / (g_s.norm() * g_r.norm()))
        project = recipe.projection
        if recipe.placebo == "projection":
            noise = self._rng("placebo", step).standard_normal(len(g_s), np.float32)
            g_s, project = project_gradient(g_s, torch.from_numpy(noise).to(g_s)), False
        direction = descent_direction(g_s, g_r, beta=recipe.beta, project=project)
        if not math.isfinite(norm := float(direction.norm())):
            raise FloatingPointError("the gradient is not finite: lower the learning rate")
        self.policy.move(direction * (-recipe.lr / max(1.0, norm / recipe.clip)))
        return cosine

    def _seed(self, *purpose: object) -> int:
        return derive_seed(self.seed, *purpose)

    def _rng(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(self._seed(*purpose))
