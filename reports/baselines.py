"""Baselines: one file per paper, holding ids and numbers and never text."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from .files import write_files
from .matching import Matching
from .records import (
    DECIDED,
    FORMAT,
    Results,
    ResultsError,
    Row,
    label_of,
    measured_anything,
    paper_of,
)
from .storage import RESULTS, read_document, read_results, reading

_SETTINGS = ("scale", "limit", "seed", "under_test")
_MODEL_FIELDS = ("fingerprint", "backend", "dtype")


def read_baseline(folder: Path) -> Results:
    """Read a saved baseline or an earlier results folder."""
    if not folder.exists():
        raise ResultsError(f"the baseline {folder} does not exist")
    files = _paper_files(folder)
    if folder.name == RESULTS or (not files and (folder / RESULTS).exists()):
        baseline = read_results(folder)
        if not baseline.run["complete"] or baseline.run["shard"]:
            raise ResultsError(f"the baseline {folder} is a shard or a run that did not finish")
    else:
        papers = [_read_paper(file) for file in files]
        if len({json.dumps(paper.run, sort_keys=True) for paper in papers}) > 1:
            raise ResultsError(f"the files of the baseline {folder} come from different settings")
        baseline = Results(papers[0].run if papers else {}, [r for p in papers for r in p.rows])
    if not measured_anything(baseline.rows):
        raise ResultsError(f"the baseline {folder} is empty")
    return baseline


def save_baseline(results: Results, folder: Path) -> list[Row]:
    """Replace the rows that this run covers, and keep the others. Returns the rows dropped.

    Raises:
        ResultsError: If that would lose or mix results. Nothing is written then.
    """
    if not results.run["complete"]:
        raise ResultsError("the run did not finish")
    if failed := [row for row in results.rows if row["verdict"] == "error"]:
        raise ResultsError(f"{label_of(failed[0])} is an error")
    if not measured_anything(results.rows):
        raise ResultsError("nothing was measured")
    settings = {name: results.run[name] for name in _SETTINGS}
    files, kept, dropped = _paper_files(folder), [], []
    for paper in map(_read_paper, files):
        matching = Matching(paper, results)
        for before, after in matching.pairs:
            if before["verdict"] in DECIDED and after["verdict"] == "not_run":
                raise ResultsError(f"{label_of(after)} was decided in it, and has not run now")
        for row in matching.missing:
            if any(
                Path(row["source"]).is_relative_to(p) for p in results.run["selection"]["skipped"]
            ):
                raise ResultsError(f"{label_of(row)} is in it, and its file was skipped now")
        dropped += matching.missing
        if matching.unselected and _differences(paper, results):
            raise ResultsError(
                f"this run covers only part of it, with another {_differences(paper, results)}: "
                "run all of it, or choose another folder"
            )
        kept += matching.unselected
    by_paper: dict[str, list[Row]] = {}
    for row in sorted(
        [*kept, *map(_numbers_only, results.rows)], key=lambda r: (r["id"], r["cell"])
    ):
        by_paper.setdefault(_file_name(row), []).append(row)
    write_files(folder, {name: _paper_text(settings, rows) for name, rows in by_paper.items()})
    for file in files:
        if file.name not in by_paper:
            file.unlink()
    return dropped


def seconds_by_paper(folder: Path) -> dict[str, float]:
    """How long each paper took in a baseline, if there is one."""
    try:
        rows = read_baseline(folder).rows
    except ResultsError:
        return {}
    seconds: dict[str, float] = defaultdict(float)
    for row in rows:
        seconds[paper_of(row)] += row["seconds"]
    return dict(seconds)


def _differences(before: Results, after: Results) -> str:
    names = [name for name in _SETTINGS if before.run[name] != after.run[name]]
    return ", ".join(names).replace("under_test", "model")


def _file_name(row: Row) -> str:
    name = f"{paper_of(row)}.json"
    # That name belongs to a run's own results, which may share the folder.
    return f"paper.{name}" if name == RESULTS else name


def _paper_files(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("*.json")) if file.name != RESULTS]


def _read_paper(file: Path) -> Results:
    with reading(file):
        document = read_document(file)
        return Results({name: document["run"][name] for name in _SETTINGS}, document["claims"])


def _numbers_only(row: Row) -> Row:
    """Drop whatever could quote a prompt, a reply or a path, and items that are never paired."""
    kept = row.copy()
    kept["metrics"] = [metric.copy() for metric in row["metrics"]]
    for metric in kept["metrics"]:
        if not metric["better"]:
            metric.pop("items", None)
            metric.pop("groups", None)
    kept.pop("samples", None)
    kept["reason"] = kept["statement"] = kept["reported"] = kept["title"] = ""
    kept["setting"], kept["plots"] = {}, []
    kept["models"] = {
        role: {field: model.get(field) for field in _MODEL_FIELDS}
        for role, model in row["models"].items()
    }
    return kept


def _paper_text(settings: dict[str, Any], rows: list[Row]) -> str:
    """One claim a line, so that a diff shows which claims moved."""
    head = json.dumps({"format": FORMAT, "run": settings})[:-1]
    claims = ",\n".join(json.dumps(row, separators=(",", ":"), allow_nan=False) for row in rows)
    return f'{head}, "claims": [\n{claims}\n]}}\n'
