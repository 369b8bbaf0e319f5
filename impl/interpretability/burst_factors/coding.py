"""The test for a burst code: do burst factors predict held-out trials better than rates alone?"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from ...checks import check_between
from ...errors import InputError
from .counts import Array, checked_counts, require_bursts, require_pair, trial_numbers
from .dimensions import choose_dimensions
from .inference import PAPER, Recipe
from .marginal import log_evidence
from .variational import fit_bursts, fit_events


@dataclass(frozen=True)
class BurstCoding:
    """`gain` is the hybrid's log evidence less the null's, per bin, for each held-out trial."""

    trials: Array
    gain: Array
    dims: tuple[int, int]

    @property
    def p(self) -> Array:
        """Reconstructed: a one-sided paired t-test over the trials."""
        count = len(self.trials)
        error = (self.gain.std(-1, ddof=1) / np.sqrt(count)).clip(1e-12)
        return np.asarray(stdtr(count - 1, -self.gain.mean(-1) / error))

    @property
    def detected(self) -> Array:
        return self.p < 0.05


def detect_burst_coding(
    events: ArrayLike,
    bursts: ArrayLike,
    trials: ArrayLike,
    *,
    dims: tuple[int, int] | None = None,
    null: str = "null",
    held_out: float = 0.2,
    recipe: Recipe = PAPER,
    seed: int = 0,
) -> BurstCoding:
    """Compare the hybrid model with `null` on a random share of the trials.

    Without `dims`, they are chosen on the training trials, with at least one burst factor to
    test. With them, the counts may have a leading axis of datasets. `null="independent"` is
    a baseline only: it mistakes the short intervals of fast firing for a code.
    """
    (e, b), rng = checked_counts(events, bursts), np.random.default_rng(seed)
    require_bursts(b)
    if e.shape[-1] < 2:
        raise InputError("shared factors need a population, and this is a single neuron")
    if dims is not None:
        require_pair(dims)
        dims = dims[0], dims[1]
    check_between(0, 1, held_out=held_out)
    if null not in ("null", "independent") or (dims and min(dims) < 1):
        raise InputError("null is null or independent, and dims at least 1")
    trial = trial_numbers(trials, e.shape[-2])
    count = trial.max() + 1
    chosen = np.sort(rng.permutation(count)[: round(held_out * count)])
    if not 5 <= len(chosen) <= count - 5:
        raise InputError(
            f"holding out {len(chosen)} of {count} trials leaves a side with under 5; "
            "cut a long recording into blocks"
        )
    held = np.isin(trial, chosen)
    train_e, train_b, test_e, test_b = (x.compress(m, -2) for m in (~held, held) for x in (e, b))
    if dims is None:
        found = choose_dimensions(train_e, train_b, trial[~held], recipe=recipe, seed=seed)
        dims = found[0], max(found[1], 1)
    event_model = fit_events(train_e, dims[0], recipe, rng)
    scores = []
    for model in ("hybrid", null):
        state = fit_bursts(event_model, train_e, train_b, model, dims[1], recipe, rng)
        scores.append(log_evidence(state, test_e, test_b, recipe, rng))
    by_bin = scores[0] - scores[1]
    gain = np.stack([by_bin[..., trial[held] == one].mean(-1) for one in chosen], axis=-1)
    first_bins = np.unique(trial, return_index=True)[1]
    return BurstCoding(np.asarray(trials)[first_bins[chosen]], gain, dims)
