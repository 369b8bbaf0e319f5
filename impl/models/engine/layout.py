"""Arranges token sequences into forward passes of bounded size.

Each token to compute is a *node*. Nodes are numbered in the order in which they run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Job:
    """A sequence to run.

    Attributes:
        tokens: Token ids.
        flags: Per token, a bit for each edit span that covers it. Two sequences share a node
            only if they are edited alike up to it.
        reads: The positions whose results are wanted.
        later_flags: The flags of tokens that are generated after these.
    """

    tokens: NDArray[np.int32]
    flags: NDArray[np.int32]
    reads: Ints
    later_flags: int = 0


@dataclass(frozen=True)
class Block:
    """Consecutive nodes of a tree pass, and the only keys that any of them can see."""

    queries: slice
    keys: Ints
    visible: NDArray[np.bool_]


@dataclass(frozen=True)
class Branches:
    """The attention pattern of a tree pass.

    Keys are indexed as the path inherited from the last pass, followed by this pass's nodes.
    `carried` is the path that the next pass inherits.
    """

    positions: Ints
    blocks: list[Block]
    carried: Ints


@dataclass(frozen=True)
class Pass:
    """One forward call over the nodes from `first` on, shaped (rows, tokens)."""

    first: int
    tokens: NDArray[np.int32]
    flags: NDArray[np.int32]
    branches: Branches | None
    completes: list[int]


class Layout(Protocol):
    read_nodes: list[Ints]

    def __iter__(self) -> Iterator[Pass]: ...


class Tree:
    """Sequences merged into a prefix tree, run in depth-first order.

    In that order, all that a stretch of nodes can see before itself is the path from the root
    to its first node. So one path of keys is all that is kept between passes.
    """

    def __init__(self, jobs: Sequence[Job], budget: int, block: int) -> None:
        self.budget, self.block = budget, block
        labels = [np.stack([job.tokens, job.flags], axis=1).view(np.int64)[:, 0] for job in jobs]
        self.order = sorted(range(len(jobs)), key=lambda index: labels[index].tobytes())
        self.read_nodes = [np.empty(0, np.int64)] * len(jobs)
        path = np.empty(max(map(len, labels)), np.int64)
        new_labels, depths, ends = [], [], []
        previous, count = labels[0][:0], 0
        for index in self.order:
            current = labels[index]
            shared = _common_length(previous, current)
            path[shared : len(current)] = np.arange(count, count + len(current) - shared)
            self.read_nodes[index] = path[jobs[index].reads]
            new_labels.append(current[shared:])
            depths.append(np.arange(shared, len(current)))
            previous, count = current, count + len(current) - shared
            ends.append(count)
        self.nodes = np.concatenate(new_labels).view(np.int32).reshape(-1, 2)
        self.depths = np.concatenate(depths)
        self.ends = np.array(ends)

    def __iter__(self) -> Iterator[Pass]:
        total, done = len(self.depths), 0
        # Equal passes: a small last one would pay for reading every weight again.
        size = -(-total // -(-total // self.budget))
        for first in range(0, total, size):
            stop = min(first + size, total)
            complete = int(np.searchsorted(self.ends, stop, side="right"))
            tokens, flags = self.nodes[first:stop].T[:, None]
            yield Pass(first, tokens, flags, self._branches(first, stop), self.order[done:complete])
            done = complete

    def _branches(self, first: int, stop: int) -> Branches:
        depths = self.depths[first:stop]
        inherited = int(depths[0])
        path, blocks = np.arange(inherited), []
        for start in range(0, len(depths), self.block):
            own = depths[start : start + self.block]
            ancestors = path[: own[0]]
            keys = np.concatenate([ancestors, inherited + start + np.arange(len(own))])
            visible = _visibility(own)
            blocks.append(Block(slice(start, start + len(own)), keys, visible))
            path = keys[visible[-1]]
        following = self.depths[stop] if stop < len(self.depths) else 0
        return Branches(depths, blocks, path[:following])


def _common_length(left: Ints, right: Ints) -> int:
    length = min(len(left), len(right))
    differs = left[:length] != right[:length]
    return int(differs.argmax()) if differs.any() else length


def _visibility(depths: Ints) -> NDArray[np.bool_]:
    """Which keys each node sees: the first node's ancestors, then the nodes themselves.

    A key is an ancestor of a later node unless the walk came back to its depth in between.
    """
    sees_ancestor = np.arange(depths[0]) < np.minimum.accumulate(depths)[:, None]
    order = np.arange(len(depths))
    left_behind = (order[:, None] > order) & (depths[:, None] <= depths)
    sees_own = (order[:, None] >= order) & ~np.logical_or.accumulate(left_behind, axis=0)
    return np.concatenate([sees_ancestor, sees_own], axis=1)


class Rows:
    """One sequence a row, for networks that cannot take a tree.

    Padding is on the right, where a causal network of any kind never sees it.
    """

    def __init__(self, jobs: Sequence[Job], budget: int) -> None:
        self.jobs, self.budget = jobs, budget
        self.read_nodes = [np.empty(0, np.int64)] * len(jobs)
        for first, width, members in self._batches:
            for row, index in enumerate(members):
                self.read_nodes[index] = first + row * width + jobs[index].reads

    @cached_property
    def _batches(self) -> list[tuple[int, int, list[int]]]:
        order = sorted(range(len(self.jobs)), key=lambda index: -len(self.jobs[index].tokens))
        batches, start, first = [], 0, 0
        while start < len(order):
            width = len(self.jobs[order[start]].tokens)
            members = order[start : start + max(1, self.budget // width)]
            batches.append((first, width, members))
            start, first = start + len(members), first + width * len(members)
        return batches

    def __iter__(self) -> Iterator[Pass]:
        for first, width, members in self._batches:
            tokens, flags = np.zeros((2, len(members), width), np.int32)
            for row, index in enumerate(members):
                job = self.jobs[index]
                tokens[row, : len(job.tokens)], flags[row, : len(job.flags)] = job.tokens, job.flags
            yield Pass(first, tokens, flags, None, members)


class Reads:
    """Every wanted position of every job, numbered in job order and found by pass."""

    def __init__(self, layout: Layout) -> None:
        counts = [len(nodes) for nodes in layout.read_nodes]
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        self.owners = np.repeat(np.arange(len(counts)), counts)
        nodes = np.concatenate(layout.read_nodes)
        self._by_node = np.argsort(nodes, kind="stable")
        self._nodes = nodes[self._by_node]

    def of(self, job: int) -> slice:
        return slice(self.starts[job], self.starts[job + 1])

    def within(self, step: Pass) -> tuple[Ints, Ints]:
        """Return the reads that this pass serves, and each one's index among its nodes."""
        low, high = np.searchsorted(self._nodes, [step.first, step.first + step.tokens.size])
        return self._by_node[low:high], self._nodes[low:high] - step.first
