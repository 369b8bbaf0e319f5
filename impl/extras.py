"""Imports by name: dependencies that only some papers need, and a user's own objects."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from .errors import InputError, UnavailableError, first_line


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra supplies it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise UnavailableError(
            f'this needs {error.name}: pip install "paperclaims[{extra}]"'
        ) from None


def imported(spec: str) -> Any:
    """Return the object that a user named as "module:name"."""
    try:
        return resolve_name(spec)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {spec!r}: {first_line(error)}") from None
