"""Overcooked: two cooks put three onions in a pot, plate the soup and serve it."""

import numpy as np

from ...checks import check_not_negative
from ...errors import InputError
from .environment import Array, Spaces, Step
from .kitchens import COUNTER, DISHES, FIRST, FLOOR, ONIONS, POT, SECOND, SERVING, SIDE, STATIONS

NOTHING, ONION, DISH, SOUP = range(4)
STAY, INTERACT = 4, 5
_MOVES = np.array([-SIDE, SIDE, 1, -1, 0, 0])
_AREA, _FULL, _COOKING_TIME, _PRIZE = SIDE * SIDE, 3, 20, 20.0
_PLACES = np.stack(np.divmod(np.arange(_AREA), SIDE), 1).astype(np.float32)
_STRIDE = 8  # A typical path's length.
_FAR = 24  # A station this many moves away counts as out of reach.
_ONE_HOT = np.eye(6, dtype=np.float32)


class Overcooked:
    """The classic rules, second-hand. A layout is a kitchen from `kitchens`.

    Actions are up, down, right, left, stay and interact. A full pot starts by itself and takes
    20 steps; a served soup pays 20. Shaping pays 3 for an onion in a pot, 3 for a dish that a
    full pot lacks and 5 for plating. Both views are reconstructed: 26 `planes`, or features,
    which include the shortest path's first move to each kind of station and to the next useful one.
    `guide` adds potential-based shaping: that much for a move towards the next useful station.
    """

    def __init__(self, horizon: int = 400, *, planes: bool = True, guide: float = 0) -> None:
        check_not_negative(guide=guide)
        self.horizon, self._planes, self._guide = horizon, planes, guide
        self.spaces = (
            Spaces(6, (_AREA,) * 26, (26, SIDE, SIDE))
            if planes
            else Spaces(6, (20, 4, 2, 2, 4, 4, 4, 4, 6, 4, 4, 4))
        )

    def reset(self, layouts: Array) -> Array:
        if layouts.shape[1:] != (SIDE, SIDE):
            raise InputError("a layout comes from read_kitchen or generate_kitchens")
        grid = layouts.reshape(-1, _AREA)
        self._at = np.stack([(grid == cook).argmax(1) for cook in (FIRST, SECOND)], 1)
        self._tiles = np.where(grid >= FIRST, FLOOR, grid)
        self._games = np.arange(len(grid))[:, None]
        self._facing, self._held = np.zeros_like(self._at), np.zeros_like(self._at)
        self._lying, self._onions, self._cooked = np.zeros((3, *grid.shape), np.int8)
        if self._guide or not self._planes:
            self._routes, self._pot = _routes(self._tiles)
        self._progress = self._potential() if self._guide else np.zeros(self._at.shape)
        return self._observe()

    def step(self, actions: Array) -> Step:
        reward, shaping = np.zeros(len(actions)), np.zeros(actions.shape)
        for seat in (0, 1):
            games = np.flatnonzero(actions[:, seat] == INTERACT)
            reward[games], shaping[games, seat] = self._interact(games, seat, reward[games])
        wanted = self._at + _MOVES[actions]
        wanted = np.where(self._tiles[self._games, wanted] == FLOOR, wanted, self._at)
        collide = (wanted[:, 0] == wanted[:, 1]) | (wanted == self._at[:, ::-1]).all(1)
        self._at = np.where(collide[:, None], self._at, wanted)
        self._facing = np.where(actions < STAY, actions, self._facing)
        self._cooked += (self._onions == _FULL) & (self._cooked < _COOKING_TIME)
        if self._guide:
            before, self._progress = self._progress, self._potential()
            shaping += self._guide * (self._progress - before)
        return Step(self._observe(), reward, shaping)

    def _errands(self) -> tuple[Array, Array, Array, Array]:
        """Whether what a cook holds is of use; and of its next useful station, the first move,
        the distance and whether the cook faces it."""
        games, at, held = self._games, self._at, self._held
        full = self._onions[games, self._pot[games, at]] == _FULL
        goal = np.choose(held, [np.where(full, DISHES, ONIONS), POT, POT, SERVING])
        useful = np.choose(held, [True, ~full, full, True])
        route = self._routes[games, at, goal - ONIONS]
        faces = self._tiles[games, at + _MOVES[self._facing]] == goal
        return useful, route[..., :-1], route[..., -1], faces

    def _potential(self) -> Array:
        """In moves: the worth of what each cook holds, less the way to its next useful station."""
        useful, _, away, faces = self._errands()
        return np.where(useful, faces + _STRIDE * ((self._held != NOTHING) - away), -_STRIDE)

    def _interact(self, games: Array, seat: int, reward: Array) -> tuple[Array, Array]:
        ahead = games, self._at[games, seat] + _MOVES[self._facing[games, seat]]
        tile, held, lying = self._tiles[ahead], self._held[games, seat], self._lying[ahead]
        free = held == NOTHING
        swaps = (tile == COUNTER) & (free | (lying == NOTHING))
        fills = (tile == POT) & (held == ONION) & (self._onions[ahead] < _FULL)
        plates = (held == DISH) & (self._cooked[ahead] == _COOKING_TIME)
        serves = (tile == SERVING) & (held == SOUP)
        takes_dish = free & (tile == DISHES)
        dishes_out = (self._held[games] == DISH).sum(1) + (self._lying[games] == DISH).sum(1)
        useful = takes_dish & (dishes_out < (self._onions[games] == _FULL).sum(1))

        self._held[games, seat] = np.select(
            [swaps, fills | serves, plates, takes_dish, free & (tile == ONIONS)],
            [lying, NOTHING, SOUP, DISH, ONION],
            held,
        )
        self._lying[ahead] = np.where(swaps, held, lying)
        self._onions[ahead] = (self._onions[ahead] + fills) * ~plates
        self._cooked[ahead] *= ~plates
        return reward + _PRIZE * serves, 3 * fills + 3 * useful + 5 * plates

    def _observe(self) -> Array:
        return self._image() if self._planes else self._features()

    def _features(self) -> Array:
        games, at = self._games, self._at
        pot, ahead = (games, self._pot[games, at]), at + _MOVES[self._facing]
        filled, cooked = self._onions[pot] / _FULL, self._cooked[pot] / _COOKING_TIME
        useful, first, _, faces = self._errands()
        beside = at[..., None] + _MOVES[:STAY]
        parts = [
            self._routes[games, at].reshape(*at.shape, -1),
            first * (useful & ~faces)[..., None],
            np.stack([useful & faces, ~useful], 2),
            (_PLACES[at[:, ::-1]] - _PLACES[at]) / 4,
            np.stack([filled, cooked, filled == 1, cooked == 1], 2),
            *(_ONE_HOT[kind, :4] for kind in (self._facing, self._held, self._held[:, ::-1])),
            _ONE_HOT[self._tiles[games, ahead]],
            _ONE_HOT[self._lying[games, ahead], :4],
            self._tiles[games[..., None], beside] == FLOOR,
            beside == at[:, ::-1, None],
        ]
        return np.concatenate(parts, 2, dtype=np.float32)

    def _image(self) -> Array:
        seen = np.zeros((len(self._at), 2, 26, _AREA), np.float32)
        room = [self._tiles == tile for tile in (COUNTER, *STATIONS)]
        room += [self._lying == item for item in (ONION, DISH, SOUP)]
        room += [self._onions / _FULL, self._cooked / _COOKING_TIME]
        seen[:, :, :10] = np.stack(room, 1)[:, None]
        for first_plane, cooks in ((10, [0, 1]), (18, [1, 0])):
            for plane in (self._facing[:, cooks], 4 + self._held[:, cooks]):
                seen[self._games, [0, 1], first_plane + plane, self._at[:, cooks]] = 1
        return seen.reshape(len(seen), 2, -1)


def _routes(tiles: Array) -> tuple[Array, Array]:
    """By game and cell: the first move and distance to each kind of station, and the nearest pot.

    Paths ignore the other cook. A station out of reach has no first move.
    """
    is_kind = tiles[:, None] == np.array(STATIONS)[:, None]
    # A cost is moves * _AREA + the station's cell, so that a minimum also says which is nearest.
    unreached = _FAR * _AREA + is_kind.argmax(2)[..., None]
    cost = np.where(is_kind, np.arange(_AREA), unreached).astype(np.int16)
    floor = (tiles == FLOOR)[:, None]
    while True:
        around = np.stack([np.roll(cost, -move, 2) for move in _MOVES[:STAY]])
        shorter = np.where(floor, np.minimum(cost, around.min(0) + _AREA), cost)
        if (shorter == cost).all():
            break
        cost = shorter
    moves, station = np.divmod(cost.swapaxes(1, 2), _AREA)
    first = _ONE_HOT[np.where(moves < _FAR, around.argmin(0).swapaxes(1, 2), STAY), :STAY]
    routes = np.concatenate([first, moves[..., None] / _STRIDE], 3, dtype=np.float32)
    return routes, station[..., STATIONS.index(POT)]
