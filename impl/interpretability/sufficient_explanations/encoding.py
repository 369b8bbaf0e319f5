"""The reduction behind the hardness result (reconstructed)."""

from collections.abc import Mapping, Sequence

import numpy as np

from .network import AdditiveNetwork, Term


def encode_dnf(conjunctions: Sequence[Mapping[int, bool]]) -> AdditiveNetwork:
    """A network that is positive on just the 0/1 inputs that meet some {variable: value}.

    Examine it on a binary `Box`: between 0 and 1 it does not follow the formula.
    """
    terms = []
    for literals in conjunctions:
        wanted = np.array(list(literals.values()), dtype=float)
        layer = (2 * wanted[:, None] - 1, np.array([1 - wanted.sum()]))
        terms.append(Term(tuple(literals), [layer], np.ones(1)))
    return AdditiveNetwork(-0.5, terms)
