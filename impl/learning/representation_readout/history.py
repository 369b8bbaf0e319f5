"""The measurements of a training run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays

_KIND = "training history"


@dataclass(frozen=True)
class Checkpoint:
    """Test error is the probe's error (representation) plus `probe_gap` (readout).

    The probe's accuracy and the last three fields are those of the test examples.
    """

    step: int
    classes: int
    train_loss: float
    test_loss: float
    train_accuracy: float
    test_accuracy: float
    probe_accuracy: float
    train_critical_dimension: float
    test_critical_dimension: float
    train_alignment: float
    test_alignment: float
    radius: float
    dimension: float
    centre_correlation: float

    @property
    def probe_gap(self) -> float:
        return self.probe_accuracy - self.test_accuracy

    @property
    def alignment_gap(self) -> float:
        return self.train_alignment - self.test_alignment


_FIELDS = [field.name for field in fields(Checkpoint)]


class History:
    """Checkpoints in the order of their steps."""

    def __init__(self, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self._checkpoints: list[Checkpoint] = []
        for checkpoint in checkpoints:
            self.append(checkpoint)

    def append(self, checkpoint: Checkpoint) -> None:
        if self._checkpoints and checkpoint.step <= self[-1].step:
            raise InputError(f"step {checkpoint.step} cannot follow step {self[-1].step}")
        self._checkpoints.append(checkpoint)

    def __len__(self) -> int:
        return len(self._checkpoints)

    def __iter__(self) -> Iterator[Checkpoint]:
        return iter(self._checkpoints)

    def __getitem__(self, index: int) -> Checkpoint:
        return self._checkpoints[index]

    def curve(self, name: str) -> dict[int, float]:
        """One attribute of the checkpoints, by step."""
        if name not in (known := [*_FIELDS, "probe_gap", "alignment_gap"]):
            raise InputError(f"there is no curve {name!r}; choose from {', '.join(known)}")
        return {checkpoint.step: getattr(checkpoint, name) for checkpoint in self}

    def arrays(self) -> dict[str, NDArray[Any]]:
        """A column for each field, as `pandas.DataFrame` takes them."""
        return {name: np.array(list(self.curve(name).values())) for name in _FIELDS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        rows = zip(*(arrays[name].tolist() for name in _FIELDS), strict=True)
        return cls(Checkpoint(*row) for row in rows)

    def save(self, path: FilePath) -> None:
        save_arrays(path, _KIND, self.arrays(), {})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_arrays(path, _KIND) as (arrays, _):
            return cls.from_arrays(arrays)
