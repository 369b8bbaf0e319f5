"""Kernel SHAP over patches: the many-pass baseline, and a source of reference maps."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.special import comb

from ...checks import Floats, as_floats, check_whole
from ...errors import InputError
from ...progress import track
from .classifier import Classifier
from .examples import Examples


def kernel_shap(
    value: Callable[[Any], Any], players: int, samples: int, rng: np.random.Generator
) -> Floats:
    """Estimate Shapley values from `samples` rows of kept players, the full and empty included.

    They sum to value(all) - value(none), and are exact if `samples` covers every coalition.
    """
    check_whole(2, players=players)
    check_whole(4, samples=samples)
    kept: Any
    if 2**players <= samples:
        kept = np.array(list(product([False, True], repeat=players)))[1:-1]
        sizes = kept.sum(1)
        weights = (players - 1) / (comb(players, sizes) * sizes * (players - sizes))
    else:
        # Drawn in proportion to the kernel, so the regression must not weight them again.
        sizes, count = np.arange(1, players), samples - 2
        mass = 1 / (sizes * (players - sizes))
        drawn = rng.choice(sizes, (count, 1), p=mass / mass.sum())
        kept, weights = rng.random((count, players)).argsort(1) < drawn, np.ones(count)
        if count >= 4 * players:
            # Complements cut the variance, but halve the rank.
            kept[count - count // 2 :] = ~kept[: count // 2]
    ends = np.array([[False] * players, [True] * players])
    values = as_floats("the value function's result", value(np.vstack([ends, kept])))
    if values.shape != (len(kept) + 2,) or not np.isfinite(values).all():
        raise InputError("the value function must give one finite number for each row")
    total, share, root = values[1] - values[0], kept.mean(1), np.sqrt(weights)
    # Centred rows make the shortest solution sum to zero, which is the constraint.
    design, rest = kept - share[:, None], values[2:] - values[0] - total * share
    spread = np.linalg.lstsq(design * root[:, None], rest * root, rcond=1e-10)[0]
    return np.asarray(total / players + spread)


def shap_maps(
    classifier: Classifier, examples: Examples, samples: int = 150, *, seed: int = 0
) -> Floats:
    """Return (images, grid, grid) for each image's label, at `samples` passes an image."""
    grid, rng = classifier.backbone.grid, np.random.default_rng(seed)
    pairs = list(zip(examples.images, examples.labels, strict=True))
    maps = [
        kernel_shap(partial(classifier.masked_probability, *pair), grid**2, samples, rng)
        for pair in track(pairs, "Kernel SHAP")
    ]
    return np.reshape(maps, (-1, grid, grid))
