"""From spike times to counts of events and bursts. The rule and its 15 ms are the paper's."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...checks import check_positive, finite_array
from ...errors import InputError
from .counts import Array, labels

MOST_COUNTS = 50_000_000
# Times are compared to the nanosecond, so that 0.115 - 0.1 is 15 ms however it was rounded.
_DIGITS = 9


def count_events(
    spike_times: Iterable[ArrayLike], edges: ArrayLike, *, gap: float = 0.015
) -> tuple[Array, Array]:
    """Return events and bursts, (bins, neurons), from an array of seconds for each neuron.

    Spikes under `gap` apart are one event, timed at the first. An event of several spikes is
    also a burst. A bin includes its left edge only.
    """
    limits = finite_array("edges", edges).round(_DIGITS)
    if limits.ndim != 1 or len(limits) < 2 or (np.diff(limits) <= 0).any():
        raise InputError("edges must be two or more increasing times")
    check_positive(gap=gap)
    events, bursts = [], []
    for train in spike_times:
        times = finite_array("spike times", train)
        if times.ndim != 1:
            raise InputError("give a flat array of spike times for each neuron")
        times = np.sort(times)
        intervals = np.diff(times, prepend=-np.inf, append=np.inf).round(_DIGITS)
        if not intervals.all():
            raise InputError("a neuron has two spikes at one time, which would count as a burst")
        first, followed = intervals[:-1] >= gap, intervals[1:] < gap
        times = times.round(_DIGITS)
        events.append(np.diff(np.searchsorted(times[first], limits)))
        bursts.append(np.diff(np.searchsorted(times[first & followed], limits)))
    if not events:
        raise InputError("there are no neurons")
    return np.stack(events, axis=1), np.stack(bursts, axis=1)


def count_table(
    neuron: ArrayLike, time: ArrayLike, trial: ArrayLike, *, width: float = 0.25, gap: float = 0.015
) -> tuple[Array, Array, Array]:
    """Return events, bursts and each bin's trial, from columns with a row for each spike.

    A trial is cut into whole bins between its first and last spike of any neuron, so the clock
    may run on or restart. Neurons and trials come in sorted order.
    """
    neurons, times, trials = (
        labels(neuron, "neuron"),
        finite_array("time", time),
        labels(trial, "trial"),
    )
    if times.ndim != 1 or not times.size or not neurons.shape == times.shape == trials.shape:
        raise InputError("neuron, time and trial must be columns of one length, not empty")
    check_positive(width=width)
    names, column = np.unique(neurons, return_inverse=True)
    distinct, block = np.unique(trials, return_inverse=True)
    order = np.lexsort((column, block))
    rows = np.split(order, np.cumsum(np.bincount(block))[:-1])
    lengths = np.floor([round(np.ptp(times[own]) / width, _DIGITS) for own in rows])
    if lengths.sum() * len(names) > MOST_COUNTS:
        raise InputError(f"over {MOST_COUNTS:,} bins x neurons; are the times in seconds?")
    if not lengths.any():
        raise InputError(f"no trial spans a bin of {width} s")
    parts = []
    for own, bins in zip(rows, lengths, strict=True):
        if bins:
            trains = np.split(times[own], np.searchsorted(column[own], range(1, len(names))))
            edges = times[own].min() + width * np.arange(bins + 1)
            parts.append(count_events(trains, edges, gap=gap))
    events, bursts = map(np.concatenate, zip(*parts, strict=True))
    return events, bursts, np.repeat(distinct, lengths.astype(int))
