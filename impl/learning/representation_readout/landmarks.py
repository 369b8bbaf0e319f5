"""What the accuracy curves alone show: the baseline, which dates events and explains none.

Every threshold here is reconstructed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from .history import History

FITTED = 0.99
_LATE_RISE = 0.2
_SWING = 0.02


class Bump(NamedTuple):
    """Where test error has its first minimum, and its later peak."""

    minimum: int
    peak: int


@dataclass(frozen=True)
class Landmarks:
    """Positions in a history, or None for what did not happen.

    Attributes:
        fit: The first checkpoint with training accuracy of 0.99.
        grokked: Whether test accuracy ended more than 0.2 above its value at `fit`.
        onset: In a run that grokked, the last checkpoint with test accuracy under 0.1, or under
            chance plus 0.05 where that is higher.
        bump: Set if test error falls, rises and falls again, by more than 0.02 each time.
    """

    fit: int | None
    grokked: bool
    onset: int | None
    bump: Bump | None


def landmarks(history: History) -> Landmarks:
    if len(history) < 2:
        raise InputError("a history needs two or more checkpoints")
    test = [checkpoint.test_accuracy for checkpoint in history]
    fit = next((i for i, at in enumerate(history) if at.train_accuracy >= FITTED), None)
    grokked = fit is not None and test[-1] - test[fit] > _LATE_RISE
    floor = max(0.1, 1 / history[0].classes + 0.05)
    onset = max((i for i, value in enumerate(test) if grokked and value < floor), default=None)
    return Landmarks(fit, grokked, onset, _bump(test))


def _bump(accuracies: list[float]) -> Bump | None:
    error = 1 - np.array(accuracies)
    before, after = np.minimum.accumulate(error), np.minimum.accumulate(error[::-1])[::-1]
    rise = error - before
    swings = np.minimum.reduce([error[0] - before, rise, error - after]) > _SWING
    if not swings.any():
        return None
    peak = int(np.where(swings, rise, 0).argmax())
    return Bump(int(error[:peak].argmin()), peak)
