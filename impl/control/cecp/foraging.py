"""Cooperative Foraging: two players are paid while they stand on the same one of two goals."""

from functools import partial

import numpy as np

from ...errors import InputError
from .environment import Array, Sampler, Spaces, Step, Task

_MOVES = np.array([(-1, 0), (1, 0), (0, 1), (0, -1), (0, 0)])
_STEP_COST, _PRIZE = 0.1, 10.0


class Foraging:
    """The paper's rules. A layout is four interior cells: the two goals, then the two starts.

    Actions are up, down, right, left and stay. `size` includes the walls. With `planes`, players
    see the paper's six planes, and else (reconstructed) offsets to the goals and the partner.
    Shaping is reconstructed: a player's progress to the goal that is nearest to the pair.
    """

    def __init__(self, size: int = 10, horizon: int = 50, *, planes: bool = True) -> None:
        if not 5 <= size <= 32:
            raise InputError(f"size must be from 5 to 32, not {size}")
        self.size, self.horizon, self._planes = size, horizon, planes
        self.spaces = (
            Spaces(5, (size * size,) * 6 + (1,), (6, size, size))
            if planes
            else Spaces(5, (2, 2, 2, 1))
        )
        # Tables over pairs of cells, so that a step is a few look-ups.
        side = size - 2
        places = np.stack(np.divmod(np.arange(side * side), side), 1)
        self._next = np.clip(places[:, None] + _MOVES, 0, side - 1) @ (side, 1)
        offsets = (places[None] - places[:, None]).reshape(-1, 2).astype(np.float32)
        self._distance, self._offsets = np.abs(offsets).sum(1), offsets / 2
        self._pixel = (places + 1) @ (size, 1)

    def task(self) -> Task:
        """A fixed fifth of the cells holds the test goals, and never a training goal."""
        cells = np.random.default_rng(0).permutation(len(self._next))
        reserved, others = np.split(cells, [round(len(cells) / 5)])

        def single(rng: np.random.Generator) -> Sampler:
            return partial(self._draw, rng.choice(others, 2, replace=False))

        return Task(self, partial(self._draw, others), partial(self._draw, reserved), single)

    def _draw(self, goals: Array, rng: np.random.Generator, count: int) -> Array:
        cells = len(self._next)
        drawn = rng.integers((len(goals), len(goals) - 1, cells, cells), size=(count, 4))
        drawn[:, 1] += drawn[:, 1] >= drawn[:, 0]
        drawn[:, :2] = goals[drawn[:, :2]]
        return drawn

    def reset(self, layouts: Array) -> Array:
        if layouts.shape[1:] != (4,) or not np.isin(layouts, range(len(self._next))).all():
            raise InputError(f"a layout is four cells from 0 to {len(self._next) - 1}")
        self._goals, self._at = layouts.T[:2].copy(), layouts.T[2:].copy()
        self._away = self._distances()
        return self._observe(np.zeros(len(layouts), np.float32))

    def step(self, actions: Array) -> Step:
        before = self._away
        self._at = self._next.take(self._at * len(_MOVES) + actions.T)
        self._away = self._distances()
        met = (self._away.sum(1) == 0).any(0)
        progress, total = before - self._away, before.sum(1)
        shaping = np.where(total[0] < total[1], progress[0], progress[1])
        shaping = np.where(total[0] == total[1], np.maximum(*progress), shaping)
        reward = _PRIZE * met - _STEP_COST
        return Step(self._observe(reward), reward, shaping.T)

    def _distances(self) -> Array:
        """(goal, player, game)"""
        away: Array = self._distance.take(self._at * len(self._next) + self._goals[:, None])
        return away

    def _observe(self, reward: Array) -> Array:
        games, area = len(reward), self.size**2
        seen = np.zeros((games, 2, self.spaces.size), np.float32)
        seen[..., -1] = reward[:, None] / _PRIZE
        for seat, own in enumerate(self._at):
            if self._planes:
                seen[:, seat, :area] = ~np.isin(np.arange(area), self._pixel)
                for plane, cells in enumerate((own, *self._goals, *self._at), 1):
                    seen[np.arange(games), seat, plane * area + self._pixel[cells]] = 1
            else:
                others = np.stack((*self._goals, self._at[1 - seat]), 1)
                pairs = own[:, None] * len(self._next) + others
                seen[:, seat, :-1] = self._offsets.take(pairs, 0).reshape(games, -1)
        return seen
