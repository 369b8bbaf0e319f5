"""The search for high dimensions: one invariant box, and a slab beyond each of its faces."""

import numpy as np

from ...checks import Floats
from .certificate import Certificate
from .simulation import Simulator


def invariant_box(
    simulator: Simulator, value: Floats, margin: float, most_queries: int
) -> Certificate | None:
    """Raise a corner until it steps downwards under the constant input `value`. Reconstructed."""
    system = simulator.system
    top, edge = system.initial.high, system.domain.high
    corner = np.minimum(top + margin, edge)
    for _ in range(most_queries):
        if system.unsafe.contains(corner[None])[0]:
            return None
        (after,) = simulator.under(corner[None], value)
        if (after > edge).any():
            return None
        if ((after < corner) | (corner == edge)).all():
            # Halfway, so that both signs have slack. A face on the domain's edge has no slab.
            zero = np.where(corner < edge, (np.maximum(after, top) + corner) / 2, edge + margin)
            axes = np.arange(system.size, dtype=np.int64)
            cell = system.domain.low[None].copy(), corner[None], value[None].copy()
            return Certificate(-zero[None], np.ones(system.size), axes, axes, corner, *cell)
        corner = np.clip(after + margin, corner, edge)
    return None
