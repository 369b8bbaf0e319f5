"""Joins the shards of one run."""

from collections.abc import Sequence
from pathlib import Path

from .provenance import disagreements, inputs_of
from .records import Results, ResultsError, key_of
from .storage import read_results

_MUST_MATCH = {
    "scale": "scale",
    "seed": "seed",
    "limit": "limit",
    "under_test": "models",
    "all_shards": "selection of claims",
    "commit": "commit",
}


def merge(folders: Sequence[Path]) -> Results:
    """Return the whole run.

    Raises:
        ResultsError: If a shard is absent, repeated, unfinished or from another run.
    """
    shards = [read_results(folder) for folder in folders]
    first = shards[0].run
    for folder, shard in zip(folders, shards, strict=True):
        if not shard.run["shard"]:
            raise ResultsError(f"{folder} is not a shard: it was run without --claims-shard")
        if not shard.run["complete"]:
            raise ResultsError(f"the shard {folder} is incomplete: its run did not finish")
        differing = [words for name, words in _MUST_MATCH.items() if shard.run[name] != first[name]]
        if shard.run["shard"][1] != first["shard"][1]:
            differing.append("number of shards")
        if shard.run["versions"]["paperclaims"] != first["versions"]["paperclaims"]:
            differing.append("paperclaims version")
        if differing:
            raise ResultsError(
                f"{folder} does not match {folders[0]} in its {', '.join(differing)}"
            )
    count, indices = first["shard"][1], [shard.run["shard"][0] for shard in shards]
    for index in range(1, count + 1):
        if indices.count(index) != 1:
            state = "given twice" if index in indices else "missing"
            raise ResultsError(f"shard {index}/{count} is {state}")
    order = {tuple(key): place for place, key in enumerate(first["selection"]["defined"])}
    rows = [row for shard in shards for row in shard.rows]
    rows.sort(key=lambda row: order[row["id"], row["model"], row["variant"]])
    if sorted(list(key_of(row)) for row in rows) != first["all_shards"]:
        raise ResultsError("the shards do not add up to the selected claims")
    if problems := disagreements(rows):
        raise ResultsError(problems[0])
    whole = {"shard": None, "all_shards": None, "seconds": sum(s.run["seconds"] for s in shards)}
    return Results(first | inputs_of(rows) | whole, rows)
