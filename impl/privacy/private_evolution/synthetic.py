"""The result of a run, and its file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...errors import InputError
from ...saving import write_whole
from .accounting import Ledger


@dataclass(frozen=True)
class Synthetic:
    """Everything here is covered by the ledger.

    Attributes:
        samples: The last population. GAPE keeps only candidates whose votes clear the noise, so
            there may be fewer than were asked for.
        blind_rounds: Rounds in which the votes could not be told from noise. If there are any,
            use more records, a larger eps, or fewer candidates or rounds.
    """

    samples: list[Any]
    ledger: Ledger
    blind_rounds: int

    def save(self, path: str | Path) -> None:
        """Write a JSON file. Arrays become lists."""
        write_whole(path, json.dumps(asdict(self), default=_plain).encode())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            saved = json.loads(Path(path).read_bytes())
            return cls(list(saved["samples"]), Ledger(**saved["ledger"]), saved["blind_rounds"])
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} was not written by Synthetic.save") from None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"only text, numbers and arrays can be saved, not {type(value).__name__}")
