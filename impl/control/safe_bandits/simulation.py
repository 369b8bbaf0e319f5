"""Learners against a known mu with Gaussian noise: all rules, horizons and seeds in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...checks import Floats, check_positive, check_whole
from ...errors import InputError
from ...progress import track
from .actions import ROUNDING
from .checks import finite
from .problem import Problem
from .rules import Rule
from .runs import Runs

_BLOCK = 256


@dataclass(frozen=True)
class Trial:
    """`runs` runs of one rule. `c` replaces the problem's limit."""

    rule: Rule
    horizon: int
    runs: int
    c: float | None = None

    def __post_init__(self) -> None:
        check_whole(horizon=self.horizon, runs=self.runs)
        if self.c is not None:
            check_positive(c=self.c)


@dataclass(frozen=True)
class Outcome:
    """What happened in a trial.

    Attributes:
        regret: Each run's, after each power of two of rounds and at the horizon. It is measured
            against the best safe action, so an unsafe learner's can be negative.
        unsafe: Each run's number of unsafe rounds.
        best: The best safe action.
        gap: The constraint's slack at `best`.
    """

    regret: dict[int, Floats]
    unsafe: NDArray[np.int64]
    best: Floats
    gap: float


def simulate(
    problem: Problem, mu: ArrayLike, trials: Mapping[str, Trial], *, seed: int = 0
) -> dict[str, Outcome]:
    """Run i of every trial meets the same noise, whichever other trials there are."""
    truth = finite("mu", mu, problem.dimension)
    if np.linalg.norm(truth) > problem.S * (1 + ROUNDING):
        raise InputError(f"mu has norm {np.linalg.norm(truth):.4g}, above the bound S")
    if not isinstance(trials, Mapping) or not trials:
        raise InputError("trials is a dict of one or more, each under its name")
    # Longest first, so that finished runs drop off the end.
    ordered = sorted(trials.items(), key=lambda entry: -entry[1].horizon)
    each = [trial for _, trial in ordered for _ in range(trial.runs)]
    numbers = np.concatenate([np.arange(trial.runs) for _, trial in ordered])
    horizons = np.array([trial.horizon for trial in each])
    limits = [trial.c or problem.c for trial in each]
    runs = Runs(problem, [trial.rule for trial in each], limits)
    check_whole(0, seed=seed)
    streams = [np.random.default_rng((seed, run)).spawn(2) for run in range(numbers.max() + 1)]

    last = int(horizons[0])
    powers = {2**k for k in range(last.bit_length())}
    marks = powers | set(horizons.tolist())
    spent, unsafe = np.zeros(len(each)), np.zeros(len(each), dtype=np.int64)
    ceilings, spent_by = np.array(limits) * (1 + ROUNDING), {}
    for start, end in track(list(pairwise(sorted({*range(0, last, _BLOCK), *marks}))), "bandits"):
        runs.keep(live := int((horizons > start).sum()))
        shape, ids = (end - start, problem.dimension), numbers[:live]
        noise = np.stack([s.normal(0, problem.sigma, end - start) for s, _ in streams], axis=-1)
        uniforms = np.stack([s.random(shape) for _, s in streams], axis=-1)
        played = np.empty((*shape, live))
        for step, errors in enumerate(noise.take(ids, axis=1)):
            played[step] = x = runs.select(partial(uniforms[step].take, ids, axis=1))
            runs.update(x, truth @ x + errors)
        spent[:live] += truth @ played.sum(0)
        unsafe[:live] += (truth @ problem.B @ played > ceilings[:live]).sum(0)
        if end in marks:
            spent_by[end] = spent.copy()

    outcomes, first = {}, 0
    for name, trial in ordered:
        own, c = slice(first, first + trial.runs), limits[first]
        best = runs.search.best(truth, c)
        rounds = sorted(t for t in powers | {trial.horizon} if t <= trial.horizon)
        regret = {t: spent_by[t][own] - t * (truth @ best) for t in rounds}
        outcomes[name] = Outcome(regret, unsafe[own], best, float(c - truth @ problem.B @ best))
        first += trial.runs
    return {name: outcomes[name] for name in trials}
