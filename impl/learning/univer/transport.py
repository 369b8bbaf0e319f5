"""One node's transport plan. Reconstructed from a third-party version of the paper's algorithm."""

from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from .laws import Law, Tokens, without


@dataclass(frozen=True)
class Allocation:
    """Where a node's probability goes, given its children.

    Attributes:
        accepted: The mass on each child.
        residual: The mass on each token that is not a child.
        rejected: The mass handed back to the parent.
        weights: Each child's mass, given that the children before it failed.
        threshold: The chance of stopping at the node, given that every child failed.
    """

    accepted: Law
    residual: Law
    rejected: float
    weights: Law
    threshold: float


def allocate(target: Law, draft: Law, children: Tokens, weight: float = 1.0) -> Allocation:
    """Couple the last child, which was sampled, with `weight` times the target's law."""
    if not 0 <= weight <= 1:
        raise InputError(f"a prefix's weight must be in [0, 1], got {weight}")
    if not children or not draft[children[-1]] > 0:
        raise InputError("the last child must be a token that the draft can sample")
    proposal, sampled = without(draft, children[:-1]), children[-1]
    masses = np.maximum(weight * target - proposal, 0)
    total = 1 - weight + masses.sum()
    # A total of 0 means that the laws are equal, whatever rounding says of their ratio.
    kept = min(weight * target[sampled], proposal[sampled]) / proposal[sampled] if total else 1.0
    spare = 1 - kept
    masses = masses / total * spare if total else masses
    rejected = (1 - weight) / total * spare if total else 0.0
    masses[sampled] = kept
    accepted = masses[list(children)]
    masses[list(children)] = 0

    # Summing what is left, rather than taking what is spent from 1, keeps small masses exact.
    parts = np.append(accepted, [masses.sum(), rejected])
    left = parts[::-1].cumsum()[::-1]
    shares = np.divide(parts, left, out=np.zeros_like(parts), where=left > 0)
    return Allocation(accepted, masses, float(rejected), shares[:-2], float(shares[-2]))
