"""Train the network and bisect the cells that fail, in turn. Reconstructed."""

from dataclasses import dataclass

import numpy as np

from ...checks import Floats, check_positive, check_whole
from .certificate import Certificate
from .network import MonotoneNetwork
from .simulation import Simulator
from .system import System

# Well beyond the checker's slack, so that what passes here passes there.
_CLEARANCE = 1e-6


@dataclass(frozen=True)
class Recipe:
    """Settings of both searches. Margins, offset and `lr` suit states of order 1.

    Attributes:
        box_margin: How far the box's corner is put beyond its successor.
        box_queries: The most queries that the box search makes for one input.
        groups: The network's groups. With one it is convex.
        offset: How far beyond a simulated state each group starts.
        most_states: Larger systems get only the box search.
    """

    box_margin: float = 0.005
    box_queries: int = 10_000
    groups: int = 4
    offset: float = 0.1
    margin: float = 0.01
    lr: float = 0.003
    steps: int = 100
    rounds: int = 30
    most_cells: int = 20_000
    most_states: int = 8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check = check_whole if isinstance(getattr(Recipe, name), int) else check_positive
            check(**{name: value})


def learn(simulator: Simulator, recipe: Recipe) -> Certificate | None:
    system = simulator.system
    network = MonotoneNetwork.below(_anchors(simulator, recipe.groups) + recipe.offset)
    top, unsafe = system.initial.high[None], _least_unsafe_states(system)
    low, high = system.domain.low[None].copy(), system.domain.high[None].copy()
    from_low, from_high = simulator.under_each(low), simulator.under_each(high)

    for _ in range(recipe.rounds):
        _train(network, top, unsafe, low, from_low, recipe)
        # Training reads lower corners, which ask the least. Only upper corners prove anything.
        works = _after(network, from_high) < -_CLEARANCE
        works &= (from_high <= system.domain.high).all(axis=2)
        failing = ~((network(low) > _CLEARANCE) | works.any(axis=1))
        if not failing.any():
            ends = network(np.vstack([top, unsafe]))
            if ends[0] < -_CLEARANCE and (ends[1:] > _CLEARANCE).all():
                return network.on_cells(low, high, system.inputs[works.argmax(axis=1)])
            continue
        if len(low) + failing.sum() > recipe.most_cells:
            break
        upper_low, upper_high, lower_high = low[failing], high[failing], high[failing]
        side = np.arange(len(upper_low)), (upper_high - upper_low).argmax(axis=1)
        upper_low[side] = lower_high[side] = (upper_low[side] + upper_high[side]) / 2
        low, high = np.vstack([low, upper_low]), np.vstack([high, upper_high])
        from_low = np.vstack([from_low, simulator.under_each(upper_low)])
        from_high = np.vstack([from_high, from_high[failing]])
        halved = np.flatnonzero(failing)
        high[halved], from_high[halved] = lower_high, simulator.under_each(lower_high)
    return None


def _anchors(simulator: Simulator, count: int) -> Floats:
    """A trajectory from the top of the initial box, steered towards the domain's lowest corner."""
    domain, states = simulator.system.domain, [simulator.system.initial.high]
    for _ in range(count - 1):
        options = simulator.under_each(states[-1][None])[0].clip(domain.low, domain.high)
        heights = np.linalg.norm((options - domain.low) / (domain.high - domain.low), axis=1)
        states.append(options[heights.argmin()])
    return np.array(states)


def _least_unsafe_states(system: System) -> Floats:
    domain, unsafe = system.domain, system.unsafe
    on_axes = np.where(np.eye(system.size, dtype=bool), unsafe.limits, domain.low)
    states = np.maximum(np.vstack([unsafe.points, on_axes]), domain.low)
    return np.asarray(states[(states <= domain.high).all(axis=1)])


def _after(network: MonotoneNetwork, successors: Floats) -> Floats:
    return network(successors.reshape(-1, successors.shape[2])).reshape(successors.shape[:2])


def _train(
    network: MonotoneNetwork,
    top: Floats,
    unsafe: Floats,
    low: Floats,
    from_low: Floats,
    recipe: Recipe,
) -> None:
    """Adam on the three hinges, until none is active."""
    ends, cells = np.vstack([top, unsafe]), np.arange(len(low))
    signs = np.r_[1.0, -np.ones(len(unsafe))]
    parameters = network.weights, network.bias
    moments = [np.zeros((2, *parameter.shape)) for parameter in parameters]
    for step in range(1, recipe.steps + 1):
        wrong = signs * network(ends) + recipe.margin > 0
        after = _after(network, from_low)
        best = after.argmin(axis=1)
        to_leave, to_stay = recipe.margin - network(low), after[cells, best] + recipe.margin
        leave = (to_leave > 0) & (to_leave <= to_stay)
        stay = (to_stay > 0) & (to_stay < to_leave)
        states = np.vstack([ends[wrong], low[leave], from_low[stay, best[stay]]])
        if not len(states):
            return
        shares = np.repeat([-1.0, 1.0], [leave.sum(), stay.sum()]) / len(low)
        gradients = network.gradient(states, np.concatenate([signs[wrong], shares]))
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            parameter -= recipe.lr * mean / (1 - 0.9**step) / spread
