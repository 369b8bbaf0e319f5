"""Checks on what callers pass: arrays, lists, or tensors on any device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...checks import finite_array
from ...errors import InputError

Array = NDArray[Any]


def indices(values: Any, name: str, stop: int, *, start: int = 0, dimensions: int = 1) -> Array:
    array = finite_array(name, values)  # It may be empty, as a graph's edges may.
    if array.ndim != dimensions:
        raise InputError(f"{name} must have {dimensions} axes, got shape {array.shape}")
    if ((array % 1 != 0) | (array < start) | (array >= stop)).any():
        raise InputError(f"{name} must be whole numbers from {start} to {stop - 1}")
    return array.astype(np.int64)


def check_node_order(**tables: Any) -> None:
    """Edges name nodes by position, so a reordered data frame would give another graph."""
    for name, table in tables.items():
        if hasattr(table, "iloc") and list(table.index) != list(range(len(table))):
            raise InputError(
                f"row i of {name} must be node i, but its index is not 0, 1, 2, ...: "
                "use sort_index(), or to_numpy() if the edges count rows as they stand"
            )


def node_set(values: Any, name: str, nodes: int) -> Array:
    """Return the nodes that a boolean mask, or a list of node numbers, selects."""
    array = values.cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
    if array.dtype == bool:
        check_node_order(**{name: values})
        if array.shape != (nodes,):
            raise InputError(f"{name} must have one entry for each of the {nodes} nodes")
        array = np.flatnonzero(array)
    chosen = np.unique(indices(array, name, nodes))
    if not 0 < len(chosen) == len(array):
        raise InputError(f"{name} must be a boolean mask or distinct node numbers, and not empty")
    return chosen


def edge_list(edges: Any, nodes: int) -> Array:
    pairs = indices(getattr(edges, "edge_index", edges), "edges", nodes, dimensions=2)
    if len(pairs) != 2:
        raise InputError("edges must have the shape (2, number of edges)")
    return pairs
