"""What one neuron can show: that its bursts say something which its spike count does not.

This is our check of the paper's premise. It fits no factors, and says nothing of populations.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...checks import finite_array
from ...errors import InputError, UndecidableError
from .counts import Array
from .spikes import count_events

_FOLDS = 5


def condition_gain(
    trains: Sequence[ArrayLike], conditions: Sequence[str], edges: ArrayLike
) -> Array:
    """By trial, the held-out nats per bin about the condition that events and bursts add.

    `trains` has each trial's spike times. Both logistic regressions see the spike count.
    """
    from sklearn.linear_model import LogisticRegression

    if len(trains) != len(conditions):
        raise InputError("give one condition for each trial")
    events, bursts = (count.T for count in count_events(trains, edges))
    _, label, sizes = np.unique(conditions, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.min() < _FOLDS:
        raise UndecidableError(f"it takes two or more conditions, each with {_FOLDS} trials")
    limits = finite_array("edges", edges).round(9)
    spikes = np.diff([np.searchsorted(np.sort(t).round(9), limits) for t in trains])
    # A curve in the count, or events and bursts would gain merely by bending a straight line.
    rate = np.stack([spikes, np.sqrt(spikes), spikes == 0], axis=-1)
    fold = np.argsort(label, kind="stable").argsort() % _FOLDS
    bins, scores = spikes.shape[1], np.zeros((2, len(trains)))
    for score, features in zip(scores, (np.dstack([rate, events, bursts]), rate), strict=True):
        for held in (fold == one for one in range(_FOLDS)):
            decoder = LogisticRegression(solver="newton-cholesky")
            decoder.fit(np.concatenate(features[~held]), label[~held].repeat(bins))
            logs = decoder.predict_log_proba(np.concatenate(features[held]))
            right = logs[np.arange(len(logs)), label[held].repeat(bins)]
            score[held] = right.reshape(-1, bins).mean(1)
    return np.asarray(scores[0] - scores[1])
