"""Two-sample betting against a human reference alone, after Chen and Wang (arXiv 2410.22318).

With stream score z and reference score x, it bets on (z - x - e) / D and on (x - z - e) / D. The
offset e allows for a gap between human domains, and D is a range. Clipping to [-1, 1] is ours.
Scores have shape (streams, steps), and payoffs (2, streams, steps).
"""

import numpy as np

from ...checks import Floats
from .betting import Bettor, Newton, alarm_times

WARM_UP = 10
_OFFSET_SAMPLE, _HALVINGS = 20, 50


def oracle_payoffs(
    stream: Floats, reference: Floats, offset: float | Floats, spread: float | Floats
) -> Floats:
    """Return the payoffs for a known offset e and range D."""
    gap = stream - reference
    return np.clip((np.stack([gap, -gap]) - offset) / np.where(spread > 0, spread, 1), -1, 1)


def online_payoffs(stream: Floats, reference: Floats, rng: np.random.Generator) -> Floats:
    """Return the payoffs with e and D estimated. The first `WARM_UP` steps pay nothing.

    e is twice the mean gap between random halves of the last 20 reference scores, which are all at
    hand from the start. D is twice the largest difference between the sides during the warm-up.
    """
    if stream.shape != reference.shape or stream.shape[1] < _OFFSET_SAMPLE:
        raise ValueError(f"stream and reference need one shape, of {_OFFSET_SAMPLE} steps or more")
    signs = rng.permuted(np.resize([1, -1], (_HALVINGS, _OFFSET_SAMPLE)), axis=1)
    gaps = reference[:, -_OFFSET_SAMPLE:] @ signs.T / (_OFFSET_SAMPLE / 2)
    offset = 2 * np.abs(gaps).mean(axis=1, keepdims=True)
    early = np.abs(stream[:, :WARM_UP, None] - reference[:, None, :WARM_UP])
    payoffs = oracle_payoffs(stream, reference, offset, 2 * early.max(axis=(1, 2))[:, None])
    payoffs[..., :WARM_UP] = 0
    return payoffs


def two_sample_alarms(
    payoffs: Floats, alpha: float = 0.05, bettor: type[Bettor] = Newton
) -> Floats:
    """Return the step at which either side's wealth reaches 2 / alpha; infinity if neither does."""
    both = alarm_times(np.concatenate(list(payoffs)), alpha / 2, bettor)
    return np.asarray(both.reshape(2, -1).min(axis=0))
