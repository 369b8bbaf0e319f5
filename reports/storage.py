"""A results folder: `results.json` and, item by item, `samples.jsonl`."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .records import FORMAT, Results, ResultsError, Row, key_of

RESULTS, SAMPLES = "results.json", "samples.jsonl"
_LINE = json.JSONEncoder(allow_nan=False)


def results_files(results: Results) -> dict[str, str]:
    """Return the two files' contents."""
    lines = [_LINE.encode(sample) for row in results.rows for sample in samples_of(row)]
    claims = [
        _without(row, "samples")
        | {"metrics": [_without(m, "items", "groups") for m in row["metrics"]]}
        for row in results.rows
    ]
    # Ties the two files together, in case a run is killed between writing them.
    run = results.run | {"samples_crc": _crc(lines)}
    document = {"format": FORMAT, "run": run, "claims": claims}
    return {
        SAMPLES: "".join(f"{line}\n" for line in lines),
        RESULTS: json.dumps(document, indent=1, allow_nan=False) + "\n",
    }


def samples_of(row: Row) -> list[dict[str, Any]]:
    samples: dict[str, dict[str, Any]] = {}

    def sample(item: str) -> dict[str, Any]:
        if item not in samples:
            samples[item] = {"claim": row["id"], "cell": row["cell"], "item": item, "values": {}}
        return samples[item]

    for metric in row["metrics"]:
        for item, value in metric.get("items", {}).items():
            sample(item)["values"][metric["name"]] = value
        for item, group in metric.get("groups", {}).items():
            sample(item).setdefault("clusters", {})[metric["name"]] = group
    for item, text in row.get("samples", {}).items():
        sample(item)["text"] = text
    return list(samples.values())


def read_results(folder: Path) -> Results:
    """Read a results folder, or the `results.json` in one."""
    folder = folder.parent if folder.name == RESULTS else folder
    with reading(folder / RESULTS):
        document = read_document(folder / RESULTS)
        rows = {key_of(row): row for row in document["claims"]}
        metrics = {(*key, m["name"]): m for key, row in rows.items() for m in row["metrics"]}
    with reading(folder / SAMPLES):
        lines = (folder / SAMPLES).read_text("utf-8-sig").splitlines()
        if _crc(lines) != document["run"]["samples_crc"]:
            raise ResultsError(f"{folder / SAMPLES} is not the one written with {RESULTS}")
        for sample in map(json.loads, lines):
            key, item = (sample["claim"], sample["cell"]), sample["item"]
            for field, stored in (("items", "values"), ("groups", "clusters")):
                for name, value in sample.get(stored, {}).items():
                    metrics[*key, name].setdefault(field, {})[item] = value
            if "text" in sample:
                rows[key].setdefault("samples", {})[item] = sample["text"]
    return Results(document["run"], list(rows.values()))


def read_document(path: Path) -> dict[str, Any]:
    """Read a results or baseline file, and check that this release knows its format."""
    document: dict[str, Any] = json.loads(path.read_bytes())
    if document["format"] != FORMAT:
        raise ResultsError(
            f"{path} has format {document['format']}: upgrade paperclaims to read it"
        )
    for row in document["claims"]:
        if absent := Row.__required_keys__ - row.keys():
            raise KeyError(min(absent))
    return document


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ResultsError:
        raise
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ResultsError(f"{path} is damaged or is not a paperclaims file ({error!r})") from None


def _without(record: Any, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


def _crc(lines: list[str]) -> int:
    return zlib.crc32("\n".join(lines).encode())
