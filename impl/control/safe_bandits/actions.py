"""Action sets, and how each is explored and searched under a constraint mu.(Bx) <= c."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats
from ...errors import InputError
from .checks import finite
from .ridge import Ridge, lengths

ROUNDING = 1e-9
_LISTED_DIMENSIONS = 8
_GOLDEN = (5**0.5 - 1) / 2


class Finite:
    """A list of actions, one a row."""

    def __init__(self, points: ArrayLike) -> None:
        self.points = finite("actions", points, None, None)
        self.dimension: int = self.points.shape[1]


class Box:
    """Every action between `low` and `high`."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low = finite("low", low, None)
        self.dimension = len(self.low)
        self.high = finite("high", high, self.dimension)
        if (self.low > self.high).any():
            raise InputError("low must not exceed high")


def _load(ridge: Ridge, constrained: Floats, at_worst: Floats) -> Floats:
    """The most that mu.(Bx) can be, by the data or by the bound on mu's norm."""
    return np.minimum(ridge.centre(constrained) + ridge.margin(constrained), at_worst)


class FiniteSearch:
    """Exact: every action is looked at."""

    def __init__(self, actions: Finite, B: Floats, S: float, least_c: float) -> None:
        self._points = actions.points.T.copy()
        self._constrained = (B @ self._points)[..., None]
        self._at_worst = S * lengths(self._constrained)
        self._order = np.argsort(self._at_worst[:, 0], kind="stable")
        seeds = actions.points[self._at_worst[:, 0] <= least_c]
        if not len(seeds) or np.linalg.matrix_rank(seeds) < np.linalg.matrix_rank(actions.points):
            raise InputError(
                f"the {len(seeds)} actions that are safe from the start, with norm(Bx) <= c/S, "
                "must span the others: add smaller actions"
            )

    def explore(self, c: Floats, uniforms: Floats) -> Floats:
        counts = np.searchsorted(self._at_worst[self._order, 0], c, side="right")
        return self._points[:, self._order[(uniforms[0] * counts).astype(int)]]

    def optimistic(self, ridge: Ridge, c: Floats, leads: Floats, turn: int) -> Floats:
        points = self._points[..., None]
        hopes = ridge.centre(points) - ridge.margin(points)
        hopes[_load(ridge, self._constrained, self._at_worst) > c] = np.inf
        chosen: Floats = self._points[:, hopes.argmin(0)]
        return chosen

    def widest(self, ridge: Ridge) -> Floats:
        widest: Floats = ridge.margin(self._constrained).max(0)
        return widest

    def best(self, mu: Floats, c: float) -> Floats:
        safe = self._points[:, mu @ self._constrained[..., 0] <= c * (1 + ROUNDING)]
        best: Floats = safe[:, (mu @ safe).argmin()]
        return best


class BoxSearch:
    """Shrinks the coordinates that B reads until a candidate is certified. No grid is used.

    If B reads one coordinate, the certified set is a box and its corners solve the optimistic
    step. Otherwise, or with too many corners to list, the step is not convex: each round then
    also tries changes of one coordinate to the best candidate so far, its run's lead.
    """

    def __init__(self, box: Box, B: Floats, S: float) -> None:
        self._B, self._S = B, S
        self._low, self._high = box.low[:, None], box.high[:, None]
        self._read = np.abs(B).max(axis=0) > 0
        if ((box.low > 0) | (box.high < 0))[self._read].any():
            raise InputError("the box must include 0 in each coordinate that B reads")
        listed = box.dimension <= _LISTED_DIMENSIONS
        ends = zip(box.low, box.high, strict=True)
        corners = np.array(list(product(*ends)) if listed else [box.low, box.high])
        self._corners = corners.T.copy()[..., None]
        self._corner_parts = self._parts(self._corners)
        self._exact = listed and self._read.sum() <= 1

    def _parts(self, targets: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        read = targets * self._read[:, None, None]
        constrained = np.tensordot(self._B, targets, 1)
        return targets - read, read, constrained, self._S * lengths(constrained)

    def explore(self, c: Floats, uniforms: Floats) -> Floats:
        """Uniform on the seed set if B reads one coordinate; else pulled into it."""
        with np.errstate(divide="ignore"):
            reach = c / (self._S * lengths(self._B))[:, None]
        low, high = np.maximum(self._low, -reach), np.minimum(self._high, reach)
        x = low + uniforms * (high - low)
        x[self._read] /= np.maximum(1, self._S * lengths(self._B @ x) / c)
        return np.asarray(x)

    def _targets(self, leads: Floats, turn: int) -> Floats:
        dimension, runs = leads.shape
        leads = np.clip(leads, self._low, self._high)
        between = self._low + (turn * _GOLDEN % 1) * (self._high - self._low)
        changed = np.eye(dimension, dtype=bool)[..., None]
        values = (self._low, self._high, between)
        moves = [np.where(changed, value[..., None], leads[:, None]) for value in values]
        return np.concatenate([leads[:, None], *moves, self._corners.repeat(runs, -1)], axis=1)

    def optimistic(self, ridge: Ridge, c: Floats, leads: Floats, turn: int) -> Floats:
        """Also moves `leads`, in place."""
        targets = None if self._exact else self._targets(leads, turn)
        free, read, *bounds = self._corner_parts if targets is None else self._parts(targets)
        # The load is proportional to the coordinates read, so one division certifies them.
        points = free + read / np.maximum(1, _load(ridge, *bounds) / c)
        best, runs = (ridge.centre(points) - ridge.margin(points)).argmin(0), np.arange(len(c))
        if targets is not None:
            leads[:] = targets[:, best, runs]
        chosen: Floats = points.reshape(len(points), -1).take(best * len(c) + runs, axis=1)
        return chosen

    def widest(self, ridge: Ridge) -> Floats:
        """By the triangle inequality, which is tight if B reads one coordinate."""
        extent = np.maximum(-self._low, self._high)
        widest: Floats = (extent * ridge.margin(self._B[..., None])).sum(0)
        return widest

    def best(self, mu: Floats, c: float) -> Floats:
        from scipy.optimize import linprog

        bounds = list(zip(self._low[:, 0], self._high[:, 0], strict=True))
        return np.asarray(linprog(mu, [mu @ self._B], [c], bounds=bounds).x)
