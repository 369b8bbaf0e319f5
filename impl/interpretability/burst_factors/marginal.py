"""Each bin's log evidence: by the paper's importance sampling, or by a grid where one will do."""

from itertools import product

import numpy as np
from scipy.special import gammaln, logsumexp

from .counts import Array
from .inference import (
    LARGEST_LOG_RATE,
    Recipe,
    State,
    burst_weights,
    deviations,
    posterior,
    with_ones,
)

_AXIS = np.linspace(-4.5, 4.5, 41)
# The grid resolves a posterior whose standard deviation is at least half its spacing.
_SHARPEST = (2 / (_AXIS[1] - _AXIS[0])) ** 2


def log_evidence(
    decoder: State,
    events: Array,
    bursts: Array | None,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Array:
    """Return log p(events, bursts) by bin, or log p(events) if `bursts` is None."""
    loadings = decoder["event"][..., 1:, :]
    dims, sharpness = loadings.shape[-2], (loadings**2).sum(-2, keepdims=True)
    e = events.astype(float)
    constant = -gammaln(e + 1)
    if bursts is not None:
        loadings = burst_weights(decoder)[..., 1:, :]
        dims, sharpness = loadings.shape[-2], sharpness + (loadings**2).sum(-2, keepdims=True) / 4
        constant = -gammaln(bursts.astype(float) + 1) - gammaln(e - bursts + 1)
    if dims <= 2 and (events * sharpness).sum(-1).max() <= _SHARPEST:
        return np.asarray(on_grid(decoder, events, bursts, dims) + constant.sum(-1))
    state = posterior(decoder, events, bursts, recipe, rng)
    return np.asarray(sampled(state, events, bursts, recipe.draws, rng) + constant.sum(-1))


def _terms(decoder: State, latents: Array, bursts: Array | None) -> tuple[Array, Array, Array]:
    """The log likelihood, less its constant, is events . first + bursts . second - third."""
    inputs = with_ones(latents)
    log_rate = inputs[..., : decoder["event"].shape[-2]] @ decoder["event"]
    expected = np.exp(np.minimum(log_rate, LARGEST_LOG_RATE)).sum(-1)
    if bursts is None:
        return log_rate, np.empty(0), expected
    odds = inputs @ burst_weights(decoder)
    return log_rate - np.maximum(odds, 0) - np.log1p(np.exp(-np.abs(odds))), odds, expected


def on_grid(decoder: State, events: Array, bursts: Array | None, dims: int) -> Array:
    points = np.array(list(product(_AXIS, repeat=dims)))
    prior = -(points**2).sum(-1) / 2
    per_event, per_burst, expected = _terms(decoder, points, bursts)
    base = (prior - logsumexp(prior) - expected)[..., None, :]
    pieces = []
    for start in range(0, events.shape[-2], 64):
        joint = base + events[..., start : start + 64, :] @ per_event.mT
        if bursts is not None:
            joint += bursts[..., start : start + 64, :] @ per_burst.mT
        peak = joint.max(-1)
        pieces.append(peak + np.log(np.exp(joint - peak[..., None]).sum(-1)))
    return np.concatenate(pieces, axis=-1)


def sampled(
    state: State, events: Array, bursts: Array | None, draws: int, rng: np.random.Generator
) -> Array:
    parts = ["event"] if bursts is None else ["event", "burst"]
    mean = np.concatenate([state[f"{part}_mean"] for part in parts], axis=-1)
    spread = np.concatenate([state[f"{part}_spread"] for part in parts], axis=-1)
    total = np.full(events.shape[:-1], -np.inf)
    for _ in range(draws):
        shift = np.concatenate(list(deviations(state, parts, rng).values()), axis=-1)
        per_event, per_burst, expected = _terms(state, mean + shift, bursts)
        fit = events * per_event if bursts is None else events * per_event + bursts * per_burst
        prior_over_posterior = (shift**2 / np.exp(spread) + spread - (mean + shift) ** 2) / 2
        total = np.logaddexp(total, fit.sum(-1) - expected + prior_over_posterior.sum(-1))
    return np.asarray(total - np.log(draws))
