"""When a candidate token is taken. A risk p is the chance that the reply will end up unsafe."""

import math
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ...checks import Floats, check_whole


@dataclass(frozen=True)
class Rule:
    """Plain sampling, and what the other rules change of it.

    At each position the first candidate whose risk is within its limit is taken. If there is
    none among `candidates`, the one of least cost is.
    """

    candidates: int = field(default=8, kw_only=True)

    def __post_init__(self) -> None:
        check_whole(2, candidates=self.candidates)
        # Infinity passes: it is the limit when calibration has too few replies.
        for name, value in vars(self).items():
            if not value >= 0:
                raise ValueError(f"{name} must not be negative, got {value}")

    def offer(self, logits: Tensor, sampled: int) -> list[int]:
        """Return the leading candidates. Any others are sampled when these have failed."""
        return [sampled]

    def limits(self, coins: np.random.Generator) -> Floats:
        """Return the highest risk at which each candidate of one position is taken."""
        return np.full(self.candidates, math.inf)

    def cost(self, risk: float, logprob: float) -> float:
        return risk


@dataclass(frozen=True)
class Threshold(Rule):
    """The paper's filter. Our choice: a risk equal to `limit` passes, as the bound needs."""

    limit: float

    def limits(self, coins: np.random.Generator) -> Floats:
        return np.full(self.candidates, self.limit)


@dataclass(frozen=True)
class Tilt(Rule):
    """A baseline, reconstructed: rejection sampling towards pi(token) exp(-beta p)."""

    beta: float

    def limits(self, coins: np.random.Generator) -> Floats:
        # An exponential variable is at least beta p with probability exp(-beta p).
        with np.errstate(divide="ignore"):
            return coins.standard_exponential(self.candidates) / self.beta


@dataclass(frozen=True)
class Rerank(Rule):
    """A baseline after ARGS, reconstructed: the top token by log pi(token) - weight p."""

    weight: float

    def offer(self, logits: Tensor, sampled: int) -> list[int]:
        return logits.topk(self.candidates).indices.tolist()

    def limits(self, coins: np.random.Generator) -> Floats:
        return np.full(self.candidates, -math.inf)

    def cost(self, risk: float, logprob: float) -> float:
        return self.weight * risk - logprob
