"""A barrier, its cells and their inputs. Only data: `check` says whether it proves anything."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import Floats, finite_array
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays

_KIND = "barrier certificate"


@dataclass(frozen=True, eq=False)
class Certificate:
    """B(x) = min over groups of max over pieces of (weights . x + bias), with a cover.

    Attributes:
        bias: By group and piece.
        weights: The nonzero weights. `pieces` gives the place of each in the flattened `bias`,
            and `axes` its coordinate.
        ceiling: The cells cover the domain up to this corner. The rest is covered by the slabs
            x_i >= ceiling_i, which are never stored.
        low, high: The cells' corners, a row for each.
        inputs: The control input in each cell; no columns for a system without control.
    """

    bias: Floats
    weights: Floats
    pieces: NDArray[np.int64]
    axes: NDArray[np.int64]
    ceiling: Floats
    low: Floats
    high: Floats
    inputs: Floats

    def control(self, states: ArrayLike) -> Floats:
        """The lookup table: for each state, the input of the first cell that holds it."""
        rows = finite_array("states", states, 2)
        if rows.shape[1] != len(self.ceiling):
            raise InputError(f"states need {len(self.ceiling)} columns; got {rows.shape[1]}")
        chosen = np.empty((len(rows), self.inputs.shape[1]))
        waiting = np.arange(len(rows))
        for low, high, value in zip(self.low, self.high, self.inputs, strict=True):
            inside = ((low <= rows) & (rows <= high)).all(axis=1)
            if inside.any():
                chosen[waiting[inside]] = value
                waiting, rows = waiting[~inside], rows[~inside]
            if not len(waiting):
                return chosen
        raise InputError(f"state {waiting[0]} lies outside the certificate's cells")

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, vars(self), {})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a certificate, without checking it."""
        with saved_arrays(path, _KIND) as (arrays, _):
            return cls(**arrays)
