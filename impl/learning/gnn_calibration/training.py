"""Training with a decay of its own for the final layer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ...checks import check_not_negative, check_whole
from ...errors import InputError
from ...progress import track
from ...saving import FilePath, save_arrays, saved_arrays
from ...threads import one_thread
from .graph import Graph, Split
from .inputs import Array, node_set
from .networks import Neighbourhoods, Networks


@dataclass(frozen=True)
class Recipe:
    """The authors' settings for Cora. `heads`, `validate_every` and `batch` are ours."""

    architecture: str = "gcn"
    epochs: int = 2000
    width: int = 64
    heads: int = 1
    dropout: float = 0.6
    lr: float = 0.015
    final_lr: float = 0.01
    decay: float = 5e-4
    final_decay: float = 1e-4
    validate_every: int = 20
    batch: int = 4

    def __post_init__(self) -> None:
        if self.architecture not in ("gcn", "gat"):
            raise InputError("the architecture is gcn or gat")
        check_whole(epochs=self.epochs, width=self.width, heads=self.heads)
        check_whole(validate_every=self.validate_every, batch=self.batch)
        if self.width % self.heads:
            raise InputError("the width must be a multiple of the heads")
        check_not_negative(lr=self.lr, final_lr=self.final_lr)
        check_not_negative(decay=self.decay, final_decay=self.final_decay)
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be in [0, 1), got {self.dropout}")


CITESEER = Recipe(dropout=0.5, lr=0.01, final_decay=4.5e-4)


@dataclass(frozen=True)
class Run:
    """One network to train. Without a `final_decay` it takes the recipe's."""

    split: Split
    final_decay: float | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Trained:
    """The final layer and its input for every node, at the lowest validation loss."""

    representation: Array
    centroids: Array
    bias: Array
    epoch: Array

    @property
    def logits(self) -> Array:
        return np.asarray(self.representation.astype(float) @ self.centroids + self.bias)

    def save(self, path: FilePath) -> None:
        save_arrays(path, "graph network", asdict(self), {})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_arrays(path, "graph network") as (arrays, _):
            return cls(**arrays)


def train(graph: Graph, runs: Sequence[Run], recipe: Recipe | None = None) -> list[Trained]:
    """Train a network for each run, several at a time, on one CPU thread."""
    recipe = recipe or Recipe()
    if not runs:
        raise InputError("there are no runs to train")
    runs = [_checked(run, graph) for run in runs]
    trained = []
    with one_thread(), _without_denormals(), torch.enable_grad():
        for _, group in groupby(
            runs, lambda run: (len(run.split.train), len(run.split.validation))
        ):
            alike = list(group)
            for start in range(0, len(alike), recipe.batch):
                trained += _train_together(graph, alike[start : start + recipe.batch], recipe)
    return trained


def _checked(run: Run, graph: Graph) -> Run:
    """Return the run with its split as arrays of node numbers."""
    nodes, split = len(graph.labels), run.split
    parts = [node_set(part, "a split", nodes) for part in (split.train, split.validation)]
    test = node_set(split.test, "a split", nodes) if len(split.test) else np.zeros(0, int)
    node_set(np.concatenate([*parts, test]), "the parts of a split together", nodes)
    if (graph.labels[np.concatenate(parts)] < 0).any():
        raise InputError("every training and validation node needs a label")
    check_not_negative(final_decay=run.final_decay or 0)
    check_whole(0, seed=run.seed)
    return replace(run, split=Split(parts[0], parts[1], test))


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Decay drives unused weights through the denormal range, where arithmetic is slow."""
    was_on = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)


def _train_together(graph: Graph, runs: Sequence[Run], recipe: Recipe) -> list[Trained]:
    attention = recipe.architecture == "gat"
    heads = recipe.heads if attention else 1
    networks = Networks(graph, [run.seed for run in runs], recipe.width, heads, attention=attention)
    training = Neighbourhoods(graph, [run.split.train for run in runs], heads)
    validation = Neighbourhoods(graph, [run.split.validation for run in runs], heads)
    weights = networks.weights
    final = [weights["centroids"], weights["bias"]]
    earlier = [tensor for name, tensor in weights.items() if name not in ("centroids", "bias")]
    groups = [
        {"params": earlier, "weight_decay": recipe.decay, "lr": recipe.lr},
        {"params": final, "lr": recipe.final_lr},
    ]
    optimiser = torch.optim.Adam(groups, fused=True)
    decays = [recipe.final_decay if run.final_decay is None else run.final_decay for run in runs]
    decay = torch.tensor(decays).view(-1, 1, 1)

    def losses(view: Neighbourhoods, dropout: float = 0) -> torch.Tensor:
        return cross_entropy(networks(view, dropout)[1].mT, view.labels, reduction="none").mean(1)

    best = {name: tensor.detach().clone() for name, tensor in weights.items()}
    lowest, epochs = torch.full((len(runs),), math.inf), np.zeros(len(runs), int)
    for epoch in track(range(1, recipe.epochs + 1), "training graph networks"):
        gradients = torch.autograd.grad(losses(training, recipe.dropout).sum(), earlier + final)
        for tensor, gradient in zip(earlier, gradients, strict=False):
            tensor.grad = gradient.contiguous()
        for tensor, gradient in zip(final, gradients[len(earlier) :], strict=True):
            # Adam's own coupled decay, with a coefficient for each network.
            tensor.grad = (gradient + decay * tensor.detach()).contiguous()
        optimiser.step()
        if epoch % recipe.validate_every == 0 or epoch == recipe.epochs:
            with torch.no_grad():
                loss = losses(validation)
                for run in np.flatnonzero((loss < lowest).numpy()).tolist():
                    lowest[run], epochs[run] = loss[run], epoch
                    for name, tensor in weights.items():
                        best[name][run] = tensor[run]
    if not epochs.all():
        raise InputError("training diverged: normalise the features or lower the rates")
    networks.weights = best
    z, _ = networks(Neighbourhoods(graph, [np.arange(len(graph.labels))] * len(runs), heads))
    parts = z.numpy(), best["centroids"].numpy(), best["bias"][:, 0].numpy(), epochs
    return [Trained(*map(np.array, one)) for one in zip(*parts, strict=True)]
