"""The settings, all reconstructed. Tuning them on a victim's score would use masks after all."""

import math
from dataclasses import dataclass

from ...checks import check_not_negative, check_whole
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
        check_whole(rounds=self.rounds, steps=self.steps, learner_steps=self.learner_steps)
        check_whole(sample=self.sample)
        check_whole(SMALLEST_TILE, tile=self.tile)
        # Two derangements that disagree everywhere need three regions.
        check_whole(3, regions=self.regions)
        if self.regions > 255:
            raise InputError(f"there can be at most 255 regions: got {self.regions}")
        weights = {name: getattr(self, name) for name in ("affinity", "correspondence", "ease")}
        check_not_negative(**weights)
        if not any(weights.values()):
            raise InputError("the losses' weights cannot all be zero")


def levels(eps: float) -> int:
    """The budget in 8-bit levels, rounded down so that saving cannot exceed it."""
    if not 1 / 255 <= eps < 1:
        raise InputError(f"eps is a share of the pixel range, from 1/255 to below 1: got {eps}")
    return math.floor(eps * 255 + 1e-9)
