"""What one would do without order structure. All are reconstructed, and none gives a proof here."""

from collections.abc import Callable

import numpy as np

from ...checks import Floats, check_positive, check_whole
from ...errors import InputError
from .simulation import Simulator
from .system import Box, System


def lipschitz_grid_log10(domain: Box, lipschitz: float, margin: float) -> float:
    """log10 of the queries of a uniform grid with every state within margin / lipschitz of one."""
    check_positive(lipschitz=lipschitz, margin=margin)
    counts = np.ceil((domain.high - domain.low) * lipschitz / (2 * margin))
    return float(np.log10(np.maximum(counts, 1)).sum())


def centres_accept(
    barrier: Callable[[Floats], Floats], low: Floats, high: Floats, system: System
) -> bool:
    """The barrier conditions, tested only at the cells' centres. Unsound."""
    return _holds_at(barrier, (low + high) / 2, system)


def sampled_barrier(
    system: System, *, samples: int = 500, steps: int = 500, seed: int = 0
) -> tuple[Callable[[Floats], Floats], bool]:
    """An unconstrained network trained on samples, and whether it holds on as many fresh ones."""
    import torch

    check_whole(samples=samples, steps=steps)
    rng, width = np.random.default_rng(seed), 32
    states, fresh = rng.uniform(system.domain.low, system.domain.high, (2, samples, system.size))
    starts = rng.uniform(system.initial.low, system.initial.high, (samples, system.size))
    after, unsafe = _successors(system, states), states[system.unsafe.contains(states)]
    first, bias, last = parameters = [
        torch.tensor(rng.normal(0, 0.5, shape), requires_grad=True)
        for shape in [(system.size, width), (width,), (width,)]
    ]

    def values(rows: Floats) -> torch.Tensor:
        return (torch.as_tensor(rows) @ first + bias).relu() @ last

    optimiser = torch.optim.Adam(parameters, lr=0.01)
    with torch.enable_grad():
        for _ in range(steps):
            hinges = [
                values(starts),
                -values(unsafe),
                torch.minimum(-values(states), values(after)),
            ]
            loss = (torch.cat(hinges) + 0.01).relu().mean()
            for parameter, gradient in zip(
                parameters, torch.autograd.grad(loss, parameters), strict=True
            ):
                parameter.grad = gradient
            optimiser.step()

    def barrier(rows: Floats) -> Floats:
        return np.asarray(values(rows).detach().numpy())

    return barrier, _holds_at(barrier, fresh, system)


def _successors(system: System, states: Floats) -> Floats:
    if system.controls is not None:
        raise InputError("the baselines take systems without controls")
    return Simulator(system).under(states, system.inputs[0])


def _holds_at(barrier: Callable[[Floats], Floats], states: Floats, system: System) -> bool:
    inside, stays = barrier(states) <= 0, barrier(_successors(system, states)) <= 0
    initial = ((system.initial.low <= states) & (states <= system.initial.high)).all(axis=1)
    unsafe = system.unsafe.contains(states)
    return bool(inside[initial].all() and not inside[unsafe].any() and stays[inside].all())
