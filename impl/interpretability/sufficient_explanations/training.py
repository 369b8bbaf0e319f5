"""Trains all of a network's terms at once, as one batched product a layer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...checks import Floats
from .network import AdditiveNetwork, Term

_BATCH = 128


def train(
    rows: Floats,
    positive: Floats,
    groups: Sequence[tuple[int, ...]],
    *,
    hidden: Sequence[int],
    steps: int,
    learning_rate: float,
    weight_decay: float,
    rng: np.random.Generator,
) -> AdditiveNetwork:
    """Minimise the logistic loss by Adam, with a step size that falls linearly to zero."""
    # Loading, predicting and explaining need no torch.
    import torch

    from ...threads import one_thread

    order = max(map(len, groups))
    # Short terms are padded with a column of zeros.
    padded = [[*group, *[-1] * (order - len(group))] for group in groups]
    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        inputs = torch.from_numpy(np.pad(rows, ((0, 0), (0, 1))).astype(np.float32))
        targets, columns = torch.from_numpy(positive.astype(np.float32)), torch.tensor(padded)

        def drawn(spread: float, *shape: int) -> torch.Tensor:
            values = rng.uniform(-spread, spread, shape).astype(np.float32)
            return torch.from_numpy(values).requires_grad_()

        layers = [
            (drawn(wide**-0.5, len(groups), wide, units), drawn(wide**-0.5, len(groups), 1, units))
            for wide, units in pairwise([order, *hidden])
        ]
        output, bias = (
            drawn((len(groups) * hidden[-1]) ** -0.5, len(groups), hidden[-1], 1),
            drawn(0, 1),
        )
        weights = [output, *(part for layer in layers for part in layer)]
        optimiser = torch.optim.Adam(weights, weight_decay=weight_decay, fused=True)
        optimiser.add_param_group({"params": [bias], "weight_decay": 0})
        for step in range(steps):
            batch = torch.from_numpy(rng.integers(len(rows), size=_BATCH))
            state = inputs[batch][:, columns].transpose(0, 1)
            for matrix, offsets in layers:
                state = torch.baddbmm(offsets, state, matrix).relu()
            scores = (state @ output).sum(dim=(0, 2)) + bias
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(scores, targets[batch]).backward()
            for settings in optimiser.param_groups:
                settings["lr"] = learning_rate * (1 - step / steps)
            optimiser.step()

    def plain(tensor: torch.Tensor) -> Floats:
        return tensor.detach().double().numpy()

    terms = []
    for i, group in enumerate(groups):
        first, *rest = [(plain(matrix[i]), plain(offsets[i, 0])) for matrix, offsets in layers]
        terms.append(
            Term(group, [(first[0][: len(group)], first[1]), *rest], plain(output[i, :, 0]))
        )
    return AdditiveNetwork(bias.item(), terms)
