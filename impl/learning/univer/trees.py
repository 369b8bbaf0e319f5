"""Draft trees. Each verifier is lossless only on trees drafted by its own rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...checks import check_whole
from ...errors import InputError
from .laws import Chance, Law, Laws, Tokens, draw, laws_after, without

METHODS = ("univer", "greedy", "rrsw")
MOST_NODES, MOST_DEPTH = 1024, 64
Shape = Sequence["Shape"]
"""A node is the list of its children: `[[[]], []]` has two, and the first has one of its own."""


@dataclass(frozen=True)
class DraftTree:
    """Guesses at what follows `prefix`. A node is named by its path from the root, `()`.

    Attributes:
        children: For each node that has any, their tokens in order. Parents come first.
        drafts: The draft's law at each of those nodes.
    """

    prefix: Tokens
    method: str
    children: dict[Tokens, Tokens] = field(default_factory=dict)
    drafts: dict[Tokens, Law] = field(default_factory=dict)

    @property
    def paths(self) -> list[Tokens]:
        return [(), *((*path, t) for path, tokens in self.children.items() for t in tokens)]


def balanced(width: int, depth: int) -> Shape:
    """Every node has `width` children, down to `depth`. Width 1 is a chain."""
    check_whole(width=width)
    check_whole(0, depth=depth)
    shape: Shape = ()
    for _ in range(depth):
        shape = (shape,) * width
    return shape


def check_plan(shape: Shape, method: str) -> None:
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    waiting, count = [(shape, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if not isinstance(node, list | tuple):
            raise InputError(f"a shape is nested lists, as balanced(2, 3) gives; found {node!r}")
        count += len(node)
        if count > MOST_NODES or depth > MOST_DEPTH:
            raise InputError(f"a shape has at most {MOST_NODES} nodes and {MOST_DEPTH} levels")
        waiting += [(child, depth + 1) for child in node]


def pruned(shape: Shape, depth: int) -> Shape:
    return [pruned(child, depth - 1) for child in shape] if depth else []


def draft_tree(
    draft: Laws, prefix: Sequence[int], shape: Shape, rng: Chance, method: str = "univer"
) -> DraftTree:
    """Draft a tree with one call of `draft` a level."""
    tree = DraftTree(tuple(prefix), method)
    grow(draft, [(tree, rng)], shape)
    return tree


def grow(draft: Laws, seedlings: Sequence[tuple[DraftTree, Chance]], shape: Shape) -> None:
    """Fill several empty trees in step, so that they share the draft's passes."""
    for tree, _ in seedlings:
        check_plan(shape, tree.method)
    level: list[tuple[DraftTree, Chance, Tokens, Shape]]
    level = [(tree, rng, (), shape) for tree, rng in seedlings if shape]
    while level:
        laws = laws_after(draft, [tree.prefix + path for tree, _, path, _ in level])
        parents, level = level, []
        for (tree, rng, path, below), law in zip(parents, laws, strict=True):
            tokens = _children(law, len(below), rng, tree.method)
            tree.children[path], tree.drafts[path] = tokens, law
            level += [(tree, rng, (*path, t), s) for t, s in zip(tokens, below, strict=False) if s]


def _children(law: Law, wanted: int, rng: Chance, method: str) -> Tokens:
    """RRSw samples them all. The others take the likeliest tokens, and sample only the last."""
    count = min(wanted, int(np.count_nonzero(law)))
    tokens: list[int] = []
    while len(tokens) < count:
        rest = without(law, tokens) if tokens else law
        sampled = method == "rrsw" or len(tokens) == count - 1
        tokens.append(draw(rest, rng) if sampled else int(rest.argmax()))
    return tuple(tokens)
