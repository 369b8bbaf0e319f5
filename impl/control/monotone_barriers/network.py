"""The monotone network. Its architecture is reconstructed."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, finite_array
from ...errors import InputError
from .certificate import Certificate
from .system import own_array


class MonotoneNetwork:
    """B(x) = min_j max_k (|weights[j, k]| . x + bias[j, k]): nondecreasing for any parameters."""

    def __init__(self, weights: ArrayLike, bias: ArrayLike) -> None:
        self.weights, self.bias = own_array("weights", weights, 3), own_array("bias", bias, 2)
        if self.weights.shape[:2] != self.bias.shape:
            raise InputError("weights are (groups, pieces, states), and bias is (groups, pieces)")

    @classmethod
    def below(cls, corners: ArrayLike) -> Self:
        """The network that is at most 0 exactly on the states under some row of `corners`."""
        rows = finite_array("corners", corners, 2)
        return cls(np.tile(np.eye(rows.shape[1]), (len(rows), 1, 1)), -rows)

    @classmethod
    def through(cls, states: ArrayLike, values: ArrayLike) -> Self:
        """Interpolate monotone data: min_j [y_j + L max(0, max_i (x_i - x_ji))]."""
        x, y = finite_array("states", states, 2), finite_array("values", values, 1)
        if len(x) != len(y):
            raise InputError(f"{len(x)} states have {len(y)} values")
        slope = 0.0
        for state, value in zip(x, y, strict=True):
            beyond = (x[y > value] - state).max(axis=1)
            if (beyond <= 0).any():
                raise InputError("the data is not monotone: a lower state has a higher value")
            slope = ((y[y > value] - value) / beyond).max(initial=slope)
        pieces = slope * np.eye(x.shape[1] + 1, x.shape[1])
        return cls(np.tile(pieces, (len(x), 1, 1)), y[:, None] - x @ pieces.T)

    def __call__(self, states: ArrayLike) -> Floats:
        rows = finite_array("states", states, 2)
        if rows.shape[1] != self.weights.shape[2]:
            raise InputError(f"states need {self.weights.shape[2]} columns; got {rows.shape[1]}")
        return np.asarray(self._pieces(rows).max(axis=1).min(axis=0))

    def gradient(self, states: Floats, factors: Floats) -> tuple[Floats, Floats]:
        """The gradient of `factors . B(states)` in the weights and in the bias."""
        pieces = self._pieces(states)
        group = pieces.max(axis=1).argmin(axis=0)
        active = group, pieces[group, :, np.arange(len(states))].argmax(axis=1)
        weights, bias = np.zeros_like(self.weights), np.zeros_like(self.bias)
        np.add.at(weights, active, factors[:, None] * states)
        np.add.at(bias, active, factors)
        return weights * np.sign(self.weights), bias

    def on_cells(self, low: Floats, high: Floats, inputs: Floats | None = None) -> Certificate:
        """A candidate certificate, not yet checked."""
        flat = np.abs(self.weights).reshape(self.bias.size, -1)
        pieces, axes = np.array(flat.nonzero(), dtype=np.int64)
        inputs = np.empty((len(low), 0)) if inputs is None else inputs
        return Certificate(
            self.bias.copy(), flat[pieces, axes], pieces, axes, high.max(axis=0), low, high, inputs
        )

    def _pieces(self, states: Floats) -> Floats:
        return np.abs(self.weights) @ states.T + self.bias[..., None]
