"""The settings, all reconstructed. Tuning them on a victim's score would use masks after all."""

import math
from dataclasses import dataclass

from ...errors import InputError

SMALLEST_TILE = 32


@dataclass(frozen=True)
class Recipe:
    """Each round trains the learner for `learner_steps`, then moves the pixels `steps` times.

    Attributes:
        affinity, correspondence, ease: The weights of the three losses.
        tile: A larger image is protected in pieces of at most this side.
        sample: The most crops that the regions and the learner are fitted on.
    """

    rounds: int = 4
    steps: int = 3
    learner_steps: int = 20
    regions: int = 8
    affinity: float = 1.0
    correspondence: float = 0.1
    ease: float = 1.0
    tile: int = 128
    sample: int = 256

    def __post_init__(self) -> None:
        # Two derangements that disagree everywhere need three regions.
        floors = {"regions": 3, "tile": SMALLEST_TILE}
        for name in ("rounds", "steps", "learner_steps", "regions", "tile", "sample"):
            value, floor = getattr(self, name), floors.get(name, 1)
            if not isinstance(value, int) or value < floor:
                raise InputError(f"{name} must be a whole number, at least {floor}: got {value!r}")
        if self.regions > 255:
            raise InputError(f"there can be at most 255 regions: got {self.regions}")
        weights = (self.affinity, self.correspondence, self.ease)
        if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise InputError("the losses' weights must be finite, not negative and not all zero")


def levels(eps: float) -> int:
    """The budget in 8-bit levels, rounded down so that saving cannot exceed it."""
    if not 1 / 255 <= eps < 1:
        raise InputError(f"eps is a share of the pixel range, from 1/255 to below 1: got {eps}")
    return math.floor(eps * 255 + 1e-9)
