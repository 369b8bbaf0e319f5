"""How well maps agree with a reference, and with the model's behaviour."""

from typing import Any

import numpy as np
from PIL import Image

from ...checks import Floats, finite_array
from ...errors import InputError
from .classifier import Classifier


def iou_at_k(maps: Any, references: Any) -> Floats:
    """Return each image's IoU of the top quarter of patches.

    Patches that tie at the cut share the places left, so their order favours no one.
    """
    ours, theirs = _rows(maps, references)
    k = max(1, ours.shape[1] // 4)
    shared: Floats = (_top(ours, k) * _top(theirs, k)).sum(1)
    return shared / (2 * k - shared)


def standardised_rmse(maps: Any, references: Any) -> Floats:
    ours, theirs = (
        (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True).clip(1e-12)
        for rows in _rows(maps, references)
    )
    return np.asarray(np.sqrt(((ours - theirs) ** 2).mean(1)))


def centre_prior(grid: int) -> Floats:
    """Return the map that looks at no image, and prefers the middle."""
    offsets = (np.arange(grid) - (grid - 1) / 2) ** 2
    return np.asarray(-np.add.outer(offsets, offsets))


def deletion_auc(classifier: Classifier, image: Image.Image, label: str, scores: Any) -> float:
    """Return the mean of P(label) as the best patches are hidden, in 8 steps. Lower is better."""
    (row,), _ = _rows([scores], [centre_prior(classifier.backbone.grid)])
    ranks, hidden = np.argsort(np.argsort(-row, kind="stable")), np.linspace(0, 1, 9)
    curve = classifier.masked_probability(image, label, ranks >= hidden[:, None] * len(row))
    return float(np.trapezoid(curve, hidden))


def _rows(maps: Any, references: Any) -> tuple[Floats, Floats]:
    ours, theirs = finite_array("maps", maps), finite_array("references", references)
    if ours.shape != theirs.shape or ours.ndim != 3 or not ours.size:
        raise InputError("maps and references must have one shape: (images, grid, grid)")
    return ours.reshape(len(ours), -1), theirs.reshape(len(ours), -1)


def _top(rows: Floats, k: int) -> Floats:
    cut = np.sort(rows)[:, -k, None]
    above, tied = rows > cut, rows == cut
    return np.asarray(above + tied * ((k - above.sum(1)) / tied.sum(1))[:, None])
