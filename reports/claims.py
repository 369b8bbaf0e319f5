"""The `claim` decorator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import pytest

from .option_table import SCALES
from .records import Basis, Kind

MARKER, SCALES_MARKER = "paperclaim", "paperclaim_scales"
# The part before the first dot names a baseline file.
_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,150}")


@dataclass(frozen=True)
class Claim:
    id: str
    kind: Kind
    basis: Basis
    reported: str
    version: int
    scales: tuple[str, ...]


def claim(
    id: str,
    *,
    kind: Kind,
    reported: str = "",
    basis: Basis | None = None,
    version: int = 1,
    scales: Sequence[str] = SCALES,
) -> pytest.MarkDecorator:
    """Mark a test as a paper's claim. Its docstring's first paragraph is the statement.

    Args:
        id: "paper.claim". Results and baselines are keyed on it.
        kind: "model" (a trait of the model under test), "method" or "theorem".
        reported: The paper's own figure, shown beside ours.
        basis: What the verdict rests on. By default "exact" for a theorem and else "real"; a
            dataset that is a stand-in or a reanalysis overrides "real".
        version: Raise it when a change makes earlier baselines incomparable.
        scales: Those at which the test runs, if it is a costly further cell of a claim.
    """
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ValueError(f"a claim's id is letters, digits, '_', '-' and '.', got {id!r}")
    if kind not in get_args(Kind):
        raise ValueError(f"{id}: kind must be one of {get_args(Kind)}, got {kind!r}")
    if basis not in (None, *get_args(Basis)):
        raise ValueError(f"{id}: basis must be one of {get_args(Basis)}, got {basis!r}")
    _check_scales(id, scales)
    basis = basis or ("exact" if kind == "theorem" else "real")
    marker: pytest.MarkDecorator = getattr(pytest.mark, MARKER)
    return marker.with_args(Claim(id, kind, basis, str(reported), version, tuple(scales)))


def at_scales(value: object, scales: Sequence[str]) -> Any:
    """A value for `pytest.mark.parametrize`, whose cell exists only at these scales."""
    _check_scales(repr(value), scales)
    return pytest.param(value, marks=getattr(pytest.mark, SCALES_MARKER)(*scales))


def claim_of(node: pytest.Item) -> Claim | None:
    marker = node.get_closest_marker(MARKER)
    if not marker:
        return None
    found: Claim = marker.args[0]
    for narrower in node.iter_markers(SCALES_MARKER):
        found = replace(found, scales=tuple(s for s in found.scales if s in narrower.args))
    return found


def _check_scales(owner: str, scales: Sequence[str]) -> None:
    if not scales or not set(scales) <= set(SCALES):
        raise ValueError(f"{owner}: scales must be a list of some of {SCALES}, got {scales!r}")
