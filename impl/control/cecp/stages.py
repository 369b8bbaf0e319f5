"""The paper's two stages: a population by self-play, then a cooperator with it frozen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...checks import as_floats, check_whole
from ...errors import InputError
from ...progress import track
from ...saving import FilePath, save_arrays, saved_arrays
from .agents import Agents, require_agents
from .environment import Array, Environment, Sampler
from .episodes import play
from .ppo import Learner, Recipe

_KIND = "co-play population"


@dataclass(frozen=True, eq=False)
class Population:
    """`pool` holds, for each member in turn, its checkpoints from first to last and then its best.

    `curves` is the self-play return by member and update.
    """

    pool: Agents
    curves: Array

    def __len__(self) -> int:
        return len(self.curves)

    @property
    def places(self) -> Array:
        """Indices into `pool`, by member and checkpoint."""
        return np.arange(len(self.pool)).reshape(len(self), -1)

    @property
    def final(self) -> Agents:
        return self.pool[self.places[:, -2]]

    def members(self, indices: Any) -> "Population":
        rows = np.ravel(np.arange(len(self))[indices])
        return Population(self.pool[self.places[rows]], self.curves[rows])

    def split(self, held_out: int) -> tuple["Population", "Population"]:
        """Hold out the last members, each with all its checkpoints."""
        if not 0 < held_out < len(self):
            raise InputError(f"hold out from 1 to {len(self) - 1} members, not {held_out}")
        return self.members(slice(-held_out)), self.members(slice(-held_out, None))

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, self.pool.arrays() | {"curves": self.curves}, self.pool.settings())

    @classmethod
    def load(cls, path: FilePath) -> "Population":
        with saved_arrays(path, _KIND) as (arrays, settings):
            curves = arrays.pop("curves")
            return cls(Agents.restored(arrays, settings), curves)


def train_population(
    environment: Environment,
    layouts: Sampler | Sequence[Sampler],
    recipe: Recipe | None = None,
    *,
    seeds: Sequence[int] = range(10),
    checkpoints: int = 5,
) -> Population:
    """Stage 1: one independent self-play agent per seed. `layouts` may be given per agent.

    Checkpoints are evenly spaced from untrained to final, and the best is by a running mean of
    the training return (both reconstructed).
    """
    recipe = recipe or Recipe()
    updates = recipe.updates(environment.horizon)
    if not 2 <= checkpoints <= updates + 1:
        raise InputError(f"{updates} updates allow 2 to {updates + 1} checkpoints")
    agents, samplers, rngs = _start(environment, layouts, recipe, seeds)
    learner = Learner(agents, recipe, [0.0] * len(agents))
    due = np.linspace(0, updates, checkpoints).round()
    kept, best, record = [agents[:]], agents[:], np.full(len(agents), -np.inf)
    curves = np.zeros((len(agents), updates))
    for update in track(range(updates), "training the population"):
        played = play(environment, agents, None, samplers, rngs, recipe.episodes)
        curves[:, update] = played.returns.mean(1)
        recent = curves[:, max(0, update - 4) : update + 1].mean(1)
        improved, record = torch.from_numpy(recent > record), np.maximum(recent, record)
        for name, weight in best.weights.items():
            weight[improved] = agents.weights[name].detach()[improved]
        learner.update(played, update / updates)
        if update + 1 in due:
            kept.append(agents[:])
    pool = Agents.joined([*kept, best])
    return Population(pool[np.arange(len(pool)).reshape(-1, len(agents)).T], curves)


def train_cooperator(
    environment: Environment,
    pool: Agents,
    layouts: Sampler | Sequence[Sampler],
    recipe: Recipe | None = None,
    *,
    pred_weight: float | Sequence[float],
    seeds: Sequence[int] = (0,),
    allowed: Sequence[Sequence[int]] | None = None,
    shuffle_targets: bool = False,
) -> Agents:
    """Stage 2: one cooperator per seed. Its last weights are returned; no partner selects them.

    `layouts`, `pred_weight` (lambda) and `allowed` (indices into `pool`) may be given per
    cooperator. Those with one seed start alike and draw alike, which pairs them.
    """
    require_agents(pool)
    recipe = recipe or Recipe()
    agents, samplers, rngs = _start(environment, layouts, recipe, seeds)
    weights = np.full(len(seeds), pred_weight) if np.ndim(pred_weight) == 0 else pred_weight
    lambdas = as_floats("pred_weight", weights)
    if lambdas.shape != (len(seeds),) or not (np.isfinite(lambdas) & (lambdas >= 0)).all():
        raise InputError("pred_weight is a finite number of 0 or more, or one for each seed")
    everyone = range(len(pool))
    choices = [np.array(row) for row in ([everyone] * len(seeds) if allowed is None else allowed)]
    if len(choices) != len(seeds) or not all(
        c.size and np.isin(c, everyone).all() for c in choices
    ):
        raise InputError("each cooperator needs at least one partner, from the pool")
    learner = Learner(agents, recipe, lambdas.tolist(), shuffle_targets=shuffle_targets)
    pool, updates = pool.to(recipe.device), recipe.updates(environment.horizon)
    for update in track(range(updates), "training cooperators"):
        drawn = [rng.choice(row, recipe.partners) for rng, row in zip(rngs, choices, strict=True)]
        played = play(environment, agents, pool[np.array(drawn)], samplers, rngs, recipe.episodes)
        learner.update(played, update / updates)
    return agents[:]


def _start(
    environment: Environment,
    layouts: Sampler | Sequence[Sampler],
    recipe: Recipe,
    seeds: Sequence[int],
) -> tuple[Agents, Sequence[Sampler], list[np.random.Generator]]:
    if np.ndim(seeds) != 1:
        raise InputError("seeds is a list with one for each agent, such as range(6)")
    samplers = [layouts] * len(seeds) if callable(layouts) else layouts
    if len(samplers) != len(seeds) or not all(map(callable, samplers)):
        raise InputError("layouts is a sampler, or one for each seed; among(list) makes one")
    for seed in seeds:
        check_whole(0, seed=seed)
    agents = Agents.untrained(recipe.architecture, environment.spaces, seeds).to(recipe.device)
    return agents, samplers, [np.random.default_rng([seed, 1]) for seed in seeds]
