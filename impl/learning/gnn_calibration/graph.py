"""A graph with node features and labels, and its splits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from ...checks import check_whole, finite_array
from ...digests import digest
from ...errors import InputError
from .inputs import Array, check_node_order, edge_list, indices, node_set


@dataclass(frozen=True, eq=False)
class Split:
    """Node numbers, or boolean masks."""

    train: Array
    validation: Array
    test: Array

    @classmethod
    def of(cls, data: Any) -> Self:
        """From an object with `train_mask`, `val_mask` and `test_mask`."""
        names = ("train_mask", "val_mask", "test_mask")
        if any(getattr(data, name, None) is None for name in names):
            raise InputError(f"the data needs {', '.join(names)}; or use Graph.draw_split")
        return cls(*(node_set(getattr(data, name), name, data.x.shape[0]) for name in names))


@dataclass(frozen=True, eq=False)
class Graph:
    """Make one with `build` or `of`. Edges count in both directions; label -1 is unknown."""

    features: Any
    edges: Array
    labels: Array

    @classmethod
    def build(cls, features: Any, edges: Any, labels: Any, *, normalise: bool = True) -> Self:
        """Features are dense or sparse. `normalise` scales each row to an absolute sum of 1."""
        check_node_order(features=features, labels=labels)
        if isinstance(features, torch.Tensor) and features.layout != torch.strided:
            entries = features.detach().cpu().to_sparse_coo().coalesce()
            content = (entries.values().float().numpy(), tuple(entries.indices().numpy()))
            features = sparse.coo_array(content, shape=tuple(entries.shape))
        if not sparse.issparse(features):
            features = finite_array("features", features, 2)
        matrix: Any = sparse.csr_array(features, dtype=np.float32, copy=True)
        if not finite_array("features", matrix.data).any():
            raise InputError("the features are empty or all zero")
        if normalise:
            sums = abs(matrix).sum(axis=1)
            matrix = sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ matrix
        nodes = matrix.shape[0]
        classes = indices(labels, "labels", nodes, start=-1)
        if len(classes) != nodes or len(np.unique(classes[classes >= 0])) < 2:
            raise InputError(f"give a label for each of the {nodes} nodes, of two or more classes")
        return cls(matrix.tocsr(), edge_list(edges, nodes), classes)

    @classmethod
    def of(cls, data: Any, *, normalise: bool = True) -> Self:
        """From an object with `x`, `edge_index` and `y`, such as PyTorch Geometric's Data."""
        if any(getattr(data, name, None) is None for name in ("x", "edge_index", "y")):
            raise InputError("the data needs x, edge_index and y")
        return cls.build(data.x, data.edge_index, data.y, normalise=normalise)

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def fingerprint(self) -> str:
        x = self.features
        return digest(x.shape, x.data, x.indices, x.indptr, self.edges, self.labels)

    @cached_property
    def adjacency(self) -> Any:
        """Symmetrically normalised, with self-loops."""
        nodes = len(self.labels)
        links = sparse.csr_array((np.ones(self.edges.shape[1]), tuple(self.edges)), (nodes, nodes))
        links = (links + links.T + sparse.eye_array(nodes)).sign()
        scale = sparse.diags_array(links.sum(axis=1) ** -0.5)
        return (scale @ links @ scale).tocsr().astype(np.float32)

    def draw_split(self, *, per_class: int = 20, validation: int = 500, seed: int = 0) -> Split:
        """Validation takes at most half of the labelled nodes left, and the rest are the test."""
        check_whole(per_class=per_class, validation=validation)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(self.labels >= 0))
        members = [order[self.labels[order] == c] for c in np.unique(self.labels[order])]
        if (fewest := min(map(len, members))) <= per_class:
            raise InputError(f"each class needs over {per_class} labelled nodes; one has {fewest}")
        train = np.concatenate([nodes[:per_class] for nodes in members])
        rest = order[~np.isin(order, train)]
        cut = min(validation, len(rest) // 2)
        return Split(np.sort(train), np.sort(rest[:cut]), np.sort(rest[cut:]))
