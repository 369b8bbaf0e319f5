"""The numbers of event and burst factors, by cross-validation over whole trials."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ...checks import check_whole
from ...errors import InputError
from .counts import Array, checked_counts, fold_masks, require_bursts, trial_numbers
from .factor_analysis import Factors, burst_angle
from .inference import PAPER, Recipe
from .marginal import log_evidence
from .variational import fit_bursts, fit_events


def choose_dimensions(
    events: ArrayLike,
    bursts: ArrayLike,
    trials: ArrayLike,
    *,
    estimator: str = "variational",
    most: int = 15,
    folds: int = 5,
    recipe: Recipe = PAPER,
    seed: int = 0,
) -> tuple[int, int]:
    """Choose the event factors, then the burst factors, by held-out likelihood.

    `estimator` is "variational", whose hybrid model may get no burst factor, or "two_step".
    Reconstructed: the search ends once two sizes in a row have failed to beat the best.
    """
    e, b = checked_counts(events, bursts)
    require_bursts(b)
    check_whole(most=most)
    if e.ndim != 2 or e.shape[1] < 2:
        raise InputError("give one dataset of two or more neurons")
    masks = fold_masks(trial_numbers(trials, len(e)), folds)
    most = min(most, e.shape[1] - 1)
    if estimator == "two_step":
        return _gaussian(np.sqrt(e), masks, most), _gaussian(burst_angle(e, b), masks, most)
    if estimator != "variational":
        raise InputError(f"estimator must be variational or two_step; got {estimator!r}")
    rng, fitted = np.random.default_rng(seed), {}

    def of_events(dims: int, fold: int) -> Array:
        held = masks[fold]
        fitted[dims, fold] = fit_events(e[~held], dims, recipe, rng)
        return log_evidence(fitted[dims, fold], e[held], None, recipe, rng)

    event_dims = _best(of_events, range(1, most + 1), folds)

    def of_bursts(dims: int, fold: int) -> Array:
        held, frozen = masks[fold], fitted[event_dims, fold]
        state = fit_bursts(frozen, e[~held], b[~held], "hybrid", dims, recipe, rng)
        return log_evidence(state, e[held], b[held], recipe, rng)

    return event_dims, _best(of_bursts, range(most + 1), folds)


def _gaussian(values: Array, masks: list[Array], most: int) -> int:
    def score(dims: int, fold: int) -> Array:
        return Factors.fit(values[~masks[fold]], dims).log_density(values[masks[fold]])

    return _best(score, range(1, most + 1), len(masks))


def _best(score: Callable[[int, int], Array], sizes: range, folds: int) -> int:
    best, highest = sizes[0], -np.inf
    for dims in sizes:
        if dims > best + 2:
            break
        if (total := sum(score(dims, fold).sum() for fold in range(folds))) > highest:
            best, highest = dims, total
    return best
