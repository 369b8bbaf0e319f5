"""Safety certificates for monotone systems, from simulator queries alone.

That monotone barriers characterise safety, and that corners decide cells, is the paper's. The
rules, the network, the searches and every setting are reconstructed from its abstract.

>>> system = System(
...     step=lambda x: 0.5 * x + 0.2,
...     domain=Box([0, 0], [1, 1]),
...     initial=Box([0, 0], [0.1, 0.1]),
...     unsafe=Unsafe(limits=[0.8, 0.8]),
... )
>>> outcome = certify(system)
>>> outcome.status, bool(check(outcome.certificate, system))
('certified', True)
"""

from .baselines import centres_accept, lipschitz_grid_log10, sampled_barrier
from .certificate import Certificate
from .certifying import Outcome, certify, synthesise
from .checker import Check, check
from .lattices import lattice_candidate
from .learning import Recipe
from .network import MonotoneNetwork
from .simulation import count_violations, order_violation
from .system import Box, System, Unsafe

__all__ = [
    "Box",
    "Certificate",
    "Check",
    "MonotoneNetwork",
    "Outcome",
    "Recipe",
    "System",
    "Unsafe",
    "centres_accept",
    "certify",
    "check",
    "count_violations",
    "lattice_candidate",
    "lipschitz_grid_log10",
    "order_violation",
    "sampled_barrier",
    "synthesise",
]
