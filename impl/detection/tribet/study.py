"""TriBet and its baselines on the same resampled streams."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...checks import Floats, check_whole
from .baselines import online_payoffs, oracle_payoffs, two_sample_alarms
from .betting import alarm_times, log_wealth
from .payoff import FEWEST_REFERENCES, Payoff, as_scores

METHODS = ("tribet", "oracle", "online")
Placebo = Literal["swapped", "shuffled"]


@dataclass(frozen=True, eq=False)
class Corpus:
    """One detector's scores of one domain's texts."""

    human: Floats
    machine: Floats


@dataclass(frozen=True, eq=False)
class Outcome:
    """What each of `METHODS`, along the first axis, did.

    Attributes:
        times: Alarm steps, infinite for none; shape (methods, draws, streams).
        wealth: Median log-wealth, shape (methods, steps). A baseline's is its richer side's,
            halved, so that all alarm at 1 / alpha.
    """

    times: Floats
    wealth: Floats

    def alarms(self, method: str) -> Floats:
        """Return the share of streams that alarmed, for each draw of references."""
        return np.asarray(np.isfinite(self.times[METHODS.index(method)]).mean(axis=1))

    def delays(self, method: str) -> Floats:
        """Return each draw's mean delay. A stream with no alarm counts as its whole length."""
        capped = np.minimum(self.times[METHODS.index(method)], self.wealth.shape[1])
        return np.asarray(capped.mean(axis=1))


def simulate(
    reference: Corpus,
    source: Corpus,
    machine_share: float,
    *,
    draws: int = 100,
    streams: int = 5,
    steps: int = 200,
    references: int = 200,
    alpha: float = 0.05,
    placebo: Placebo | None = None,
    seed: int = 0,
) -> Outcome:
    """Run `streams` streams from `source` against each of `draws` samples of `reference`.

    A sample has up to `references` scores a class. Each text of a stream is a machine's with chance
    `machine_share`, and is drawn with replacement, so results are conditional on the two corpora,
    which must share no text. A `placebo` spoils the labels of TriBet's references.

    Example:
        >>> rng = np.random.default_rng(1)
        >>> news, sport = (Corpus(*rng.normal([[0], [2]], 1, (2, 100))) for _ in range(2))
        >>> float(simulate(news, sport, 1.0, draws=4).alarms("tribet").mean())
        1.0
    """
    if not 0 <= machine_share <= 1:
        raise ValueError(f"machine_share must be in [0, 1], got {machine_share}")
    check_whole(draws=draws, streams=streams)
    known_human, known_machine, human, machine = (
        as_scores(scores, "each class of a corpus", FEWEST_REFERENCES)
        for scores in (reference.human, reference.machine, source.human, source.machine)
    )
    rng, placebo_rng = np.random.default_rng(seed).spawn(2)
    pool = np.concatenate([human, machine])
    shape = (draws, streams, steps)
    picks = np.where(
        rng.random(shape) < machine_share,
        rng.integers(len(human), len(pool), shape),
        rng.integers(len(human), size=shape),
    )
    relative: Floats = np.empty(shape)
    paired: Floats = np.empty(shape)
    for draw, picked in enumerate(picks):
        people, models = (rng.permutation(c)[:references] for c in (known_human, known_machine))
        paired[draw] = rng.choice(people, picked.shape)
        if placebo == "swapped":
            people, models = models, people
        elif placebo == "shuffled":
            mixed = placebo_rng.permutation(np.concatenate([people, models]))
            people, models = mixed[: len(people)], mixed[len(people) :]
        used, places = np.unique(picked, return_inverse=True)
        relative[draw] = Payoff.fit(people, models, seed=rng)(pool[used])[places]

    relative, paired, stream = (a.reshape(-1, steps) for a in (relative, paired, pool[picks]))
    # The oracle knows which texts can come, and how far apart the two domains' people are.
    possible = {0.0: human, 1.0: machine}.get(machine_share, pool)
    spread = max(possible.max() - known_human.min(), known_human.max() - possible.min())
    baselines = [
        oracle_payoffs(stream, paired, abs(human.mean() - known_human.mean()), spread),
        online_payoffs(stream, paired, rng),
    ]
    times = [alarm_times(relative, alpha), *(two_sample_alarms(b, alpha) for b in baselines)]
    wealth = [log_wealth(relative)]
    wealth += [np.maximum(log_wealth(up), log_wealth(down)) - np.log(2) for up, down in baselines]
    return Outcome(np.reshape(times, (-1, draws, streams)), np.median(wealth, axis=1))
