"""Local search on GAPE's minimum-cost flow. The objective is the paper's; the solver is ours."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ...checks import Floats
from .vectors import Indices


@dataclass(frozen=True)
class Flow:
    """Sources ship all their `supply`. Sinks take their `demand`, and chosen points the rest."""

    supply: Floats
    demand: Floats
    to_sinks: Floats

    def solve(self, to_chosen: Floats) -> tuple[float, Floats]:
        """Return the least cost, and each source's price for using a sink instead."""
        if not len(self.demand):
            return float(self.supply @ to_chosen), np.full(len(self.supply), np.inf)
        import ot

        # Chosen points have no capacity, so they act as one sink at the nearest one's cost.
        total = self.supply.sum()
        demand = np.append(self.demand, max(total - self.demand.sum(), 0))
        costs = np.column_stack([self.to_sinks, to_chosen])
        _, log = ot.emd(self.supply / total, demand / total, costs, numItermax=10**8, log=True)
        prices = (self.to_sinks - log["v"][:-1]).min(axis=1) + log["v"][-1]
        return float(log["cost"] * total), prices


def swap_search(flow: Flow, cost: Floats, size: int) -> Indices:
    """Start from the first `size` columns of `cost`, and swap until no swap lowers the flow."""
    chosen = np.arange(size)
    value, prices = flow.solve(cost[:, chosen].min(axis=1))
    tolerance = 1e-9 * flow.supply.sum() * cost.max()
    while True:
        gains = _gain_bounds(flow.supply, cost, chosen, prices).ravel()
        hopeful = np.flatnonzero(gains > tolerance)
        for swap in hopeful[np.argsort(-gains[hopeful], kind="stable")]:
            leaving, entering = divmod(swap, cost.shape[1])
            trial = chosen.copy()
            trial[leaving] = entering
            trial_value, trial_prices = flow.solve(cost[:, trial].min(axis=1))
            if trial_value < value - tolerance:
                chosen, value, prices = trial, trial_value, trial_prices
                break
        else:
            return chosen


def _gain_bounds(supply: Floats, cost: Floats, chosen: Indices, prices: Floats) -> Floats:
    """The most that each swap can save, (leaving, entering).

    The sinks' dual prices stay feasible after any swap, so by weak duality one that saves nothing
    at those prices saves nothing, and needs no flow solved.
    """
    owners = cost[:, chosen].argmin(axis=1)
    ordered = np.sort(np.column_stack([cost[:, chosen], prices]), axis=1)
    nearest, second = ordered[:, :1], np.minimum(ordered[:, 1], prices)[:, None]
    added = np.minimum(cost, nearest)
    served = csr_array((supply, (owners, np.arange(len(supply)))), (len(chosen), len(supply)))
    return np.asarray(supply @ (nearest - added) - served @ (np.minimum(cost, second) - added))
