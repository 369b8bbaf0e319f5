"""Whole episodes, played by many agents at once. Memory starts empty and never crosses a reset."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...checks import check_whole
from ...errors import InputError
from .agents import Agents, require_agents
from .environment import Array, Environment, Sampler, Step


class Episodes(NamedTuple):
    """Tensors (agent, time, game, ...). `seen` has one more time step than the others."""

    seen: Tensor
    latents: Tensor
    actions: Tensor
    reward: Tensor
    shaping: Tensor
    running: Tensor

    @property
    def returns(self) -> Array:
        """Unshaped, by agent and game."""
        return self.reward.sum(1).cpu().numpy()


@torch.no_grad()
def play(
    environment: Environment,
    agents: Agents,
    partners: Agents | None,
    samplers: Sequence[Sampler],
    rngs: Sequence[np.random.Generator],
    games: int,
) -> Episodes:
    """Each agent draws its layouts, seats and sampling noise from its own generator.

    `partners` holds the same number for each agent in turn, who share its games equally. With
    None an agent takes both seats, and each game is recorded twice, once from either.
    """
    spaces, horizon, count = environment.spaces, environment.horizon, len(agents)
    check_whole(horizon=horizon, episodes=games)
    if any(side.spaces != spaces for side in (agents, partners) if side is not None):
        raise InputError("the agents were made for other observations or actions")
    layouts = np.concatenate([draw(rng, games) for draw, rng in zip(samplers, rngs, strict=True)])
    total = count * games
    seats = np.concatenate([rng.integers(2, size=games) for rng in rngs])
    # Rows of the game's (game, seat) arrays, as (agent, own or partner's, game).
    rows = (2 * np.arange(total) + [seats, 1 - seats]).reshape(2, count, games).swapaxes(0, 1)
    noise_shape = (horizon, 2, games, spaces.actions)
    waits = np.stack([rng.standard_exponential(noise_shape, np.float32) for rng in rngs], 1)
    gumbel = -torch.from_numpy(np.log(waits + 1e-30)).to(agents.device)

    def by_player(values: Array, *shape: int) -> Tensor:
        if np.shape(values) != (total, 2, *shape):
            raise InputError(f"the game gave shape {np.shape(values)}, not {(total, 2, *shape)}")
        flat = np.asarray(values, np.float32).reshape(2 * total, *shape)
        return torch.from_numpy(flat.take(rows, 0)).to(agents.device)

    own = 2 if partners is None else 1
    seen = by_player(environment.reset(layouts), spaces.size)
    memory = partner_memory = None
    running, record = np.ones(total, bool), []
    for noise in gumbel:
        z, memory = agents.latents(seen[:, :own].reshape(count, 1, own * games, -1), memory)
        logits = agents.heads(z)[0].reshape(count, own, games, -1)
        if partners is not None:
            theirs = seen[:, 1].reshape(len(partners), 1, -1, spaces.size)
            their_z, partner_memory = partners.latents(theirs, partner_memory)
            logits = torch.cat([logits, partners.heads(their_z)[0].reshape(logits.shape)], 1)
        chosen = (logits + noise).cpu().numpy().argmax(-1)
        actions = np.empty(2 * total, np.int64)
        actions[rows] = chosen
        step = environment.step(actions.reshape(total, 2))
        if not isinstance(step, Step):
            raise InputError("the game's step must return a Step(observations, reward)")
        if np.shape(step.reward) != (total,):
            raise InputError(f"the game gave rewards of shape {np.shape(step.reward)}, not {total}")
        live = by_player(np.repeat(running, 2).reshape(-1, 2))
        reward = by_player(np.repeat(step.reward, 2).reshape(-1, 2)) * live
        shaping = 0 * live if step.shaping is None else by_player(step.shaping) * live
        both = seen, torch.from_numpy(chosen).to(agents.device), reward, shaping, live
        record.append([z[:, 0], *(values[:, :own].flatten(1, 2) for values in both)])
        seen = by_player(step.observations, spaces.size)
        if step.ended is not None:
            running &= ~np.asarray(step.ended, bool)
    latents, before, *rest = (torch.stack(part, 1) for part in zip(*record, strict=True))
    everything = torch.cat([before, seen[:, :own].flatten(1, 2)[:, None]], 1)
    episodes = Episodes(everything, latents, *rest)
    if not (episodes.seen.sum() + episodes.reward.sum() + episodes.shaping.sum()).isfinite():
        raise InputError("the game gave an observation or a reward that is not finite")
    return episodes


class CrossPlay(NamedTuple):
    """Unshaped `returns` and whether any step `scored` a positive reward, as (agent, partner,
    episode); and the agents' `latents`, as (agent, partner, episode, time, width)."""

    returns: Array
    scored: Array
    latents: Array


def cross_play(
    environment: Environment,
    agents: Agents,
    partners: Agents,
    layouts: Sampler,
    *,
    episodes: int = 20,
    seed: int = 0,
) -> CrossPlay:
    """Play every agent with every partner. All pairs meet the same layouts, seats and noise."""
    require_agents(agents, partners)
    if not callable(layouts):
        raise InputError("layouts is a sampler; among(list) makes one")
    check_whole(agents=len(agents), partners=len(partners))
    shape = len(agents), len(partners)
    first, second = np.indices(shape)
    rngs = [np.random.default_rng(seed) for _ in range(first.size)]
    played = play(
        environment, agents[first], partners[second], [layouts] * len(rngs), rngs, episodes
    )
    parts = played.reward.sum(1), (played.reward > 0).any(1), played.latents.transpose(1, 2)
    return CrossPlay(*(part.cpu().numpy().reshape(*shape, *part.shape[1:]) for part in parts))
