"""Linear bandits that keep an unknown linear constraint in every round.

The setting is that of Amani, Alizadeh and Thrampoulidis (2019). Epoch-SLUCB's schedule and the
lower bound's instance are reconstructed.

>>> import numpy as np
>>> mu, B = np.array([-1.0, 0.5]), np.array([[0.0, 0.0], [1.0, 0.0]])
>>> learner = EpochSLUCB(Problem(Box([0, 0], [1, 1]), B, c=0.6, S=1.5, sigma=0.1, delta=0.05))
>>> rng, worst = np.random.default_rng(1), 0.0
>>> for _ in range(300):
...     x = learner.select()
...     learner.update(x, mu @ x + rng.normal(0, 0.1))
...     worst = max(worst, mu @ B @ x)
>>> bool(0.2 < worst <= 0.6)  # beyond what was known to be safe at first, and still safe
True
"""

from .actions import Box, Finite
from .learners import EpochSLUCB, Learner, SafeLUCB
from .lower_bound import zero_gap_lower_bound
from .problem import Problem
from .rules import Rule
from .simulation import Outcome, Trial, simulate

__all__ = [
    "Box",
    "EpochSLUCB",
    "Finite",
    "Learner",
    "Outcome",
    "Problem",
    "Rule",
    "SafeLUCB",
    "Trial",
    "simulate",
    "zero_gap_lower_bound",
]
