"""A sum of small ReLU networks, and the boxes that it is examined on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from ...checks import Floats, as_floats
from ...errors import InputError


def _floats(name: str, values: Any) -> Floats:
    """The proofs' margin is finer than float32. A tensor is copied, since training may go on."""
    array = as_floats(name, values)
    return array.copy() if hasattr(values, "detach") else array


@dataclass(frozen=True, eq=False)
class Term:
    """A ReLU network on a few columns.

    Attributes:
        layers: The hidden layers, as (weights of shape inputs x units, biases).
        output: A weight for each unit of the last hidden layer.
    """

    features: tuple[int, ...]
    layers: Sequence[tuple[Floats, Floats]]
    output: Floats

    def __post_init__(self) -> None:
        layers = [(_floats("weights", w), _floats("biases", b)) for w, b in self.layers]
        object.__setattr__(self, "layers", layers)
        object.__setattr__(self, "output", _floats("output", self.output))
        width = len(self.features)
        if not width or len(set(self.features)) < width or min(self.features) < 0:
            raise InputError(f"a term needs distinct column numbers, not {self.features}")
        for weights, biases in self.layers:
            if biases.ndim != 1 or weights.shape != (width, len(biases)):
                raise InputError(f"a layer on {width} inputs has weights of shape {weights.shape}")
            width = len(biases)
        if not self.layers or self.output.shape != (width,):
            raise InputError("a term needs a hidden layer, and an output weight for each unit")
        parts = [self.output, *(part for layer in self.layers for part in layer)]
        if not all(np.isfinite(part).all() for part in parts):
            raise InputError("a term's weights must be finite")

    def __call__(self, rows: Floats) -> Floats:
        state = rows[..., list(self.features)]
        for weights, biases in self.layers:
            state = np.maximum(state @ weights + biases, 0)
        return state @ self.output


@dataclass(frozen=True, eq=False)
class AdditiveNetwork:
    """`bias` plus its terms. The sign of that score is the decision."""

    bias: float
    terms: Sequence[Term]

    def __call__(self, rows: Floats) -> Floats:
        return sum((term(rows) for term in self.terms), np.full(rows.shape[:-1], float(self.bias)))

    def negated(self) -> "AdditiveNetwork":
        return AdditiveNetwork(-self.bias, [replace(t, output=-t.output) for t in self.terms])

    def components(self) -> dict[tuple[int, ...], list[Term]]:
        """The groups of features that terms link, directly or not, each with its terms."""
        linked = DisjointSet(feature for term in self.terms for feature in term.features)
        for term in self.terms:
            for feature in term.features[1:]:
                linked.merge(term.features[0], feature)
        found: dict[tuple[int, ...], list[Term]] = {}
        for term in self.terms:
            found.setdefault(tuple(sorted(linked.subset(term.features[0]))), []).append(term)
        return found

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Named arrays, as safetensors stores them."""
        named = {
            "bias": np.array([self.bias]),
            "depths": np.array([len(t.layers) for t in self.terms]),
        }
        for i, term in enumerate(self.terms):
            named |= {f"{i}.features": np.array(term.features), f"{i}.output": term.output}
            for j, (weights, biases) in enumerate(term.layers):
                named |= {f"{i}.{j}.weights": weights, f"{i}.{j}.biases": biases}
        return {name: np.ascontiguousarray(array) for name, array in named.items()}

    @classmethod
    def from_arrays(cls, named: Mapping[str, NDArray[Any]]) -> "AdditiveNetwork":
        terms = [
            Term(
                tuple(named[f"{i}.features"].tolist()),
                [(named[f"{i}.{j}.weights"], named[f"{i}.{j}.biases"]) for j in range(depth)],
                named[f"{i}.output"],
            )
            for i, depth in enumerate(named["depths"])
        ]
        return cls(float(named["bias"][0]), terms)


@dataclass(frozen=True, eq=False)
class Box:
    """Where each feature may be: anywhere between its ends or, if `binary`, at one of the two."""

    low: Floats
    high: Floats
    binary: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", _floats("low", self.low))
        object.__setattr__(self, "high", _floats("high", self.high))
        if self.low.ndim != 1 or self.low.shape != self.high.shape:
            raise InputError("a box needs one low and one high end for each feature")
        if not (np.isfinite(self.high - self.low).all() and (self.low <= self.high).all()):
            raise InputError("a box's ends must be finite, with the low one first")

    def fixing(self, features: Iterable[int], x: Floats) -> "Box":
        fixed = np.zeros(len(x), dtype=bool)
        fixed[list(features)] = True
        return Box(np.where(fixed, x, self.low), np.where(fixed, x, self.high), self.binary)
