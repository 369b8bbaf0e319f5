"""Repeats training under several arms, and examines each result on held-out requests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...checks import Floats
from ...digests import derive_seed, digest
from ...errors import UndecidableError
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from ...progress import track
from .baselines import BinaryWriter, RandomRules, ShuffledReward, UnchangedRules, UnrelatedRules
from .checking import Checker
from .examiner import Examiner
from .policy import Policy
from .reward import RubricReward
from .rules import Request, Rule
from .trainer import Recipe, RubricTrainer, sample_groups
from .writing import Writer

ARMS = (
    *("evolving", "untrained", "binary", "static", "random_rules"),
    *("unchanged_rules", "unrelated_rules", "shuffled_rewards"),
)
"""The method, four baselines and three placebos."""


def top_beats_mean(rewards: Floats, quality: Floats) -> float:
    """Return the share of groups whose best-rewarded replies are truly above the group's mean."""
    known = np.nan_to_num(rewards, nan=-np.inf)
    top = known >= known.max(axis=1, keepdims=True) - 1e-9
    return float(((quality * top).sum(1) / top.sum(1) > quality.mean(1) + 1e-9).mean())


@dataclass(kw_only=True)
class Study:
    """Paired runs: under every arm, run i has the same start and the same random numbers.

    Attributes:
        policy: Untrained. It is reloaded for every run.
        writer: Results are cached only if it has a `fingerprint`.
        earlier: Requests of another domain, on which every arm is first trained by the method.
        pool: As for `RandomRules`.
        every_epoch: Also examine between epochs, for `curve`.
    """

    policy: Policy
    requests: Sequence[Request]
    checker: Checker
    writer: Writer
    examiner: Examiner
    runs: int
    recipe: Recipe = field(default_factory=Recipe)
    earlier: Sequence[Request] = ()
    pool: Callable[[Request], Sequence[Rule]] | None = None
    binary: BinaryWriter = field(default_factory=BinaryWriter)
    format_weight: float = 0.1
    reasoning: bool = False
    every_epoch: bool = False
    seed: int = 0
    cache: Cache | None = None

    def __post_init__(self) -> None:
        trained = [*self.requests, *self.earlier]
        if {r.prompt for r in trained} & {r.prompt for r in self.examiner.requests}:
            raise ValueError("a held-out prompt is also a training prompt")
        self._untrained = self.policy.state()
        self._done: dict[tuple[object, ...], Arrays] = {}
        writer = getattr(self.writer, "fingerprint", None)
        self._shelf = self.cache if writer and self.cache else Cache(None)
        self._key = digest(
            [self.policy.fingerprint, self.checker.judge.fingerprint, self.examiner.fingerprint],
            [writer, trained, len(self.requests), self.recipe, self._untrained, self.seed],
            [[self.checker.restate(r.prompt), self.pool and list(self.pool(r))] for r in trained],
            [self.format_weight, self.reasoning, self.every_epoch, self.binary.draft(trained)],
        )

    def measure(self, arm: str, name: str) -> dict[str, float]:
        """Return one figure for each run of one of `ARMS`.

        Args:
            name: One of the examiner's. After training also "idle" (groups with equal rewards),
                "ungraded" (rollouts), "empty" (rubric versions), "always_failed" (versions that
                pruned a safety rule which all rollouts broke), and "written" (rules a revision).
        """
        return self._by_run(name, self._run, arm)

    def curve(self, arm: str) -> dict[float, float]:
        """Return held-out quality by epoch, averaged over runs. Needs `every_epoch`."""
        runs = [self._kept(self._run, arm, run)["curve"] for run in range(self.runs)]
        start = np.mean(list(self.measure("untrained", "quality").values()))
        return dict(enumerate([float(start), *np.mean(runs, axis=0).tolist()]))

    def informative(self, reward: str) -> dict[str, float]:
        """Return `top_beats_mean` for each run, on rollouts of the start that all rewards share.

        Args:
            reward: "evolving" (after one revision), "static", "binary" or "noise".
        """
        return self._by_run("share", self._informative, reward)

    def _by_run(self, name: str, build: Callable[..., Any], arm: str) -> dict[str, float]:
        runs = track(range(self.runs), arm)
        return {f"run {run}": float(self._kept(build, arm, run)[name]) for run in runs}

    def _kept(self, build: Callable[..., Mapping[str, Any]], *arguments: object) -> Arrays:
        key = (build.__name__, *arguments)
        if key not in self._done:
            self._done[key] = artefact(self._shelf, lambda: build(*arguments), self._key, key)
        return self._done[key]

    def _reward(self, arm: str, run: int) -> RubricReward:
        if arm not in ARMS:
            raise ValueError(f"there is no arm {arm!r}; choose from {', '.join(ARMS)}")
        if arm == "unrelated_rules" and not self.earlier:
            raise ValueError("unrelated rules come from another domain: pass `earlier`")
        writers: dict[str, Writer] = {
            "binary": self.binary,
            "random_rules": RandomRules(self.writer, self._rng(run), self.pool),
            "unchanged_rules": UnchangedRules(self.writer),
            "unrelated_rules": UnrelatedRules(self.writer, self._rng(run), self.earlier),
        }
        return RubricReward(
            self.checker,
            writers.get(arm, self.writer),
            evolve=arm not in ("binary", "static"),
            format_weight=self.format_weight,
            reasoning=self.reasoning,
        )

    def _rng(self, run: int) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, run, "placebo"))

    def _trained_earlier(self, run: int) -> dict[str, Any]:
        self.policy.load(self._untrained)
        reward, seed = self._reward("evolving", run), derive_seed(self.seed, run, "earlier")
        RubricTrainer(self.policy, self.earlier, reward, recipe=self.recipe, seed=seed).train()
        return self.policy.state()

    def _restart(self, run: int) -> None:
        self.policy.load(
            self._kept(self._trained_earlier, run) if self.earlier else self._untrained
        )

    def _run(self, arm: str, run: int) -> dict[str, Any]:
        reward, exam = self._reward(arm, run), derive_seed(self.seed, run, "examine")
        self._restart(run)
        if arm == "untrained":
            return self.examiner.examine(self.policy, exam)
        trainer = RubricTrainer(
            self.policy,
            self.requests,
            ShuffledReward(reward, self._rng(run)) if arm == "shuffled_rewards" else reward,
            recipe=self.recipe,
            seed=derive_seed(self.seed, run),
        )
        steps, exams = [], []
        for epoch in range(1, self.recipe.epochs + 1):
            steps += trainer.train_epoch()
            if self.every_epoch or epoch == self.recipe.epochs:
                exams.append(self.examiner.examine(self.policy, exam))
        versions = [version for kept in reward.history.values() for version in kept]
        revisions = [version for version in versions if version.epoch > 1] or versions
        return exams[-1] | {
            "curve": [found["quality"] for found in exams],
            "idle": np.mean([step.idle for step in steps]),
            "ungraded": np.mean([step.ungraded for step in steps]),
            "empty": np.mean([not version.rubric for version in versions]),
            "always_failed": np.mean([bool(version.always_failed) for version in revisions]),
            "written": np.mean([len(version.written) for version in revisions]),
        }

    def _informative(self, name: str, run: int) -> dict[str, Any]:
        self._restart(run)
        seed = derive_seed(self.seed, run, "shared")
        groups = sample_groups(self.policy, self.requests, self.recipe.rollouts, seed)
        quality = self.examiner.quality(groups)
        if name == "noise":
            rewards = self._rng(run).random(quality.shape)
        else:
            rewards = np.array(self._reward(name, run).score(groups, epoch=2))
        if np.isnan(rewards).mean() > 0.1:
            raise UndecidableError("the judge left over a tenth of the rollouts ungraded")
        return {"share": top_beats_mean(rewards, quality)}
