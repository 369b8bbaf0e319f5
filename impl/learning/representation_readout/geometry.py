"""How far the classes are untangled. The measures are second-hand; the estimators are ours."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from ...checks import check_whole, finite_array
from ...errors import InputError
from .checks import centred


def statistical_dimension(generators: ArrayLike, draws: ArrayLike) -> float:
    """The mean squared length of Gaussian `draws`, projected onto the cone of `generators`.

    Both have a vector in each row.
    """
    cone = finite_array("generators", generators, 2)
    gaussians = finite_array("draws", draws, 2)
    if cone.shape[1] != gaussians.shape[1]:
        raise InputError("generators and draws must have the same width")
    lengths = np.linalg.norm(cone, axis=1)
    # Only a draw's part in the cone's span matters, which makes each problem small.
    basis, small = np.linalg.qr(cone.T / np.where(lengths > 0, lengths, 1))
    weights = [nnls(small, target, maxiter=100 * len(cone))[0] for target in gaussians @ basis]
    return float(np.square(np.array(weights) @ small.T).sum(1).mean())


def critical_dimension(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    points: int = 15,
    pairs: int = 12,
    draws: int = 10,
    seed: int = 0,
) -> float:
    """The size of random projection that leaves two classes separable half the time.

    Lower is better. It depends on `points` per class and on the width, so compare only values
    that share both. The same labels and `seed` give the same points, pairs and draws.
    """
    check_whole(points=points, pairs=pairs, draws=draws)
    rows, classes = centred(features, labels)
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(np.unique(classes))
    # Disjoint pairs come first, so that the sample covers as many classes as it can.
    disjoint = list(zip(chosen[::2], chosen[1::2], strict=False))[:pairs]
    others = [pair for pair in combinations(chosen[: 2 * pairs], 2) if pair not in disjoint]
    extra = [others[index] for index in rng.permutation(len(others))[: pairs - len(disjoint)]]
    dimensions = []
    for pair in disjoint + extra:
        first, second = (rng.permutation(np.flatnonzero(classes == c))[:points] for c in pair)
        signed = np.concatenate([rows[first], -rows[second]])
        # Features that collapsed onto their mean span no cone, yet nothing separates them.
        collapsed = not signed.any()
        gaussians = rng.standard_normal((draws, rows.shape[1]))
        dimensions.append(rows.shape[1] if collapsed else statistical_dimension(signed, gaussians))
    return float(np.mean(dimensions))


class Geometry(NamedTuple):
    """Means over classes.

    Attributes:
        radius: A class's root-mean-square spread, over the length of its centre.
        dimension: The participation ratio of its covariance.
        centre_correlation: The absolute cosine between two classes' centres.
    """

    radius: float
    dimension: float
    centre_correlation: float


def manifold_geometry(features: ArrayLike, labels: ArrayLike) -> Geometry:
    """Describe the classes by their second moments, where the paper uses anchor points."""
    rows, classes = centred(features, labels)
    tiny = 1e-30
    radii, dimensions, directions = [], [], []
    for label in np.unique(classes):
        members = rows[classes == label]
        centre = members.mean(0)
        spread, length = members - centre, np.linalg.norm(centre) + tiny
        gram = spread @ spread.T if len(spread) < spread.shape[1] else spread.T @ spread
        radii.append(np.sqrt(gram.trace() / len(spread)) / length)
        dimensions.append(gram.trace() ** 2 / (np.square(gram).sum() + tiny))
        directions.append(centre / length)
    cosines = np.inner(directions, directions)[np.triu_indices(len(directions), 1)]
    return Geometry(float(np.mean(radii)), float(np.mean(dimensions)), float(abs(cosines).mean()))
