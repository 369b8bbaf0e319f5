"""A store of results by content. It can only save time: a bad entry is a miss, and a store that
cannot be used is a warning."""

import os
import sqlite3
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from .. import progress
from ..digests import digest

Compute = Callable[[list[int]], Iterable[Sequence[tuple[int, bytes | None]]]]
"""Given the indices to compute, yields (index, value) in batches. None is never stored."""

_KEYS_PER_QUERY = 900
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def default_folder() -> Path:
    chosen = os.environ.get("PAPERCLAIMS_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("paperclaims")


class Cache:
    """Bytes by key, shared between processes. With no folder it stores nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._warned = False

    @classmethod
    def at(cls, choice: "bool | str | os.PathLike[str] | Cache") -> "Cache":
        """Interpret a `cache=` argument: on, off or a folder."""
        if isinstance(choice, Cache):
            return choice
        if isinstance(choice, bool):
            return cls(default_folder() if choice else None)
        return cls(Path(choice).expanduser().absolute())

    def through(
        self, shelf: str, keys: Sequence[str], compute: Compute, task: str, *, nested: bool = False
    ) -> list[bytes | None]:
        """Return each key's value, computing the absent ones once.

        Each batch is stored as it arrives, so a killed run resumes where it was. `shelf` names
        the file. Pass `nested` if `compute` itself uses the cache.
        """
        first = {key: index for index, key in reversed(list(enumerate(keys)))}
        found: dict[str, bytes | None] = dict(self._read(shelf, list(first)))
        if len(found) < len(first):
            # Another worker may be at the very same job: wait for it and read its results.
            job = digest(shelf, sorted(first))
            with self._lock(job if nested else job[:2]):
                found |= self._read(shelf, [key for key in first if key not in found])
                absent = sorted(index for key, index in first.items() if key not in found)
                for batch in compute(absent) if absent else ():
                    values = {keys[index]: value for index, value in batch}
                    found |= values
                    self._write(shelf, {k: v for k, v in values.items() if v is not None})
                    progress.report(task, len(found), len(first))
        return [found[key] for key in keys]

    def _read(self, shelf: str, keys: list[str]) -> dict[str, bytes]:
        found = {}
        with self._open(shelf) as database:
            for start in range(0, len(keys) if database else 0, _KEYS_PER_QUERY):
                assert database is not None
                part = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(part))})"
                for key, value, check in database.execute(query, part):
                    if isinstance(value, bytes) and check == _checksum(key, value):
                        found[key] = value
        return found

    def _write(self, shelf: str, values: dict[str, bytes]) -> None:
        with self._open(shelf if values else None) as database:
            if database:
                rows = ((key, value, _checksum(key, value)) for key, value in values.items())
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                database.commit()

    @contextmanager
    def _open(self, shelf: str | None) -> Iterator[sqlite3.Connection | None]:
        if self.folder is None or shelf is None:
            yield None
            return
        path = self.folder / "results" / f"{shelf}.sqlite"
        with ExitStack() as stack:
            database = None
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                opened = stack.enter_context(closing(sqlite3.connect(path, timeout=30)))
                # A killed process still rolls back; after a power cut, checksums catch the rest.
                opened.execute("PRAGMA synchronous = OFF")
                opened.execute(
                    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value, sum)"
                )
                database = opened
            except (OSError, sqlite3.Error) as error:
                self._failed(path, error)
            try:
                yield database
            except (sqlite3.Error, OverflowError) as error:
                self._failed(path, error)

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            if self.folder is not None:
                # Without the lock, work is repeated at worst.
                with suppress(OSError, NotImplementedError):
                    stack.enter_context(FileLock(self.folder / "locks" / name))
            yield

    def _failed(self, path: Path, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
            with suppress(OSError):
                path.unlink()
        if not self._warned:
            self._warned = True
            warnings.warn(f"the cache in {self.folder} is unusable ({error})", stacklevel=2)


def _checksum(key: str, value: bytes) -> str:
    hasher = xxhash.xxh3_64(key.encode())
    hasher.update(value)
    return hasher.hexdigest()
