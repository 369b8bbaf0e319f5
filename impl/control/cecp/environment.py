"""What the method needs of a two-player game with a shared reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...checks import check_whole
from ...errors import InputError

Array = NDArray[Any]
Sampler = Callable[[np.random.Generator, int], Array]
"""Draws that many layouts, as the rows of an array."""


@dataclass(frozen=True)
class Spaces:
    """What a player sees and does.

    Attributes:
        components: The sizes of the consecutive parts of a flat observation. Each part weighs
            the same in the prediction loss.
        image: (planes, height, width), if the observation starts with an image.
    """

    actions: int
    components: tuple[int, ...]
    image: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("components", "image"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_whole(actions=self.actions, components=min(self.components, default=0))
        if self.image and (len(self.image) != 3 or np.prod(self.image) > self.size):
            raise InputError("image must be (planes, height, width), and fit in the observation")

    @property
    def size(self) -> int:
        return sum(self.components)

    @property
    def shares(self) -> Array:
        """Weights that average within each component, then across components."""
        sizes = np.array(self.components)
        return np.repeat(1 / sizes / len(sizes), sizes).astype(np.float32)


class Step(NamedTuple):
    """Observations (games, 2, size), the shared reward (games,), and optionally each player's
    training aid (games, 2) and the games that this step ended (games,)."""

    observations: Array
    reward: Array
    shaping: Array | None = None
    ended: Array | None = None


class Environment(Protocol):
    """Many games at once. None restarts by itself: what follows its end is ignored."""

    spaces: Spaces
    horizon: int

    def reset(self, layouts: Array) -> Array:
        """Start one game per layout, and return observations (games, 2, size)."""

    def step(self, actions: Array) -> Step:
        """Apply whole-number actions (games, 2)."""


@dataclass(frozen=True)
class Task:
    """A game with its training and held-out layouts.

    Attributes:
        single: Picks the one layout of the baselines. By default, a training layout.
    """

    environment: Environment
    train: Sampler
    test: Sampler
    single: Callable[[np.random.Generator], Sampler] | None = None

    def one_layout(self, rng: np.random.Generator) -> Sampler:
        return self.single(rng) if self.single else among(self.train(rng, 1))


def among(layouts: Any) -> Sampler:
    """Draw evenly from a list of layouts."""
    try:
        rows = np.asarray(layouts)
    except ValueError:
        raise InputError("layouts must have one shape: pad them, or list their indices") from None
    if not rows.ndim or not len(rows):
        raise InputError("give a list of at least one layout")
    return lambda rng, count: rows[rng.integers(len(rows), size=count)]


def observation_variance(environment: Environment, layouts: Sampler) -> float:
    """The prediction loss of a constant guess under random play. Scale lambda inversely to it."""
    rng, games, spaces = np.random.default_rng(0), 64, environment.spaces
    seen = [np.array(environment.reset(layouts(rng, games)))]
    for _ in range(min(environment.horizon, 50)):
        actions = rng.integers(spaces.actions, size=(games, 2))
        seen.append(np.array(environment.step(actions).observations))
    return float(np.reshape(seen, (-1, spaces.size)).var(0) @ spaces.shares)
