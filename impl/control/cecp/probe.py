"""Reads a partner's training stage from the cooperator's latents."""

import numpy as np

from ...errors import InputError
from .environment import Array


def probe_skill(
    seen: Array,
    unseen: Array,
    *,
    components: int = 10,
    ridge: float = 1e-4,
    shuffle: np.random.Generator | None = None,
) -> Array:
    """Fit on one set of partner agents and test on another, at one time step.

    Both are latents (partner agent, stage, episode, width), so no agent or episode is on both
    sides. Returns the share of episodes by (unseen agent, true stage, predicted stage).
    `shuffle` permutes the labels that the probe learns from, as a placebo.
    """
    from sklearn.decomposition import PCA
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    if seen.ndim != 4 or unseen.ndim != 4 or seen.shape[1::2] != unseen.shape[1::2]:
        raise InputError("latents are (agent, stage, episode, width), alike in stages and width")
    if seen.shape[1] < 2 or not all(z.size and np.isfinite(z).all() for z in (seen, unseen)):
        raise InputError("the probe needs finite latents, of two or more stages")
    stages, width = seen.shape[1::2]
    labels = np.indices(seen.shape[:3])[1].ravel()
    reduce = PCA(min(components, width, len(labels)), svd_solver="full")
    probe = make_pipeline(reduce, RidgeClassifier(ridge))
    inputs = seen.reshape(-1, width).astype(float)
    probe.fit(inputs, shuffle.permutation(labels) if shuffle else labels)
    guesses = probe.predict(unseen.reshape(-1, width).astype(float)).reshape(unseen.shape[:3])
    shares: Array = np.eye(stages)[guesses].mean(2)
    return shares
