"""CECP beside its baselines, repeated over seeds that share nothing, not even a population."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch

from ...checks import check_positive, check_whole
from ...errors import InputError
from ...models.artefacts import Arrays, artefact
from ...models.cache import Cache
from ...threads import one_thread
from .agents import Agents
from .environment import Array, Sampler, Task
from .episodes import cross_play
from .ppo import Recipe
from .probe import probe_skill
from .scores import balanced_accuracy
from .stages import Population, train_cooperator, train_population

BASELINES = ("self_play", "fictitious_co_play", "cross_environment", "no_prediction")
_COOPERATORS = ("cecp", "no_prediction", "fictitious_co_play")
ARMS = ("cecp", *BASELINES, "shuffled_targets", "untrained")
_SIDES = ("seen", "unseen")


@dataclass(frozen=True)
class Experiment:
    """Every agent of every arm trains for `recipe.steps`.

    Attributes:
        members: Agents in each seed's population, of which `held_out` are the test partners.
        cooperators: Trained on each population and averaged, for each arm. They cost far less
            than a population. Fictitious co-play has one.
        episodes: Evaluation games for each pair.
    """

    task: Task
    recipe: Recipe
    pred_weight: float
    members: int = 6
    held_out: int = 2
    checkpoints: int = 3
    cooperators: int = 4
    episodes: int = 64

    def __post_init__(self) -> None:
        check_whole(held_out=self.held_out, training_members=self.members - self.held_out)
        check_whole(cooperators=self.cooperators, episodes=self.episodes)
        check_positive(pred_weight=self.pred_weight)


class Study:
    """Trains what is asked for, all seeds at once. Results have a row per seed.

    A `cache` needs a `key` that identifies the task; the rest of the experiment is added to it.
    """

    def __init__(
        self,
        experiment: Experiment,
        *,
        repeats: int = 8,
        seed: int = 0,
        cache: Cache | None = None,
        key: object = None,
    ) -> None:
        check_whole(repeats=repeats)
        self.experiment, self.repeats = experiment, repeats
        self._task, self._environment = experiment.task, experiment.task.environment
        self._kept = experiment.members - experiment.held_out
        size = repeats, 2 + experiment.members + experiment.cooperators
        draws = np.random.default_rng(seed).integers(2**62, size=size)
        self._layout_seeds, self._test_seeds = draws[:, :2].T.tolist()
        self._member_seeds, self._cooperator_seeds = np.split(draws[:, 2:], [experiment.members], 1)
        self._cache = Cache(None) if cache is None or key is None else cache
        settings = [repr(v) for name, v in vars(experiment).items() if name != "task"]
        self._key = key, settings, repeats, seed
        self._known: dict[tuple[object, ...], Arrays] = {}

    def population(self, *, one_layout: bool = False) -> Population:
        """Every seed's members in turn. The one-layout population has no held-out members."""
        setup = self.experiment
        seeds = self._member_seeds[:, : self._kept if one_layout else None]

        def build() -> Arrays:
            by_seed = self._single if one_layout else [self._task.train] * self.repeats
            trained = train_population(
                self._environment,
                [layouts for layouts in by_seed for _ in seeds[0]],
                setup.recipe,
                seeds=seeds.ravel().tolist(),
                checkpoints=setup.checkpoints,
            )
            return trained.pool.arrays() | {"curves": trained.curves}

        stored = dict(self._once(build, one_layout))
        curves = stored.pop("curves")
        return Population(self._agents(stored), curves)

    def agents(self, arm: str) -> Agents:
        """Every seed's agents in turn: its cooperators, or its population's training members."""
        if arm not in ARMS:
            raise InputError(f"the arms are {', '.join(ARMS)}, not {arm!r}")
        if arm == "self_play":
            return self.population(one_layout=True).final
        if arm == "cross_environment":
            return self.population().pool[self._places("seen")[..., -2]]
        if arm == "untrained":
            design = self.experiment.recipe.architecture
            seeds = self._cooperator_seeds.ravel().tolist()
            fresh = Agents.untrained(design, self._environment.spaces, seeds)
            return fresh.to(self.experiment.recipe.device)
        arms = _COOPERATORS if arm in _COOPERATORS else (arm,)
        trained = self._agents(self._once(lambda: self._train(arms).arrays(), arms))
        return trained[[name == arm for name, _, _ in self._runs(arms)]]

    def returns(self, arm: str, partners: str = "unseen", layouts: str = "unseen") -> Array:
        """The mean unshaped return with every checkpoint of those partners, on shared episodes."""
        if (partners, layouts) not in product(_SIDES, _SIDES):
            raise InputError("partners and layouts are 'seen' or 'unseen'")

        def build() -> Arrays:
            agents, pool = self.agents(arm), self.population().pool
            own = np.arange(len(agents)).reshape(self.repeats, -1)
            draw = self._task.train if layouts == "seen" else self._task.test
            pairs = enumerate(zip(own, self._places(partners), strict=True))
            means = [self._play(agents[a], pool[p], draw, i)[0].mean() for i, (a, p) in pairs]
            return {"means": np.array(means)}

        return self._once(build, arm, partners, layouts)["means"]

    def conventions(self) -> Arrays:
        """Final members on training layouts: `success` and return `alone`, and `with_others`."""

        def build() -> Arrays:
            final, same = self.population().final, np.eye(self.experiment.members, dtype=bool)
            rows = []
            for i, own in enumerate(np.arange(len(final)).reshape(self.repeats, -1)):
                returns, scored, _ = self._play(final[own], final[own], self._task.train, i)
                rows.append([scored[same].mean(), returns[same].mean(), returns[~same].mean()])
            return dict(zip(("success", "alone", "with_others"), np.transpose(rows), strict=True))

        return self._once(build)

    @property
    def probed_times(self) -> list[int]:
        """Up to 9 time steps, with the first and the middle among them."""
        horizon = self._environment.horizon
        return sorted({*range(0, horizon, -(-horizon // 8)), horizon // 2})

    def confusions(self, arm: str, time: int | None = None, *, shuffled: bool = False) -> Array:
        """`probe_skill` on held-out layouts, by default at mid-episode. "Best" is no stage.

        Each cooperator has its own probe, and those of a seed are averaged.
        """
        if arm in ("self_play", "cross_environment") or time not in (None, *self.probed_times):
            raise InputError("the probe reads a cooperator, at one of probed_times")

        def build() -> Arrays:
            agents, shares = self.agents(arm), []
            for i, own in enumerate(np.arange(len(agents)).reshape(self.repeats, -1)):
                rng = np.random.default_rng(self._test_seeds[i]) if shuffled else None
                shares.append(np.mean([self._probe(agents[a], i, rng) for a in own], 0))
            return {"shares": np.array(shares)}

        step = self._environment.horizon // 2 if time is None else time
        return self._once(build, arm, shuffled)["shares"][:, self.probed_times.index(step)]

    def accuracy_curve(self, arm: str) -> dict[float, float]:
        return {t: balanced_accuracy(self.confusions(arm, t)).mean() for t in self.probed_times}

    def _probe(self, agent: Agents, repeat: int, rng: np.random.Generator | None) -> list[Array]:
        pool, sides = self.population().pool, []
        for draw, partners in enumerate(_SIDES):
            places = self._places(partners)[repeat, :, :-1]
            z = self._play(agent, pool[places], self._task.test, repeat, draw)[2]
            sides.append(z.reshape(*places.shape, *z.shape[2:]))
        seen, unseen = sides
        times = self.probed_times
        return [probe_skill(seen[..., t, :], unseen[..., t, :], shuffle=rng) for t in times]

    def _runs(self, arms: Sequence[str]) -> list[tuple[str, int, int]]:
        """Each cooperator's arm, repeat and seed."""
        return [
            (arm, repeat, seed)
            for arm in arms
            for repeat, seeds in enumerate(self._cooperator_seeds.tolist())
            for seed in (seeds[:1] if arm == "fictitious_co_play" else seeds)
        ]

    def _train(self, arms: Sequence[str]) -> Agents:
        diverse = self.population().pool
        single = self.population(one_layout=True).pool
        on_single = len(diverse) + np.arange(len(single)).reshape(self.repeats, -1)
        on_diverse = self._places("seen").reshape(self.repeats, -1)
        runs = self._runs(arms)
        places = [(arm == "fictitious_co_play", repeat) for arm, repeat, _ in runs]
        return train_cooperator(
            self._environment,
            Agents.joined([diverse, single]),
            [self._single[i] if fixed else self._task.train for fixed, i in places],
            self.experiment.recipe,
            pred_weight=[self.experiment.pred_weight * (arm not in BASELINES) for arm, *_ in runs],
            seeds=[seed for *_, seed in runs],
            allowed=[(on_single if fixed else on_diverse)[i].tolist() for fixed, i in places],
            shuffle_targets="shuffled_targets" in arms,
        )

    @cached_property
    def _single(self) -> list[Sampler]:
        return [self._task.one_layout(np.random.default_rng(seed)) for seed in self._layout_seeds]

    def _places(self, partners: str) -> Array:
        """Indices into the diverse pool: (seed, member, checkpoint)."""
        shape = self.repeats, self.experiment.members, self.experiment.checkpoints + 1
        places = np.arange(np.prod(shape)).reshape(shape)
        return places[:, : self._kept] if partners == "seen" else places[:, self._kept :]

    def _play(
        self, agents: Agents, partners: Agents, layouts: Sampler, repeat: int, draw: int = 0
    ) -> tuple[Array, Array, Array]:
        episodes, seed = self.experiment.episodes, self._test_seeds[repeat] + draw
        return cross_play(
            self._environment, agents, partners, layouts, episodes=episodes, seed=seed
        )

    def _agents(self, arrays: Arrays) -> Agents:
        weights = {name: torch.from_numpy(arrays[name]) for name in arrays}
        recipe = self.experiment.recipe
        return Agents(recipe.architecture, self._environment.spaces, weights).to(recipe.device)

    def _once(self, build: Callable[[], Arrays], *inputs: object) -> Arrays:
        if (name := (build.__qualname__, *inputs)) not in self._known:
            with one_thread():
                self._known[name] = artefact(self._cache, build, self._key, inputs)
        return self._known[name]
