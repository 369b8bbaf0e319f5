"""What a learner knows before the first round."""

from numpy.typing import ArrayLike

from ...checks import check_between, check_positive
from .actions import Box, BoxSearch, Finite, FiniteSearch
from .checks import finite


class Problem:
    """Playing x costs mu.x plus noise, and is safe if mu.(Bx) <= c. Only the cost is seen.

    Args:
        actions: A `Box`, or a row for each action.
        S: A bound on the norm of mu.
        sigma: The noise is sub-Gaussian with this scale.
        delta: The chance, at most, that any round of a run is unsafe.
        ridge: The estimate's penalty, lambda.
    """

    def __init__(
        self,
        actions: Box | Finite | ArrayLike,
        B: ArrayLike,
        c: float,
        S: float,
        sigma: float,
        delta: float = 0.05,
        ridge: float = 0.1,
    ) -> None:
        self.actions = actions if isinstance(actions, Box | Finite) else Finite(actions)
        self.dimension = self.actions.dimension
        self.B = finite("B", B, self.dimension, self.dimension)
        check_positive(c=c, S=S, sigma=sigma, ridge=ridge)
        check_between(0, 1, delta=delta)
        sizes = {"c": c, "S": S, "sigma": sigma, "ridge": ridge}
        self.c, self.S, self.sigma, self.ridge = (float(finite(*size)) for size in sizes.items())
        self.delta = float(delta)

    def search(self, least_c: float) -> BoxSearch | FiniteSearch:
        if isinstance(self.actions, Box):
            return BoxSearch(self.actions, self.B, self.S)
        return FiniteSearch(self.actions, self.B, self.S, least_c)
