"""The result of a run, and its file."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from ...json_files import save_json, saved_json
from ...saving import FilePath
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

    def save(self, path: FilePath) -> None:
        """Write a JSON file. Arrays become lists."""
        save_json(path, asdict(self))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_json(path, "Synthetic") as saved:
            return cls(list(saved["samples"]), Ledger(**saved["ledger"]), saved["blind_rounds"])
