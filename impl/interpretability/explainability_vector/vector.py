"""The explainability vector: what explanation supervision changed, and nothing else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...checks import Floats
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .backbone import Backbone, Weights
from .classifier import Classifier, States
from .examples import Examples
from .metrics import iou_at_k
from .predictor import linear_cka
from .training import Recipe, fit_classifier

STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_KIND, _TOLERATED_LOSS, _CKA_IMAGES = "explainability vector", 0.03, 64


@dataclass(frozen=True, eq=False)
class Vector:
    """A change of weights, the fingerprint of its base, and the multiple of it to add."""

    change: Weights
    origin: str
    strength: float = 1.0

    @classmethod
    def between(cls, start: Weights, end: Classifier) -> "Vector":
        return cls({key: end.weights[key] - start[key] for key in start}, end.origin)

    def randomised(self, seed: int) -> "Vector":
        """Return a placebo: a random direction with the same norm in each tensor."""
        generator, change = torch.Generator().manual_seed(seed), {}
        for key, part in sorted(self.change.items()):
            noise = torch.randn(part.shape, generator=generator).to(part)
            change[key] = noise * part.norm() / noise.norm()
        return replace(self, change=change)

    def save(self, path: FilePath) -> None:
        arrays = {key: part.cpu().numpy() for key, part in self.change.items()}
        save_arrays(path, _KIND, arrays, [self.origin, self.strength])

    @classmethod
    def load(cls, path: FilePath) -> "Vector":
        with saved_arrays(path, _KIND) as (arrays, (origin, strength)):
            return cls({key: torch.tensor(a) for key, a in arrays.items()}, origin, float(strength))


def fit_explainability_vector(
    base: Backbone,
    source: Examples,
    recipe: Recipe | None = None,
    *,
    plain: Classifier | None = None,
    states: States | None = None,
    seed: int = 0,
) -> Vector:
    """Train twice on the same batches, with and without the maps, and subtract (the paper's).

    Args:
        plain: The result of `fit_classifier(base, source, recipe, seed=seed)`, if you have it.
        states: Likewise, of `base.states(source.images)`.
    """
    states = states or base.states(source.images)
    explaining = fit_classifier(base, source, recipe, explain=True, states=states, seed=seed)
    plain = plain or fit_classifier(base, source, recipe, states=states, seed=seed)
    return Vector.between(plain.weights, explaining)


def apply_vector(
    classifier: Classifier, vector: Vector, strength: float | None = None
) -> Classifier:
    """Return a new classifier with the vector added, by default at the vector's own strength."""
    if classifier.origin != vector.origin or classifier.weights.keys() != vector.change.keys():
        raise InputError(
            "the vector and the classifier come from different base models or settings"
        )
    strength = vector.strength if strength is None else strength
    if not math.isfinite(strength):
        raise InputError("the strength must be finite")
    moved = {key: w + strength * vector.change[key].to(w) for key, w in classifier.weights.items()}
    return replace(classifier, weights=moved)


def choose_strength(vector: Vector, classifier: Classifier, held_out: Examples) -> Vector:
    """Set the strength with the best IoU among those that cost at most 0.03 of accuracy.

    Use source classes that the vector did not train on: target maps would be target supervision.
    If every strength costs more, the weakest is taken. Reconstructed.
    """
    base, labels = classifier.backbone, held_out.labels
    states, maps = base.states(held_out.images), held_out.patch_maps(base.grid)
    accuracy, overlap = {}, {}
    for strength in (0.0, *STRENGTHS):
        seen = apply_vector(classifier, vector, strength).from_states(states, len(labels), labels)
        accuracy[strength] = np.mean(np.array(seen.labels) == labels)
        overlap[strength] = float(iou_at_k(seen.maps, maps).mean())
    safe = [one for one in STRENGTHS if accuracy[one] >= accuracy[0] - _TOLERATED_LOSS]
    return replace(vector, strength=max(safe, key=overlap.__getitem__, default=STRENGTHS[0]))


@torch.no_grad()
def transfer_features(
    base: Backbone,
    classifier: Classifier,
    vector: Vector,
    images: Sequence[Image.Image],
    states: States | None = None,
) -> Floats:
    """Return what may foretell the gain, with no labels or maps. Reconstructed.

    They are the cosine and the norm ratio of the vector and the target's own task vector, and
    the CKA of patch features before and after the transfer, on the first 64 images.
    """
    own, after, images = classifier.backbone, apply_vector(classifier, vector), images[:_CKA_IMAGES]
    ours, task = _flat(vector), _flat(Vector.between(base.weights, classifier))
    if not ours.any() or not task.any():
        raise InputError("the vector or the classifier does not differ from the base model")
    states = states or own.states(images)
    patches = [
        torch.cat([own.upper(states(rows), weights)[:, 1:] for rows in own.batches(len(images))])
        for weights in (classifier.weights, after.weights)
    ]
    similarity = linear_cka(*(part.flatten(0, 1).cpu().numpy() for part in patches))
    cosine = ours @ task / (ours.norm() * task.norm())
    return np.array([float(cosine), float(ours.norm() / task.norm()), similarity])


def _flat(vector: Vector) -> Tensor:
    return torch.cat([part.cpu().flatten() for _, part in sorted(vector.change.items())]).double()
