"""The supervised baseline, and measures of how far apart two classes' scores lie."""

from collections.abc import Callable, Sequence

import numpy as np

from ...checks import Floats
from ...features import linear_probe
from .detector import S2D


def logistic_probe(
    detector: S2D, human: Sequence[str], machine: Sequence[str]
) -> Callable[[Sequence[str]], Floats]:
    """Fit a probe on a detector's standardised representations, and return its score function."""
    probe = linear_probe(max_iter=1000)
    probe.fit(detector.represent([*human, *machine]), [0] * len(human) + [1] * len(machine))
    return lambda texts: np.asarray(probe.decision_function(detector.represent(texts)), float)


def d_prime(human: Floats, machine: Floats) -> float:
    """Return the gap between the classes' mean scores, in pooled standard deviations."""
    squares = len(human) * human.var() + len(machine) * machine.var()
    pooled = np.sqrt(squares / (len(human) + len(machine) - 2))
    return float((machine.mean() - human.mean()) / pooled)


def auroc(human: Floats, machine: Floats) -> float:
    """Return the chance that a machine text outscores a human one, ties counting half."""
    # Claims call this on thousands of resamples, and scikit-learn's is far slower.
    ordered = np.sort(human)
    below = np.searchsorted(ordered, machine, "left") + np.searchsorted(ordered, machine, "right")
    return float(below.mean() / (2 * len(human)))


def roc_curve(human: Floats, machine: Floats) -> dict[float, float]:
    """Return the highest detection rate at each false-alarm rate."""
    return {float((human > t).mean()): float((machine > t).mean()) for t in np.sort(human)}
