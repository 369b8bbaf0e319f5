"""A piece of work to rate."""

from dataclasses import dataclass

from ...errors import InputError


@dataclass(frozen=True)
class Task:
    """One task of an occupation, team or role. A core task counts twice in its occupation."""

    id: str
    occupation: str
    text: str
    core: bool = False

    def __post_init__(self) -> None:
        for name in ("id", "occupation", "text"):
            if not isinstance(value := getattr(self, name), str) or not value.strip():
                raise InputError(f"task {self.id!r}: its {name} must be text, and not empty")
        if self.core not in (True, False):
            raise InputError(f"task {self.id!r}: core must be True or False")
        object.__setattr__(self, "core", bool(self.core))
