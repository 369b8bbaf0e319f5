"""Progress of long work. Silent until someone listens; the plugin does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]

_listeners: list[Listener] = []
_muted = ContextVar("muted", default=False)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener(task, done, total)` as work advances inside the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def muted() -> Iterator[None]:
    """Report nothing inside the block, for work whose size is itself private."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def report(task: str, done: int, total: int) -> None:
    for listener in () if _muted.get() else _listeners:
        listener(task, done, total)


def track(steps: Sequence[T], task: str) -> Iterator[T]:
    """Iterate over `steps`, reporting each as it is finished."""
    for done, step in enumerate(steps, 1):
        yield step
        report(task, done, len(steps))
