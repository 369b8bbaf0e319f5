"""An adapter for games with PettingZoo's parallel interface."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import InputError
from .environment import Array, Spaces, Step


class Parallel:
    """Steps copies of `make()` in a loop. A layout is the seed given to `reset`.

    The game needs two players with the same discrete actions and array observations. The shared
    reward is the mean of theirs, and a game ends when either player leaves it.
    """

    def __init__(self, make: Callable[[], Any], horizon: int) -> None:
        self._make, self._games, self.horizon = make, [make()], horizon
        game = self._games[0]
        self._players = list(game.possible_agents)
        actions = {getattr(game.action_space(player), "n", 0) for player in self._players}
        shapes = {game.observation_space(player).shape for player in self._players}
        if len(self._players) != 2 or len(actions) > 1 or len(shapes) > 1 or None in shapes:
            raise InputError("the game needs two players with the same actions and array inputs")
        self.spaces = Spaces(int(actions.pop()), (int(np.prod(shapes.pop())),))

    def reset(self, layouts: Array) -> Array:
        self._games += [self._make() for _ in range(len(layouts) - len(self._games))]
        self._ended = np.zeros(len(layouts), bool)
        games = zip(self._games, layouts, strict=False)
        return np.array([self._flat(game.reset(seed=int(seed))[0]) for game, seed in games])

    def step(self, actions: Array) -> Step:
        observations = np.zeros((len(actions), 2, self.spaces.size), np.float32)
        reward = np.zeros(len(actions))
        for index in np.flatnonzero(~self._ended):
            moves = dict(zip(self._players, actions[index].tolist(), strict=True))
            seen, rewards, terminated, truncated, _ = self._games[index].step(moves)
            observations[index], reward[index] = self._flat(seen), sum(rewards.values()) / 2
            self._ended[index] = any(terminated.values()) or any(truncated.values())
        return Step(observations, reward, ended=self._ended.copy())

    def _flat(self, seen: dict[Any, Any]) -> Array:
        return np.array([np.ravel(seen[player]) for player in self._players], np.float32)
