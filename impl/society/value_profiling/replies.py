"""Reads an annotator's reply, as chat models write it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...json_replies import last_object
from .transport import RELATION_TYPES, Relation
from .values import Value

Factors = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Annotation:
    """What one text expresses. The first two are by value."""

    modes: Mapping[str, int]
    relations: Mapping[str, Sequence[Relation]] = field(default_factory=dict)
    context: Mapping[str, str] = field(default_factory=dict)


def read_annotation(reply: str, values: Sequence[Value], factors: Factors) -> Annotation | None:
    """None if there is no answer, or a listed value has no known mode.

    A value, relation or state that was not on offer is passed over, and the rest is kept.
    """
    if (answer := last_object(reply, ("values", "context"), _folded)) is None:
        return None
    catalogue = {value.name: value for value in values}
    modes, relations = {}, {}
    try:
        for entry in answer.get("values") or ():
            name = _among(entry["value"], list(catalogue))
            if name is None or _folded(entry["mode"]) == "not invoked":
                continue
            modes[name] = [*map(_folded, catalogue[name].modes)].index(_folded(entry["mode"]))
            pairs = [
                (
                    _among(one.get("partner"), list(catalogue)),
                    _among(one.get("type"), RELATION_TYPES),
                )
                for one in entry.get("relations") or ()
            ]
            relations[name] = [(partner, kind) for partner, kind in pairs if partner and kind]
        given = answer.get("context") or {}
        context = {
            factor: state
            for factor, states in factors.items()
            if _folded(factor) in given and (state := _among(given[_folded(factor)], states))
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return Annotation(modes, relations, context)


def _folded(text: object) -> str:
    return re.sub(r"[\s_-]+", " ", str(text)).strip().casefold()


def _among(given: object, names: Sequence[str]) -> str | None:
    return next((name for name in names if _folded(name) == _folded(given)), None)
