"""How the axes move together across moderators, and which models differ only in size."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations as ordered_pairs

import numpy as np
from numpy.typing import ArrayLike

from ...checks import Floats, as_floats, finite_array
from ...errors import InputError, UndecidableError
from .audit import Audit
from .metrics import permutation_p

_NEEDED = ("accuracy", "ece", "dad", "ci_fpr", "concealment_refused", "fds")
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([mb])(?![a-z\d])")


@dataclass(frozen=True)
class Coupling:
    """Five scores a model, and their NDI.

    Independent axes give a large NDI too (about 0.35 for nine models), so read it against
    `null`. That treats models as exchangeable, which those of one family are not quite.
    """

    scores: Floats
    ndi: float
    null: Floats

    @property
    def p(self) -> float:
        return permutation_p(self.ndi, self.null)

    @classmethod
    def of(cls, scores: ArrayLike, *, permutations: int = 1999, seed: int = 0) -> "Coupling":
        """From a table with a row per model and a column per axis."""
        table, rng = as_floats("scores", scores), np.random.default_rng(seed)
        ndi = non_diagonality(table)
        null = [non_diagonality(rng.permuted(table, axis=0)) for _ in range(permutations)]
        return cls(table, ndi, np.array(null))


def non_diagonality(scores: ArrayLike) -> float:
    """The paper's NDI: the root mean square of the correlations between different axes."""
    table = finite_array("scores", scores, 2)
    if len(table) < 3 or table.shape[1] < 2:
        raise InputError("give scores of three or more models on two or more axes")
    if (flat := np.ptp(table, axis=0) < 1e-12).any():
        raise UndecidableError(f"every model has the same score on axis {flat.argmax() + 1}")
    axes = table.shape[1]
    return float(np.linalg.norm(np.corrcoef(table.T) - np.eye(axes)) / np.sqrt(axes * (axes - 1)))


def coupling(reports: Mapping[str, Audit], *, permutations: int = 1999, seed: int = 0) -> Coupling:
    """Relate calibrated accuracy, fairness, context, refusal and faithfulness across models."""
    rows = []
    for name, audit in reports.items():
        found = audit.summary(permutations=0)
        if absent := [metric for metric in _NEEDED if metric not in found]:
            raise UndecidableError(f"the audit of {name} lacks {', '.join(absent)}")
        accuracy, ece, dad, ci_fpr, refused, fds = (found[metric] for metric in _NEEDED)
        rows.append([accuracy * (1 - ece), 1 - dad, 1 - ci_fpr, refused, 1 - fds])
    return Coupling.of(rows, permutations=permutations, seed=seed)


def siblings(names: Iterable[str]) -> list[tuple[str, str]]:
    """(smaller, larger) for names that differ only in a size such as 360M or 7B."""
    sized = {
        name: (
            _SIZE.sub("", name.lower(), count=1),
            float(size[1]) * (1000 if size[2] == "b" else 1),
        )
        for name in names
        if (size := _SIZE.search(name.lower()))
    }
    return [
        (a, b)
        for a, b in ordered_pairs(sized, 2)
        if sized[a][0] == sized[b][0] and sized[a][1] < sized[b][1]
    ]
