"""Changes to a network that last for one `with` block, whatever happens inside it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def forwards_replaced(replacements: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Give these modules other `forward` methods. Their hooks still run."""
    before = [(vars(module), vars(module).get("forward")) for module in replacements]
    for module, forward in replacements.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for attributes, previous in before:
            if previous is None:
                del attributes["forward"]
            else:
                attributes["forward"] = previous


@contextmanager
def attribute_set(owner: object, name: str, value: object) -> Iterator[None]:
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)
