"""Verifies a certificate against the caller's system, with none of the code that made it.

Every test is written as the condition for passing, so a NaN fails it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ...checks import Floats
from ...saving import FilePath
from .certificate import Certificate
from .system import System

# Relative to the terms of a sum, so that huge weights cannot hide a sign in rounding.
SLACK = 1e-9
_MOST_GROUPS_TIMES_STATES = 10**8
_REGIONS_PER_CELL = 64


@dataclass(frozen=True)
class Check:
    """True if the certificate is valid. Otherwise `fault` names the first thing wrong."""

    fault: str | None
    queries: int = 0

    def __bool__(self) -> bool:
        return self.fault is None


def check(certificate: Certificate | FilePath, system: System) -> Check:
    """Whether a certificate, or its file, shows `system` safe, given that it is monotone."""
    proof = certificate if isinstance(certificate, Certificate) else Certificate.load(certificate)
    if fault := _malformed(proof, system):
        return Check(fault)
    barrier, domain, unsafe = _Barrier(proof), system.domain, system.unsafe
    if fault := _uncovered(domain.low, proof.ceiling, proof.low, proof.high):
        return Check(fault)

    # B is monotone, so one corner decides the initial box, an unsafe orthant or a slab.
    if not barrier.negative(system.initial.high[None]).all():
        return Check("the barrier is not negative on the initial set")
    points = np.maximum(unsafe.points[(unsafe.points <= domain.high).all(axis=1)], domain.low)
    limited = barrier.positive_on_slabs(domain.low, np.clip(unsafe.limits, domain.low, domain.high))
    if not (barrier.positive(points).all() and limited[unsafe.limits <= domain.high].all()):
        return Check("the barrier is not positive on the unsafe set")
    if not barrier.positive_on_slabs(domain.low, proof.ceiling)[proof.ceiling < domain.high].all():
        return Check("the barrier is not positive beyond the cells")

    live = ~barrier.positive(proof.low)
    used = np.unique(proof.inputs[live], axis=0) if proof.inputs.size else system.inputs
    # Two calls, so that a step that mixes rows cannot lower a box's successor with the floor's.
    from_cells = system.successors(proof.high[live], proof.inputs[live])
    from_floor = system.successors(np.tile(domain.low, (len(used), 1)), used)
    after = np.vstack([from_cells, from_floor])
    if not ((domain.low <= after) & (after <= domain.high)).all():
        return Check("a successor is not a state of the domain", len(after))
    if not barrier.negative(from_cells).all():
        return Check("a cell's upper corner steps over the barrier", len(after))
    if not barrier.negative(from_floor).all():
        return Check("step is not monotone: the lowest state steps over the barrier", len(after))
    return Check(None, len(after))


def _malformed(proof: Certificate, system: System) -> str | None:
    for name, array in vars(proof).items():
        kind = np.int64 if name in ("pieces", "axes") else np.float64
        if not (isinstance(array, np.ndarray) and array.dtype == kind and np.isfinite(array).all()):
            return f"{name} must be finite, of type {kind.__name__}"
    size, cells = system.size, proof.low.shape[:1]
    if not (
        proof.bias.ndim == 2
        and proof.bias.size
        and proof.weights.shape == proof.pieces.shape == proof.axes.shape == (proof.weights.size,)
        and proof.ceiling.shape == (size,)
        and proof.low.ndim == 2
        and proof.low.shape == proof.high.shape == (*cells, size)
        and proof.inputs.shape == (*cells, system.inputs.shape[1])
        and ((proof.pieces >= 0) & (proof.pieces < proof.bias.size)).all()
        and ((proof.axes >= 0) & (proof.axes < size)).all()
    ):
        return "the arrays do not fit each other or the system"
    if len(proof.bias) * size > _MOST_GROUPS_TIMES_STATES:
        return f"groups times states exceeds {_MOST_GROUPS_TIMES_STATES:,}"
    if not (proof.weights >= 0).all():
        return "a weight is negative"
    low, high = system.domain.low, system.domain.high
    if not ((low < proof.ceiling) & (proof.ceiling <= high)).all():
        return "the ceiling is not in the domain"
    if not ((low <= proof.low) & (proof.low <= proof.high) & (proof.high <= high)).all():
        return "a cell is not a box in the domain"
    if not set(map(tuple, proof.inputs)) <= set(map(tuple, system.inputs)):
        return "a cell's input is not among the system's controls"
    return None


def _uncovered(start: Floats, end: Floats, low: Floats, high: Floats) -> str | None:
    """Cut the box along cells' faces until each part lies in one cell. No volumes are summed."""
    regions = [(start, end, low, high)]
    for _ in range(_REGIONS_PER_CELL * (len(low) + 1)):
        if not regions:
            return None
        start, end, low, high = regions.pop()
        meets = ((low < end) & (high > start)).all(axis=1)
        low, high = low[meets], high[meets]
        if not len(low):
            return "the cells do not cover the domain"
        if ((low <= start) & (high >= end)).all(axis=1).any():
            continue
        faces = np.vstack([low, high])
        row, axis = divmod(int(np.minimum(faces - start, end - faces).argmax()), len(start))
        middle_start, middle_end = start.copy(), end.copy()
        middle_start[axis] = middle_end[axis] = faces[row, axis]
        regions += [(start, middle_end, low, high), (middle_start, end, low, high)]
    return "the cells are too tangled to confirm that they cover the domain"


class _Barrier:
    """Signs of B that hold whichever way its sums were rounded."""

    def __init__(self, proof: Certificate) -> None:
        self.shape, self.bias = proof.bias.shape, proof.bias.reshape(-1, 1)
        self.weights = csr_array(
            (proof.weights, (proof.pieces, proof.axes)), shape=(len(self.bias), len(proof.ceiling))
        )

    def positive(self, states: Floats) -> NDArray[np.bool_]:
        return self._bound(states, -SLACK) > 0

    def negative(self, states: Floats) -> NDArray[np.bool_]:
        return self._bound(states, SLACK) < 0

    def positive_on_slabs(self, floor: Floats, starts: Floats) -> NDArray[np.bool_]:
        """For each i, whether B > 0 at `floor` with its coordinate i raised to `starts[i]`."""
        base, entries = self._pieces(floor[None], -SLACK)[:, 0], self.weights.tocoo()
        rise = starts - floor - SLACK * (np.abs(starts) + np.abs(floor))
        raised = base[entries.row] + entries.data * rise[entries.col]
        lifts = np.isfinite(raised) & (raised > 0)
        groups = np.repeat((base > 0).reshape(*self.shape, 1).any(axis=1), len(floor), axis=1)
        groups[entries.row[lifts] // self.shape[1], entries.col[lifts]] = True
        return np.asarray(groups.all(axis=0))

    def _pieces(self, states: Floats, slack: float) -> Floats:
        terms = 1 + self.weights @ np.abs(states.T) + np.abs(self.bias)
        return np.asarray(self.weights @ states.T + self.bias + slack * terms)

    def _bound(self, states: Floats, slack: float) -> Floats:
        values, rows = np.empty(len(states)), max(1, 2**22 // len(self.bias))
        for first in range(0, len(states), rows):
            pieces = self._pieces(states[first : first + rows], slack)
            values[first : first + rows] = pieces.reshape(*self.shape, -1).max(axis=1).min(axis=0)
        return values
