"""The paper's variational estimator: Poisson events first, then binomial bursts among them."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .counts import Array, checked_counts, require_bursts, require_pair
from .factor_analysis import Factors, burst_angle
from .inference import (
    PAPER,
    Recipe,
    State,
    ascend,
    burst_weights,
    deviations,
    new_posterior,
    posterior,
    with_ones,
)
from .marginal import log_evidence

MODELS = ("independent", "null", "base", "hybrid")
_DECODER = ("event", "burst", "coupling", "centre")
_KIND = "variational burst model"


def fit_events(events: Array, dims: int, recipe: Recipe, rng: np.random.Generator) -> State:
    rate = (events.sum(-2, keepdims=True) + 0.5) / events.shape[-2]
    # Reconstructed: the two-step loadings are brought to the link's scale by the delta method.
    loadings = 2 * Factors.fit(np.sqrt(events), dims).loadings / np.sqrt(rate.clip(1))
    state = {"event": np.concatenate([np.log(rate), loadings], axis=-2, dtype=np.float32)}
    state |= new_posterior("event", state, events.shape[-2])
    state = ascend(state, list(state), events, None, recipe, rng)
    return state | {"centre": state["event_mean"].mean(-2, keepdims=True)}


def fit_bursts(
    event_model: State,
    events: Array,
    bursts: Array,
    model: str,
    dims: int,
    recipe: Recipe,
    rng: np.random.Generator,
) -> State:
    """Add one of the burst models to a frozen event model."""
    if model not in MODELS:
        raise InputError(f"model must be one of {', '.join(MODELS)}; got {model!r}")
    share = (bursts.sum(-2, keepdims=True) + 0.5) / (events.sum(-2, keepdims=True) + 1)
    angle = burst_angle(events, bursts)
    if model == "hybrid":
        # Reconstructed: start from what the event factors leave, which the coupling cannot take.
        inputs = with_ones(event_model["event_mean"])
        angle = angle - inputs @ (np.linalg.pinv(inputs) @ angle)
    loadings = 4 * Factors.fit(angle, dims if model in ("base", "hybrid") else 0).loadings
    own = {"burst": np.concatenate([logit(share), loadings], axis=-2, dtype=np.float32)}
    own |= new_posterior("burst", own, events.shape[-2])
    free = [*own, "coupling"] if model in ("null", "hybrid") else list(own)
    state = event_model | own | {"coupling": np.zeros_like(share)}
    return ascend(state, free, events, bursts, recipe, rng)


@dataclass(frozen=True)
class MFA:
    """A fitted model. Loadings are (factors, neurons), and are known only up to a rotation."""

    decoder: State
    recipe: Recipe = PAPER

    @classmethod
    def fit(
        cls,
        events: ArrayLike,
        bursts: ArrayLike,
        dims: tuple[int, int] = (1, 1),
        *,
        model: str = "hybrid",
        recipe: Recipe = PAPER,
        seed: int = 0,
    ) -> Self:
        """Fit `dims` event and burst factors. A leading axis of datasets is fitted as a batch.

        The odds of a burst are constant ("independent"), follow the neuron's event rate
        ("null"), follow factors of their own ("base"), or follow both ("hybrid").
        """
        (e, b), rng = checked_counts(events, bursts), np.random.default_rng(seed)
        require_bursts(b)
        require_pair(dims)
        event_model = fit_events(e, dims[0], recipe, rng)
        state = fit_bursts(event_model, e, b, model, dims[1], recipe, rng)
        return cls({name: state[name] for name in _DECODER}, recipe)

    @property
    def event_loadings(self) -> Array:
        return self.decoder["event"][..., 1:, :]

    @property
    def burst_loadings(self) -> Array:
        return self.decoder["burst"][..., 1:, :]

    @property
    def coupling(self) -> Array:
        return self.decoder["coupling"][..., 0, :]

    def latents(
        self, events: ArrayLike, bursts: ArrayLike, *, seed: int = 0
    ) -> tuple[Array, Array]:
        """Posterior means of the event and burst factors, each (bins, factors)."""
        e, b = self._checked(events, bursts)
        state = posterior(self.decoder, e, b, self.recipe, np.random.default_rng(seed))
        return state["event_mean"], state["burst_mean"]

    def log_evidence(self, events: ArrayLike, bursts: ArrayLike, *, seed: int = 0) -> Array:
        """Each bin's log probability. Compare models on trials that they were not fitted to."""
        e, b = self._checked(events, bursts)
        return log_evidence(self.decoder, e, b, self.recipe, np.random.default_rng(seed))

    def resample_bursts(self, events: ArrayLike, *, seed: int = 0) -> Array:
        """Draw the bursts that this model expects among these events."""
        e, _ = self._checked(events, events)
        rng = np.random.default_rng(seed)
        state = posterior(self.decoder, e, None, self.recipe, rng)
        driven = state["event_mean"] + deviations(state, ["event"], rng)["event"]
        own = rng.normal(size=(*e.shape[:-1], self.burst_loadings.shape[-2]))
        odds = with_ones(driven, own) @ burst_weights(state)
        return np.asarray(rng.binomial(e.astype(int), expit(odds)))

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, self.decoder, asdict(self.recipe))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_arrays(path, _KIND) as (arrays, recipe):
            return cls({name: arrays[name] for name in _DECODER}, Recipe(**recipe))

    def _checked(self, events: ArrayLike, bursts: ArrayLike) -> list[Array]:
        e, b = checked_counts(events, bursts, self.coupling.shape[-1])
        if e.shape[:-2] != self.coupling.shape[:-1]:
            raise InputError("the counts must hold as many datasets as were fitted")
        return [e, b]
