"""JSON that a method keeps: in a file for its user, or as an array for `artefact`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, first_line
from .saving import FilePath, write_whole


def save_json(path: FilePath, value: Any, *, indent: int | None = None) -> None:
    """Replace the file in one step. Arrays become lists."""
    write_whole(path, json.dumps(value, default=_plain, indent=indent).encode())


@contextmanager
def saved_json(path: FilePath, kind: str) -> Iterator[Any]:
    """Yield the file's value. Build from it in the block, where a misfit is bad input."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        yield json.loads(content)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a saved {kind}: {first_line(error)}") from None


def packed(value: Any) -> dict[str, NDArray[np.uint8]]:
    """Return a JSON value as named arrays, which `unpacked` reads."""
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}


def unpacked(arrays: Mapping[str, NDArray[Any]]) -> Any:
    return json.loads(arrays["json"].tobytes())


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"only text, numbers and arrays can be saved, not {type(value).__name__}")
