"""Gradient descent on a grid of parameters, with its stability and generalisation gap.

The update rules and the rates are the paper's. The constants in `bounds` are reconstructed.

>>> from paperclaims.impl.learning.rounded_descent import Descent, Loss, stability
>>> loss = Loss(value=lambda w, z: -(w * z).sum(axis=1), grad=lambda w, z: -z)
>>> data, neighbour = [[1], [1], [0], [0], [0]], [[1], [1], [1], [0], [0]]
>>> for method in ("gd", "sgd"):
...     descent = Descent(steps=20, lr=1, grid=1, method=method)
...     print(method, round(stability(loss, data, neighbour, descent).loss_difference, 6))
gd 20.0
sgd 4.0
"""

from .bounds import distance_bound, gap_bound, stability_bound
from .descent import Descent, descend
from .enumeration import Law, exact_law
from .losses import LOGISTIC, Loss, signed_rows
from .measures import Stability, gap, stability

__all__ = [
    "LOGISTIC",
    "Descent",
    "Law",
    "Loss",
    "Stability",
    "descend",
    "distance_bound",
    "exact_law",
    "gap",
    "gap_bound",
    "signed_rows",
    "stability",
    "stability_bound",
]
