"""The paper's regression: a lasso with a penalty on predicted shares that do not sum to one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from ...checks import Floats

_MASS_PENALTY, _NEGLIGIBLE = 100, 1e-5
_SOLVED_WHOLE = 50_000


def lasso_weights(
    blocks: Sequence[Floats], targets: Sequence[Floats], alphas: Sequence[float]
) -> Floats:
    """Return (alphas, proxies) weights, given an (options, proxies) block for each question.

    Over n rows they minimise |Xw - y|^2 / 2n + alpha |w|_1 + 100 sum_q (mass_q - 1)^2.
    Proxies with the same answers share their weight evenly, as under an interior-point solver.
    """
    distinct, kind, copies = np.unique(
        np.vstack(blocks), axis=1, return_inverse=True, return_counts=True
    )
    rows, kinds = distinct.shape
    # Every block's columns sum to one, so all the mass terms are one more row of the design.
    # Dividing by that row's weight keeps the targets near unit length.
    scale = 2 * rows * _MASS_PENALTY * len(blocks)
    design = np.vstack([distinct / np.sqrt(scale), np.ones(kinds)])
    target = np.append(np.concatenate(targets) / np.sqrt(scale), 1)
    signed = np.hstack([design, -design])
    weights, dual = np.empty((len(alphas), kinds)), np.zeros(2 * kinds)
    for index, alpha in enumerate(alphas):
        # The lasso's dual is a least-distance problem, which NNLS solves exactly (Lawson and
        # Hanson, chapter 23). Coordinate descent stalls on the mass row, and LARS on tied answers.
        slack = target @ signed - alpha * rows / scale
        dual = _nearest_to_last_axis(np.vstack([-signed, slack]), dual > 0)
        weights[index] = (dual[:kinds] - dual[kinds:]) / (1 - slack @ dual)
    shared = (weights / copies)[:, kind.ravel()]
    return np.where(np.abs(shared) < _NEGLIGIBLE, 0.0, shared)


def _nearest_to_last_axis(matrix: Floats, guess: NDArray[np.bool_]) -> Floats:
    """NNLS, starting from the columns in `guess` and admitting others until none would help.

    A solution uses at most one column a row, so most of a large pool never enters the solver.
    """
    rows, columns = matrix.shape
    axis, solution = np.append(np.zeros(rows - 1), 1), np.zeros(columns)
    admitted, residual = guess | (matrix.size <= _SOLVED_WHOLE), axis
    while True:
        if admitted.any():
            part = matrix[:, admitted]
            solution[admitted] = nnls(part, axis, maxiter=100 * (columns + rows))[0]
            residual = axis - part @ solution[admitted]
        gains = np.where(admitted, 0, residual @ matrix)
        best = np.argsort(-gains, kind="stable")[:rows]
        if gains[best[0]] <= 0:
            return solution
        admitted[best[gains[best] > 0]] = True
