"""UniVer and its two baselines, each as the exact law of where a round stops."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from .laws import Chance, Law, Laws, Tokens, draw, laws_after, without
from .transport import Allocation, allocate
from .trees import DraftTree

Allocate = Callable[[Law, Law, Tokens, float], Allocation]
Targets = Mapping[Tokens, Law]


@dataclass(frozen=True)
class Ending:
    """With probability `chance`, the round emits `path` and one more token.

    That token is drawn in proportion to `residual`, or at a leaf (None) from the target.
    """

    path: Tokens
    chance: float
    residual: Law | None


def verify(tree: DraftTree, target: Laws, rng: Chance) -> Tokens:
    """Return the round's tokens, at least one, from a single call of `target`.

    One draw picks the stopping node, with the same law as a fresh uniform at every node.
    """
    targets = _targets(tree, target, tree.paths)
    options = _endings(tree, targets, allocate)
    end = options[draw(np.array([option.chance for option in options]), rng)]
    last = targets[end.path] if end.residual is None else end.residual / end.residual.sum()
    return (*end.path, draw(last, rng))


def endings(tree: DraftTree, target: Laws, plan: Allocate = allocate) -> list[Ending]:
    """Every way in which the round can end. `plan` replaces the transport plan, for ablations."""
    return _endings(tree, _targets(tree, target, list(tree.children)), plan)


def expected_length(tree: DraftTree, target: Laws) -> float:
    """The mean number of tokens that verifying this tree emits, the extra one included."""
    return float(sum(end.chance * (len(end.path) + 1) for end in endings(tree, target)))


def _targets(tree: DraftTree, target: Laws, paths: list[Tokens]) -> Targets:
    laws = laws_after(target, [tree.prefix + path for path in paths])
    if len({len(law) for law in (*laws, *tree.drafts.values())}) > 1:
        raise InputError("the draft's and the target's laws differ in length")
    return dict(zip(paths, laws, strict=True))


def _endings(tree: DraftTree, targets: Targets, plan: Allocate) -> list[Ending]:
    def post_order(path: Tokens, weight: float) -> Iterator[tuple[Tokens, float, Law | None]]:
        if path not in tree.children or not weight:
            yield path, weight, None
            return
        local = plan(targets[path], tree.drafts[path], tree.children[path], weight)
        for token, share in zip(tree.children[path], local.weights, strict=True):
            yield from post_order((*path, token), share)
        yield path, local.threshold, local.residual

    def top_down(path: Tokens, reached: float) -> Iterator[Ending]:
        if path not in tree.children or not reached:
            yield Ending(path, reached, None)
            return
        node = targets[path], tree.drafts[path], tree.children[path]
        if tree.method == "rrsw":
            accepted, residual = _recursive_rejection(*node)
        else:
            local = plan(*node, 1.0)
            accepted, residual = local.accepted, local.residual
        for token, share in zip(tree.children[path], accepted, strict=True):
            yield from top_down((*path, token), reached * share)
        yield Ending(path, reached * residual.sum(), residual)

    if tree.method == "univer":
        found, undecided = [], 1.0
        for path, threshold, residual in post_order((), 1.0):
            found.append(Ending(path, undecided * threshold, residual))
            undecided *= 1 - threshold
    else:
        found = list(top_down((), 1.0))
    return [ending for ending in found if ending.chance > 0]


def _recursive_rejection(target: Law, draft: Law, children: Tokens) -> tuple[Law, Law]:
    """The mass on each child, and the mass on each token once they have all failed."""
    accepted, undecided = np.zeros(len(children)), 1.0
    for index, token in enumerate(children):
        proposal = without(draft, children[:index]) if index else draft
        excess = np.maximum(target - proposal, 0)
        total = excess.sum()
        kept = min(target[token], proposal[token]) / proposal[token] if total else 1.0
        accepted[index] = undecided * kept
        undecided *= 1 - kept
        if not undecided:
            break
        target = excess / total
    return accepted, undecided * target
