"""Content digests, and the seeds derived from them. Equal across processes and machines."""

import dataclasses
import json
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np
import xxhash


def digest(*parts: object) -> str:
    """Return a 128-bit digest of JSON values, bytes, arrays, slices and dataclasses."""
    return xxhash.xxh3_128_hexdigest(_ENCODER.encode(parts).encode())


def derive_seed(*parts: object) -> int:
    """Return a seed that depends on `parts` alone, never on what ran before."""
    return int(digest(*parts)[:15], 16)


def draw_seeds(prompts: Iterable[Hashable], seed: int, *, sampling: bool) -> list[int]:
    """Return a seed per prompt, which differs for each repeat of it. All 0 without sampling."""
    repeats: Counter[Hashable] = Counter()
    seeds = []
    for prompt in prompts:
        seeds.append(derive_seed(seed, prompt, repeats[prompt]) if sampling else 0)
        repeats[prompt] += 1
    return seeds


def source_digest(paths: Iterable[Path]) -> str:
    """Return a digest of these Python files, and of those under these folders."""
    files = [f for path in paths for f in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return digest([file.read_bytes() for file in files])


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype == object else value.tobytes()
        return [value.dtype.str, value.shape, content]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, slice | range):
        return [value.start, value.stop, value.step]
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return [type(value).__name__, *(getattr(value, field.name) for field in fields)]
    raise TypeError(f"cannot digest a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain, sort_keys=True)
