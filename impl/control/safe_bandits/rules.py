"""The method and its baselines, which differ in when they explore."""

import math
from dataclasses import dataclass

from ...checks import check_positive, check_whole


@dataclass(frozen=True)
class Rule:
    """A learner plays optimistically unless one of these has it explore. `Rule()` never does.

    Attributes:
        epochs: Explore at the start of each doubling epoch: Epoch-SLUCB, reconstructed.
        first: Explore in this many opening rounds.
        gap: Explore until the constraint is known to half of this: Safe-LUCB told the gap.
        constrained: False ignores the constraint. That baseline is not safe.
    """

    epochs: bool = False
    first: int = 0
    gap: float | None = None
    constrained: bool = True

    def __post_init__(self) -> None:
        check_whole(0, first=self.first)
        if self.gap is not None:
            check_positive(gap=self.gap)

    @classmethod
    def safe_lucb(cls, horizon: int) -> "Rule":
        """Amani, Alizadeh and Thrampoulidis's learner for an unknown gap."""
        check_whole(horizon=horizon)
        return cls(first=math.ceil(int(horizon) ** (2 / 3)))


def opens_an_epoch(turn: int) -> bool:
    """Whether this round, counted from 1, is among the first ceil(2^(k/2)) from 2^k."""
    start = 1 << (turn.bit_length() - 1)
    return (turn - start) ** 2 < start
