"""Two-layer GCNs and GATs, many at once, each on the neighbourhood that its targets can see."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from .graph import Graph
from .inputs import Array


class Blocks:
    """A block-diagonal sparse matrix, with a block for each network."""

    def __init__(self, blocks: Sequence[Any]) -> None:
        matrix = sparse.block_diag(blocks, format="csr")
        self.sizes = [block.nnz for block in blocks]
        self.shape = matrix.shape
        self.values = torch.from_numpy(matrix.data.astype(np.float32))
        self.columns = torch.from_numpy(matrix.indices.astype(np.int64))
        self.starts = torch.from_numpy(matrix.indptr[:-1].astype(np.int64))
        self.rows = torch.from_numpy(matrix.tocoo().row.astype(np.int64))

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        order = self.columns.argsort(stable=True)
        starts = torch.searchsorted(self.columns[order], torch.arange(self.shape[1]))
        return order, self.rows[order], starts

    def times(self, dense: Tensor, values: Tensor) -> Tensor:
        product: Any = _Product
        result: Tensor = product.apply(dense.reshape(self.shape[1], -1), values, self)
        return result


def _bags(columns: Tensor, starts: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    # embedding_bag is torch's vectorised sparse product.
    return functional.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)


class _Product(torch.autograd.Function):
    """Keeps the transpose, where torch's own gradient would sort the entries at each step."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, values: Tensor, blocks: Blocks) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(dense, values)
        return _bags(blocks.columns, blocks.starts, values.detach(), dense.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        dense, values = (tensor.detach() for tensor in ctx.saved_tensors)
        gradient, blocks, by_value = gradients[0].contiguous(), ctx.blocks, None
        order, columns, starts = blocks.transposed
        by_dense = _bags(columns, starts, values.index_select(0, order), gradient)
        if ctx.needs_input_grad[1]:
            with torch.enable_grad():
                product = _bags(blocks.columns, blocks.starts, values.requires_grad_(), dense)
            (by_value,) = torch.autograd.grad(product, values, gradient)
        return by_dense, by_value, None


class Neighbourhoods:
    """For each network, its targets and the nodes within two hops: all that its output reads."""

    def __init__(self, graph: Graph, targets: Sequence[Array], heads: int) -> None:
        adjacency, orders, near, far = graph.adjacency, [], 0, 0
        for nodes in targets:
            hops = np.full(len(graph.labels), 3)
            one = np.unique(adjacency[nodes].indices)
            two = np.unique(adjacency[one].indices)
            hops[two], hops[one], hops[nodes] = 2, 1, 0
            orders.append(np.argsort(hops, kind="stable"))
            near, far = max(near, len(one)), max(far, len(two))
        # Nearest first, and cut to common sizes: what pads a smaller one reaches no target.
        self.near, self.targets = near, len(targets[0])
        self.labels = torch.from_numpy(graph.labels[np.array(orders)[:, : self.targets]])
        self.features = Blocks([graph.features[order[:far]] for order in orders])
        links = [adjacency[order[:near]][:, order[:far]] for order in orders]
        self.first = Blocks([sparse.kron(a, sparse.eye_array(heads), "csr") for a in links])
        self.second = Blocks([a[: self.targets, :near] for a in links])


def _aggregate(links: Blocks, states: Tensor, attention: Tensor | None) -> Tensor:
    if attention is None:
        return links.times(states, links.values)
    networks, heads, width, _ = attention.shape
    scores = torch.einsum("rnhd,rhdk->krnh", states.view(networks, -1, heads, width), attention)
    own = scores[0].reshape(networks, -1)[:, : links.shape[0] // networks].flatten()
    theirs = scores[1].flatten().index_select(0, links.columns)
    edges = functional.leaky_relu(own.index_select(0, links.rows) + theirs, 0.2)
    zeros = torch.zeros(links.shape[0])
    peak = zeros.scatter_reduce(0, links.rows, edges.detach(), "amax", include_self=False)
    weights = (edges - peak.index_select(0, links.rows)).exp()
    totals = zeros.index_add(0, links.rows, weights)
    return links.times(states, weights / totals.index_select(0, links.rows))


class Networks:
    """Stacked weights. Equal seeds give equal initial weights and equal dropout masks."""

    def __init__(
        self, graph: Graph, seeds: Sequence[int], width: int, heads: int, *, attention: bool
    ) -> None:
        self._rngs = [np.random.default_rng([seed, 1]) for seed in seeds]
        shapes = {"first": (graph.features.shape[1], width), "centroids": (width, graph.classes)}
        weights = {name: self._glorot(*shape) for name, shape in shapes.items()}
        weights["first_bias"] = torch.zeros(len(seeds), 1, width)
        weights["bias"] = torch.zeros(len(seeds), 1, graph.classes)
        if attention:
            weights["first_attention"] = self._glorot(heads, width // heads, 2)
            weights["second_attention"] = self._glorot(1, width, 2)
        self.weights = {name: tensor.requires_grad_() for name, tensor in weights.items()}

    def __call__(self, view: Neighbourhoods, dropout: float = 0) -> tuple[Tensor, Tensor]:
        """Return the targets' final representations and logits."""
        w, count = self.weights, len(self._rngs)
        values = view.features.values
        if dropout:
            values = values * self._mask(view.features.sizes, dropout)
        states = view.features.times(w["first"], values)
        states = _aggregate(view.first, states, w.get("first_attention"))
        states = states.view(count, view.near, -1) + w["first_bias"]
        states = functional.elu(states) if "first_attention" in w else states.relu_()
        if dropout:
            states = states * self._mask([states[0].numel()] * count, dropout).view_as(states)
        z = _aggregate(view.second, states, w.get("second_attention"))
        z = z.view(count, view.targets, -1)
        return z, torch.baddbmm(w["bias"], z, w["centroids"])

    def _glorot(self, *shape: int) -> Tensor:
        bound = (6 / sum(shape[-2:])) ** 0.5
        return torch.from_numpy(
            np.array([r.uniform(-bound, bound, shape) for r in self._rngs], "f")
        )

    def _mask(self, sizes: Sequence[int], dropout: float) -> Tensor:
        # Sixteen random bits an entry: drawing floats would cost more than the network does.
        draws = [
            rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)[:size]
            for rng, size in zip(self._rngs, sizes, strict=True)
        ]
        kept = np.concatenate(draws) >= int(dropout * 2**16)
        return torch.from_numpy(kept.astype(np.float32)).mul_(1 / (1 - dropout))
