"""Overcooked layouts: read from text, or generated."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...checks import check_whole
from ...errors import InputError
from .environment import Array

SIDE = 9
SYMBOLS = " XODPS12"
FLOOR, COUNTER, ONIONS, DISHES, POT, SERVING, FIRST, SECOND = range(8)
STATIONS = (ONIONS, DISHES, POT, SERVING)


def read_kitchen(grid: str | Sequence[str]) -> Array:
    """Read Overcooked-AI's grid notation, and pad it with counters to 9 x 9."""
    rows = [row.strip() for row in (grid.strip().splitlines() if isinstance(grid, str) else grid)]
    text = "".join(rows)
    if len(set(map(len, rows))) != 1 or max(len(rows), len(rows[0])) > SIDE:
        raise InputError(f"a kitchen is a rectangle of at most {SIDE} x {SIDE} cells")
    if set(text) | {" ", "X"} != set(SYMBOLS) or text.count("1") != 1 or text.count("2") != 1:
        raise InputError("a kitchen has O, D, P and S, one 1 and one 2, and else only X and spaces")
    if set(rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)) & set(" 12"):
        raise InputError("a kitchen's border cannot have floor")
    return _padded(np.array([[SYMBOLS.index(symbol) for symbol in row] for row in rows]))


def solvable_alone(kitchen: Array) -> bool:
    """Whether the first cook reaches every kind of station while the second stands still."""
    regions, _ = ndimage.label((kitchen == FLOOR) | (kitchen == FIRST))
    within_reach = kitchen[ndimage.binary_dilation(regions == regions[kitchen == FIRST])]
    return set(STATIONS) <= set(within_reach.tolist())


def generate_kitchens(
    count: int, *, seed: int = 0, largest: int = SIDE, apart_from: Sequence[Array] = ()
) -> Array:
    """Solvable rooms of random size, with islands and one or two of each station (reconstructed).

    `largest` bounds a room's sides, walls included.
    None has the floor and stations of one in `apart_from`, wherever the cooks start.
    """
    check_whole(count=count, largest=largest)
    if not 5 <= largest <= SIDE:
        raise InputError(f"largest is from 5 to {SIDE}, not {largest}")
    rng, held_out = np.random.default_rng(seed), set(map(_furniture, apart_from))
    kitchens: list[Array] = []
    while len(kitchens) < count:
        inside = np.where(rng.random(rng.integers((2, 3), largest - 1)) < 0.15, COUNTER, FLOOR)
        room = np.pad(inside, 1, constant_values=COUNTER)
        floor = np.flatnonzero(room == FLOOR)
        counters = np.flatnonzero(ndimage.binary_dilation(room == FLOOR) & (room == COUNTER))
        stations = np.repeat(STATIONS, rng.integers(1, 3, len(STATIONS)))
        if len(floor) < 4 or len(counters) < len(stations):
            continue
        room.flat[rng.choice(counters, len(stations), replace=False)] = stations
        room.flat[rng.choice(floor, 2, replace=False)] = FIRST, SECOND
        if solvable_alone(kitchen := _padded(room)) and _furniture(kitchen) not in held_out:
            kitchens.append(kitchen)
    return np.array(kitchens)


def _padded(room: Array) -> Array:
    kitchen = np.full((SIDE, SIDE), COUNTER, np.int8)
    kitchen[: len(room), : room.shape[1]] = room
    return kitchen


def _furniture(kitchen: Array) -> bytes:
    return np.where(kitchen >= FIRST, FLOOR, kitchen).astype(np.int8).tobytes()
