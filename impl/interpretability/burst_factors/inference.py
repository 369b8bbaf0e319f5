"""The ELBO's gradient and its ascent, for a batch of datasets at once.

A state holds these arrays, each after any batch axis:

    event                     (1 + event factors, neurons): the offset, then the loadings
    burst                     (1 + burst factors, neurons): the same
    coupling                  (1, neurons): burst log-odds per unit of log event rate
    centre                    (1, event factors): their mean over the training bins
    event_mean, event_spread  (bins, event factors): posterior means and log-variances
    burst_mean, burst_spread  (bins, burst factors)

Where `bursts` is None, the state is a model of the events alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...checks import check_whole
from ...errors import InputError
from ...progress import track
from .counts import Array

State = dict[str, Array]
LARGEST_LOG_RATE = 15


@dataclass(frozen=True)
class Recipe:
    """Adam's steps, its rate and that rate's total decay; and the importance samples per bin."""

    steps: int = 5000
    lr: float = 0.01
    decay: float = 1e-4
    draws: int = 1000

    def __post_init__(self) -> None:
        check_whole(steps=self.steps, draws=self.draws)
        if not (0 < self.lr <= 1 and 0 < self.decay <= 1):
            raise InputError("lr and decay must be in (0, 1]")


PAPER = Recipe()
FAST = Recipe(steps=250, lr=0.05, decay=0.05)


def with_ones(*latents: Array) -> Array:
    return np.concatenate([np.ones((*latents[0].shape[:-1], 1), np.float32), *latents], axis=-1)


def burst_weights(state: State) -> Array:
    """What turns (1, event factors, burst factors) into the log-odds of a burst."""
    coupled = state["coupling"] * state["event"][..., 1:, :]
    offset = state["burst"][..., :1, :] - (state["centre"].mT * coupled).sum(-2, keepdims=True)
    return np.concatenate([offset, coupled, state["burst"][..., 1:, :]], axis=-2)


def new_posterior(part: str, state: State, bins: int) -> State:
    *batch, rows, _ = state[part].shape
    mean = np.zeros((*batch, bins, rows - 1), np.float32)
    return {f"{part}_mean": mean, f"{part}_spread": mean - 2}


def deviations(state: State, parts: Sequence[str], rng: np.random.Generator) -> State:
    """One draw from each posterior, less its mean."""
    spreads = {part: state[f"{part}_spread"] for part in parts}
    return {p: np.exp(s / 2) * rng.standard_normal(s.shape, np.float32) for p, s in spreads.items()}


def gradients(
    state: State, events: Array, bursts: Array | None, deviation: State, *, frozen_events: bool
) -> State:
    """Of the one-sample ELBO. The event decoder is only ever trained without the bursts."""
    latents = {part: state[f"{part}_mean"] + shift for part, shift in deviation.items()}
    split = 1 + latents["event"].shape[-1]
    found: State = {}
    pull: State = {}
    if not frozen_events:
        inputs = with_ones(latents["event"])
        error = events - np.exp(np.minimum(inputs @ state["event"], LARGEST_LOG_RATE))
        found["event"] = inputs.mT @ error
        pull["event"] = (error @ state["event"].mT)[..., 1:]
    if bursts is not None:
        inputs, weights = with_ones(latents["event"], latents["burst"]), burst_weights(state)
        # bursts - events * sigmoid, in place: this is most of the run time.
        error = inputs @ (weights / 2)
        np.tanh(error, out=error)
        error += 1
        error *= events
        error *= -0.5
        error += bursts
        outer, back = inputs.mT @ error, error @ weights.mT
        found["burst"] = np.concatenate([outer[..., :1, :], outer[..., split:, :]], axis=-2)
        centred = outer[..., 1:split, :] - state["centre"].mT * outer[..., :1, :]
        found["coupling"] = (centred * state["event"][..., 1:, :]).sum(-2, keepdims=True)
        pull["burst"] = back[..., split:]
        if not frozen_events:
            pull["event"] = pull["event"] + back[..., 1:split]
    for part, force in pull.items():
        found[f"{part}_mean"] = force - state[f"{part}_mean"]
        variance = np.exp(state[f"{part}_spread"])
        found[f"{part}_spread"] = (force * deviation[part] + 1 - variance) / 2
    return found


def ascend(
    start: State,
    free: Sequence[str],
    events: Array,
    bursts: Array | None,
    recipe: Recipe,
    rng: np.random.Generator,
) -> State:
    """Full-batch Adam on the arrays named in `free`. Datasets of a batch share no parameter."""
    state = dict(start)
    parts = ["event"] if bursts is None else ["event", "burst"]
    first = {name: np.zeros_like(state[name]) for name in free}
    second = dict(first)
    for step in track(range(1, recipe.steps + 1), "fitting burst factors"):
        deviation = deviations(state, parts, rng)
        found = gradients(state, events, bursts, deviation, frozen_events="event_mean" not in free)
        rate = recipe.lr * recipe.decay ** (step / recipe.steps) / (1 - 0.9**step)
        for name in free:
            first[name] = 0.9 * first[name] + 0.1 * found[name]
            second[name] = 0.999 * second[name] + 0.001 * found[name] ** 2
            size = np.sqrt(second[name] / (1 - 0.999**step)) + 1e-8
            state[name] = state[name] + rate * first[name] / size
    return state


def posterior(
    decoder: State,
    events: Array,
    bursts: Array | None,
    recipe: Recipe,
    rng: np.random.Generator,
) -> State:
    """Fit the posteriors of new bins, with the decoder frozen."""
    fresh = new_posterior("event", decoder, events.shape[-2])
    if bursts is not None:
        fresh |= new_posterior("burst", decoder, events.shape[-2])
    return ascend(decoder | fresh, list(fresh), events, bursts, recipe, rng)
