"""Results as pandas data frames."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from .renderers.spreadsheet import COLUMNS, flat_records
from .storage import read_results, samples_of


def load_results(folder: str | PathLike[str]) -> Any:
    """Return a frame with a line per claim, cell and metric. Provenance is in `attrs["run"]`."""
    results = read_results(Path(folder))
    frame = pd.DataFrame(_storable(flat_records(results)), columns=COLUMNS)
    frame.attrs["run"] = results.run
    return frame


def load_samples(folder: str | PathLike[str]) -> Any:
    """Return a frame with a line per claim, cell and item: `values.*` and `text.*` columns."""
    rows = read_results(Path(folder)).rows
    return pd.json_normalize(_storable([sample for row in rows for sample in samples_of(row)]))


def _storable(records: list[dict[str, Any]]) -> Any:
    """pandas cannot hold a lone surrogate."""
    return json.loads(json.dumps(records, ensure_ascii=False).encode(errors="replace"))
