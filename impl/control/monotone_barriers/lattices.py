"""The barrier that the completeness theorem constructs, for systems on whole numbers."""

import math

import numpy as np

from ...errors import InputError
from .certificate import Certificate
from .network import MonotoneNetwork
from .simulation import Simulator
from .system import System

_MOST_POINTS = 100_000


def lattice_candidate(system: System) -> Certificate:
    """The states under the trajectory from the initial top, with a cell around each point.

    `check` accepts it exactly when a monotone system is safe. All corners and successors are
    whole numbers, and `step` reads a state as the point `ceil(x - 0.5)`.
    """
    domain, simulator = system.domain, Simulator(system)
    corners = np.array([domain.low, domain.high, system.initial.high])
    if system.controls is not None or (corners % 1).any():
        raise InputError("a lattice system has whole-number corners and no controls")
    sides = [int(side) + 1 for side in domain.high - domain.low]
    if math.prod(sides) > _MOST_POINTS:
        raise InputError(f"the lattice has more than {_MOST_POINTS:,} points")
    state, visited = system.initial.high, dict[tuple[float, ...], None]()
    while tuple(state) not in visited:
        visited[tuple(state)] = None
        (state,) = simulator.under(state[None], system.inputs[0])
        if (state % 1).any() or (state < domain.low).any() or (state > domain.high).any():
            raise InputError("step left the lattice")
    points = np.indices(sides).reshape(system.size, -1).T + domain.low
    network = MonotoneNetwork.below(np.array(list(visited)) + 0.25)
    return network.on_cells(
        np.maximum(points - 0.5, domain.low), np.minimum(points + 0.5, domain.high)
    )
