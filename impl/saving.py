"""Files that a method saves for its user: arrays and JSON settings, never a pickle."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .errors import InputError, first_line

FilePath = str | os.PathLike[str]
_KEY = "paperclaims.{}.1"


def write_whole(path: FilePath, content: bytes) -> None:
    """Replace the file in one step, so that a failure leaves the earlier one as it was."""
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as drafts:
            (draft := Path(drafts, target.name)).write_bytes(content)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def save_arrays(path: FilePath, kind: str, arrays: Mapping[str, Any], settings: Any) -> None:
    """Write one safetensors file. `kind` names what it holds, so that no other reader takes it."""
    plain = {name: np.array(value, order="C") for name, value in arrays.items()}
    text = json.dumps(settings, default=lambda value: value.tolist())
    write_whole(path, save(plain, {_KEY.format(kind): text}))


@contextmanager
def saved_arrays(path: FilePath, kind: str) -> Iterator[tuple[dict[str, NDArray[Any]], Any]]:
    """Yield the arrays and settings. Build from them in the block, where a misfit is bad input."""
    key = _KEY.format(kind)
    try:
        with safe_open(path, "numpy") as file:
            if key not in (metadata := file.metadata() or {}):
                raise ValueError("it holds something else")
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        yield arrays, json.loads(metadata[key])
    except InputError:
        raise
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a saved {kind}: {first_line(error)}") from None
