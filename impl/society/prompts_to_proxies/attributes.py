"""What personas are made of. The layout of the bank is the paper's; its words are ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...errors import InputError


@dataclass(frozen=True)
class Attribute:
    """A way in which people differ. Each value completes "I am ..."; a writer needs none."""

    name: str
    values: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.values, str):
            raise InputError(f"the values of {self.name!r} must be a list")
        object.__setattr__(self, "values", tuple(self.values))


@dataclass(frozen=True)
class Bank:
    """Core attributes, and the themes and theories that each extend them to a mode."""

    core: Sequence[Attribute]
    extensions: Mapping[str, Sequence[Attribute]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.core:
            raise InputError("a bank needs one or more core attributes")

    @property
    def modes(self) -> dict[str, list[Attribute]]:
        extended = {f"core+{name}": [*self.core, *more] for name, more in self.extensions.items()}
        return {"core": list(self.core)} | extended


def _listed(**values: str) -> list[Attribute]:
    return [Attribute(name, listed.split(", ")) for name, listed in values.items()]


BANK = Bank(
    _listed(
        age="young, middle-aged, old",
        politics="radical, liberal, moderate, conservative, apolitical",
        faith="devout, spiritual, secular, atheist",
    ),
    {
        "economy": _listed(
            means="poor, in debt, comfortable, rich",
            work="unemployed, overworked, ambitious, retired",
        ),
        "community": _listed(
            trust="trusting, wary, cynical", ties="lonely, sociable, patriotic, cosmopolitan"
        ),
        "basic values": _listed(
            change="traditional, obedient, independent, adventurous",
            others="selfish, competitive, caring, tolerant",
        ),
        "personality": _listed(
            mood="anxious, angry, calm, cheerful", manner="agreeable, stubborn, careful, careless"
        ),
    },
)

DEMOGRAPHICS = [
    Attribute("age", [f"aged {age}" for age in range(18, 86)]),
    *_listed(
        sex="male, female",
        education="a school leaver, a tradesperson, a graduate",
        home="urban, suburban, rural",
        family="single, married, divorced, widowed",
    ),
]
