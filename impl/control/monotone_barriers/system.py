"""The caller's statement of the problem: dynamics and sets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import Floats, as_floats, finite_array
from ...errors import InputError


def own_array(name: str, values: ArrayLike, axes: int) -> Floats:
    """A copy, so that neither we nor the caller can change the other's array."""
    return np.array(finite_array(name, values, axes))


class Box:
    """The states between two corners, faces included."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = own_array("low", low, 1), own_array("high", high, 1)
        if self.low.shape != self.high.shape or (self.low > self.high).any():
            raise InputError("a box needs two corners of one length, with low <= high")


class Unsafe:
    """States at or above a row of `points`, or with any coordinate at or above its limit.

    A limit of infinity leaves that coordinate free.
    """

    def __init__(self, *, points: ArrayLike | None = None, limits: ArrayLike | None = None) -> None:
        if limits is not None:
            self.limits = np.array(as_floats("limits", limits))
            if self.limits.ndim != 1 or not self.limits.size or not (self.limits > -np.inf).all():
                raise InputError("limits must hold a number, or infinity, for each coordinate")
            self.points = np.empty((0, len(self.limits)))
        if points is not None:
            self.points = own_array("points", points, 2)
            if limits is None:
                self.limits = np.full(self.points.shape[1], np.inf)
        elif limits is None:
            raise InputError("the unsafe set needs points, limits or both")
        if self.points.shape[1] != len(self.limits):
            raise InputError("points and limits must have the same number of coordinates")

    def contains(self, states: Floats) -> NDArray[np.bool_]:
        inside = np.asarray((states >= self.limits).any(axis=-1))
        for point in self.points:
            inside |= (states >= point).all(axis=-1)
        return inside


@dataclass(frozen=True, eq=False)
class System:
    """Discrete-time dynamics, assumed nondecreasing in the state and in the disturbance.

    Attributes:
        step: Maps states, one a row, to their successors under the LARGEST disturbance. With
            `controls` it is `step(states, inputs)`, with a row of inputs for each state.
        controls: The admissible inputs, one a row, the most preferred first.
    """

    step: Callable[..., ArrayLike]
    domain: Box
    initial: Box
    unsafe: Unsafe
    controls: ArrayLike | None = None

    def __post_init__(self) -> None:
        kinds = ((self.domain, Box), (self.initial, Box), (self.unsafe, Unsafe))
        if not callable(self.step) or not all(isinstance(*pair) for pair in kinds):
            raise InputError("a System takes a function, two Boxes and an Unsafe")
        if not self.size == len(self.initial.low) == len(self.unsafe.limits):
            raise InputError("the domain, initial and unsafe sets differ in dimension")
        if (self.domain.low == self.domain.high).any():
            raise InputError("every side of the domain needs a positive length")
        if ((self.initial.low < self.domain.low) | (self.initial.high > self.domain.high)).any():
            raise InputError("the initial box must lie in the domain")
        if self.controls is not None:
            object.__setattr__(self, "controls", own_array("controls", self.controls, 2))

    @property
    def size(self) -> int:
        return len(self.domain.low)

    @property
    def inputs(self) -> Floats:
        """The admissible inputs. A system without control has one, of no width."""
        return np.empty((1, 0)) if self.controls is None else np.asarray(self.controls, float)

    def successors(self, states: Floats, inputs: Floats) -> Floats:
        # Copies, since a simulator may work in place or reuse its output.
        given = [states.copy()] if self.controls is None else [states.copy(), inputs.copy()]
        after = np.array(as_floats("the result of step", self.step(*given)))
        if after.shape != states.shape:
            raise InputError(f"step must keep the shape {states.shape}; it gave {after.shape}")
        return after
