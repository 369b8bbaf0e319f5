"""How close samples are to real data. These read it without noise, so they are NOT private."""

import numpy as np
from scipy.spatial.distance import cdist

from ...checks import Floats, check_whole
from ...errors import InputError
from .vectors import as_vectors


class Recall:
    """The share of real points with a sample no further than their k-th nearest real neighbour."""

    def __init__(self, real: object, neighbours: int = 3) -> None:
        from sklearn.neighbors import NearestNeighbors

        check_whole(neighbours=neighbours)
        self._real = as_vectors(real, "real")
        if len(self._real) <= neighbours:
            raise InputError(f"recall needs more than {neighbours} real points")
        index = NearestNeighbors(n_neighbors=neighbours, algorithm="brute")
        last = index.fit(self._real - self._real.mean(axis=0)).kneighbors()[1][:, -1]
        self._radii = np.linalg.norm(self._real - self._real[last], axis=1)

    def __call__(self, samples: object) -> float:
        blocks = np.array_split(self._real, len(self._real) // 2000 + 1)
        vectors = as_vectors(samples, "samples")
        nearest = np.concatenate([_distances(block, vectors).min(axis=1) for block in blocks])
        return float(np.mean(nearest <= self._radii * (1 + 1e-9)))


def wasserstein(real: object, samples: object) -> float:
    """The exact 1-Wasserstein distance between two sets of equally weighted points."""
    import ot

    distances = _distances(as_vectors(real, "real"), as_vectors(samples, "samples"))
    return float(ot.emd2([], [], distances, numItermax=10**8))


def _distances(real: Floats, samples: Floats) -> Floats:
    if real.shape[1] != samples.shape[1]:
        raise InputError("the samples and the real points differ in width")
    return np.asarray(cdist(real, samples))
