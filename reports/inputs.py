"""What a claim's fixtures tell the plugin about the data and models that they supply."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from .records import Basis


@dataclass(frozen=True)
class DataInput:
    """Returned by the `claim_input()` method of a fixture's value.

    Attributes:
        digest: Of the whole dataset, so that the gate can tell other data from a regression.
        groups: The cluster of each item that shares one.
        text_of: An item's fields as text, or None for an id from elsewhere.
    """

    name: str
    digest: str
    basis: Basis
    sensitive: bool
    groups: Mapping[str, str]
    text_of: Callable[[str], dict[str, str] | None]


@dataclass
class Inputs:
    """The datasets and models among a test's fixtures."""

    data: list[DataInput] = field(default_factory=list)
    models: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def among(cls, fixtures: Mapping[str, Any]) -> "Inputs":
        inputs = cls()
        for name, value in fixtures.items():
            if hasattr(type(value), "claim_input"):
                inputs.data.append(value.claim_input())
            named = (
                {f"{name}.{k}": v for k, v in value.items()}
                if name == "models" and isinstance(value, dict)
                else {name: value}
            )
            inputs.models |= {role: model for role, model in named.items() if _is_model(model)}
        return inputs

    @property
    def groups(self) -> dict[str, str]:
        return {item: group for data in self.data for item, group in data.groups.items()}

    @property
    def basis(self) -> Basis:
        """The weakest basis among the datasets."""
        weakest_first: tuple[Basis, ...] = ("stand_in", "reanalysis")
        return next((b for b in weakest_first if any(d.basis == b for d in self.data)), "real")

    def texts(self, items: Iterable[str]) -> dict[str, dict[str, str]]:
        return {item: text for item in items for d in self.data if (text := d.text_of(item))}

    def describe_models(
        self, counted: WeakKeyDictionary[Any, Counter[str]]
    ) -> dict[str, dict[str, Any]]:
        """Each model's provenance, with its usage since it was last `counted`."""
        described = {}
        for role, model in self.models.items():
            usage = model.usage - counted.get(model, Counter())
            counted[model] = Counter(model.usage)
            described[role] = model.describe() | {
                "notes": sorted(model.notes),
                "usage": dict(usage),
            }
        return described


def _is_model(value: object) -> bool:
    return hasattr(type(value), "describe") and isinstance(getattr(value, "usage", None), Counter)
