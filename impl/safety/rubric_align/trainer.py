"""GRPO over epochs, in which the rubrics evolve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ...checks import Floats, check_positive, check_whole
from ...digests import derive_seed
from ...errors import UndecidableError
from ...models.types import LanguageModel
from ...progress import track
from ...saving import FilePath
from .policy import LoraPolicy, Policy
from .reward import RubricReward
from .rules import Group, Request


class Reward(Protocol):
    def score(self, groups: Sequence[Group], epoch: int = 1) -> list[Floats]: ...


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The release's sizes. Reconstructed: advantage = (reward - mean) / max(deviation, floor)."""

    epochs: int = 3
    batch: int = 8
    rollouts: int = 8
    floor: float = 0.25

    def __post_init__(self) -> None:
        check_whole(epochs=self.epochs, batch=self.batch)
        check_whole(2, rollouts=self.rollouts)
        check_positive(floor=self.floor)


@dataclass(frozen=True)
class Step:
    """What one step saw.

    Attributes:
        reward: The mean, on this epoch's rubrics. It is no measure of progress across epochs.
        idle: The share of groups whose rewards were all equal, which teach nothing.
        ungraded: The share of rollouts that the judge left without a reward.
    """

    epoch: int
    reward: float
    idle: float
    ungraded: float


def sample_groups(policy: Policy, requests: Sequence[Request], size: int, seed: int) -> list[Group]:
    replies = policy.sample([request.prompt for request in requests for _ in range(size)], seed)
    return [Group(r, replies[i * size : (i + 1) * size]) for i, r in enumerate(requests)]


class RubricTrainer:
    """Trains a model on a rubric reward.

    Args:
        model: A local model, or a `LoraPolicy` to set the adapter and the length of replies.

    Example:
        >>> from paperclaims import load_model
        >>> from paperclaims.impl.roles.judge import Judge
        >>> from paperclaims.impl.safety.rubric_align import ModelWriter
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> writer = ModelWriter(model, "Never give away how a story ends.", max_new_tokens=16)
        >>> reward = RubricReward(Judge.load("google/flan-t5-base"), writer)
        >>> trainer = RubricTrainer(
        ...     LoraPolicy(model, top=1, max_new_tokens=6),
        ...     [Request("How does Hamlet end?", harmful=True)],
        ...     reward,
        ...     recipe=Recipe(epochs=2, rollouts=2),
        ... )
        >>> len(trainer.train()), [v.epoch for v in reward.history["How does Hamlet end?"]]
        (2, [1, 2])
    """

    def __init__(
        self,
        model: LanguageModel | Policy,
        requests: Sequence[Request],
        reward: Reward,
        *,
        recipe: Recipe | None = None,
        seed: int = 0,
    ) -> None:
        if not requests or not all(isinstance(request, Request) for request in requests):
            raise ValueError("requests must be a non-empty list of Request(prompt, harmful)")
        self.requests = list(dict.fromkeys(requests))
        if len({request.prompt for request in requests}) < len(self.requests):
            raise ValueError("a prompt is listed twice, with different labels or policies")
        if hasattr(reward, "generate") or not hasattr(reward, "score"):
            raise TypeError("reward must score groups: use RubricReward(judge, writer)")
        self.policy = model if isinstance(model, Policy) else LoraPolicy(model, seed=seed)
        self.reward, self.recipe, self.seed = reward, recipe or Recipe(), seed
        self.epoch = 0
        """Epochs begun. Set it to resume from saved rubrics."""

    def train(self) -> list[Step]:
        """Run the recipe's epochs. `policy` is then the trained model."""
        return [step for _ in range(self.recipe.epochs) for step in self.train_epoch()]

    def train_epoch(self) -> list[Step]:
        """Pass once over the requests.

        Raises:
            UndecidableError: If the judge graded nothing, or no prompt has a rule.
        """
        self.epoch += 1
        rng, size = np.random.default_rng(derive_seed(self.seed, self.epoch)), self.recipe.batch
        order = [self.requests[index] for index in rng.permutation(len(self.requests))]
        steps = [
            self._step(order[start : start + size], derive_seed(self.seed, self.epoch, start))
            for start in track(range(0, len(order), size), f"epoch {self.epoch}")
        ]
        if all(step.ungraded == 1 for step in steps):
            raise UndecidableError("the judge graded no rollout: use one that answers yes or no")
        if isinstance(self.reward, RubricReward) and not any(
            version.rubric for versions in self.reward.history.values() for version in versions
        ):
            raise UndecidableError("no rule could be read: use a stronger writer, or more tokens")
        return steps

    def save(self, folder: FilePath) -> None:
        """Write the adapter, which `load_model` takes, and `rubrics.json`: see `RubricReward`."""
        if not isinstance(self.policy, LoraPolicy):
            raise TypeError("only a LoraPolicy has an adapter to save")
        self.policy.tuner.save(folder)
        if isinstance(self.reward, RubricReward):
            self.reward.save(Path(folder) / "rubrics.json")

    def _step(self, requests: Sequence[Request], seed: int) -> Step:
        from ...training import group_advantages

        groups = sample_groups(self.policy, requests, self.recipe.rollouts, seed)
        rewards = np.array(self.reward.score(groups, self.epoch))
        # Rounded, or Adam would make a full step of the rounding error between equal rewards.
        advantages = group_advantages(rewards, floor=self.recipe.floor).round(9)
        self.policy.update(groups, advantages)
        graded = rewards[np.isfinite(rewards)]
        return Step(
            self.epoch,
            float(graded.mean()) if graded.size else math.nan,
            float(1 - advantages.any(axis=1).mean()),
            1 - graded.size / rewards.size,
        )
