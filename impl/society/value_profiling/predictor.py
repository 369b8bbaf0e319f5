"""Predict profiles from descriptions. The head and its training are reconstructed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...checks import Floats, check_whole
from ...errors import InputError
from ...features import unit
from ...saving import FilePath, save_arrays, saved_arrays
from ...threads import one_thread
from .profile import Profile, scores_of
from .transport import PRIOR, kl, shares
from .values import activations

QUANTILES = np.arange(1, 10) / 10
_HIDDEN = 64
Prediction = tuple[Floats, Floats, Floats]
"""Base mode shares, shares in the context, and intensity deciles, with a row for each cell."""


@dataclass(frozen=True)
class Cell:
    """What one group does with one value, overall (`base`) and in one context."""

    group: str
    value: str
    context: str
    base: Floats
    modes: Floats
    quantiles: Floats


def cells_of(profile: Profile) -> list[Cell]:
    """The cells that have enough sentences and intensities, with shares smoothed by the prior."""
    cells = []
    for value, group in profile.profiled():
        # Half a count a mode keeps a baseline that copies these shares at a finite KL.
        base = shares(profile.counts(profile.about(value, group)) + 0.5)
        for factor in profile.factors:
            for state, own in profile.states(value, factor, group).items():
                if scores := scores_of(own):
                    modes = shares(profile.counts(own) + PRIOR * base)
                    deciles = np.quantile(scores, QUANTILES)
                    cells.append(Cell(group, value, f"{factor}: {state}", base, modes, deciles))
    return cells


def _targets(cells: Sequence[Cell]) -> Prediction:
    if not cells:
        raise InputError("there are no cells: a profile needs contexts and intensities")
    return (
        np.array([c.base for c in cells]),
        np.array([c.modes for c in cells]),
        np.array([c.quantiles for c in cells]),
    )


def _check(features: Floats, rows: int) -> None:
    if np.ndim(features) != 3 or features.shape[:2] != (rows, 3) or not np.isfinite(features).all():
        raise InputError(f"features must be finite, of shape ({rows}, 3, width): see `features`")


@dataclass(frozen=True)
class Predictor:
    """A 64-unit head on frozen embeddings of a group, a value and a context."""

    weights: Mapping[str, Floats]

    @staticmethod
    def features(encoder: Any, described: Sequence[tuple[str, str, str]]) -> Floats:
        """Embed (group, value, context) descriptions with an `Embedder` or a local model."""
        if not len(described) or any(len(triple) != 3 for triple in described):
            raise InputError("describe one or more cells, each by a group, a value and a context")
        texts, rows = np.unique(np.ravel(described), return_inverse=True)
        return unit(activations(encoder, texts.tolist()))[rows].reshape(len(described), 3, -1)

    @classmethod
    def fit(
        cls, features: Floats, cells: Sequence[Cell], *, steps: int = 200, seed: int = 0
    ) -> "Predictor":
        """Minimise both KLs plus the deciles' absolute error."""
        import torch

        base, modes, deciles = (torch.tensor(t, dtype=torch.float32) for t in _targets(cells))
        _check(features, len(cells))
        check_whole(steps=steps)
        rng, width = np.random.default_rng(seed), features.shape[2]
        start = {
            "inner": rng.normal(0, 0.1, (3, width, _HIDDEN)),
            "inner_bias": np.zeros(_HIDDEN),
            "outer": np.zeros((_HIDDEN, 2 * base.shape[1] + len(QUANTILES))),
            "outer_bias": np.r_[
                np.log(base.mean(0).numpy()), np.zeros(base.shape[1]), deciles.mean(0).numpy()
            ],
        }
        weights = {
            k: torch.tensor(v, dtype=torch.float32, requires_grad=True) for k, v in start.items()
        }
        centre = features.mean(0)
        inputs = torch.tensor(features - centre, dtype=torch.float32)
        optimiser = torch.optim.Adam(weights.values(), lr=0.005, weight_decay=1e-4)
        with one_thread(), torch.enable_grad():
            for _ in range(steps):
                overall, in_context, quantiles = _forward(weights, inputs)
                # Cross-entropy is KL plus a constant.
                loss = (quantiles - deciles).abs().mean() - (
                    base * overall + modes * in_context
                ).sum(1).mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        return cls({k: v.detach().numpy() for k, v in weights.items()} | {"centre": centre})

    def predict(self, features: Floats) -> Prediction:
        import torch

        _check(features, len(features))
        if features.shape[1:] != self.weights["centre"].shape:
            raise InputError("these features are not from the encoder that the predictor had")
        weights = {k: torch.tensor(v, dtype=torch.float64) for k, v in self.weights.items()}
        base, modes, quantiles = _forward(weights, torch.tensor(features) - weights["centre"])
        return base.exp().numpy(), modes.exp().numpy(), np.sort(quantiles.numpy().clip(0, 1))

    def save(self, path: FilePath) -> None:
        save_arrays(path, "profile predictor", self.weights, {})

    @classmethod
    def load(cls, path: FilePath) -> "Predictor":
        with saved_arrays(path, "profile predictor") as (arrays, _):
            return cls(arrays)


def _forward(weights: Mapping[str, Any], inputs: Any) -> tuple[Any, Any, Any]:
    """The base is read before the context is added, so it is the same in every context."""
    group, value, context = inputs.transpose(0, 1) @ weights["inner"]
    plain = group + value + weights["inner_bias"]
    without, within = (
        h.relu() @ weights["outer"] + weights["outer_bias"] for h in (plain, plain + context)
    )
    count = (within.shape[1] - len(QUANTILES)) // 2
    logits, offset = without[:, :count], within[:, count : 2 * count]
    return logits.log_softmax(1), (logits + offset).log_softmax(1), within[:, 2 * count :]


def prediction_baselines(
    features: Floats, cells: Sequence[Cell], unseen: Floats
) -> dict[str, Prediction]:
    """The training cells' mean, and the training cell with the nearest descriptions."""
    base, modes, deciles = _targets(cells)
    _check(features, len(cells))
    _check(unseen, len(unseen))
    nearest = (unseen.reshape(len(unseen), -1) @ features.reshape(len(cells), -1).T).argmax(1)
    even = np.full((len(unseen), len(cells)), 1 / len(cells))
    return {
        "mean": (even @ base, even @ modes, even @ deciles),
        "nearest": (base[nearest], modes[nearest], deciles[nearest]),
    }


def prediction_errors(prediction: Prediction, cells: Sequence[Cell]) -> dict[str, Floats]:
    """Each cell's `base_kl`, `kl` in its context, and `mae` of the intensity deciles."""
    base, modes, deciles = _targets(cells)
    return {
        "base_kl": kl(base, prediction[0]),
        "kl": kl(modes, prediction[1]),
        "mae": np.abs(deciles - prediction[2]).mean(1),
    }
