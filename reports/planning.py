"""Turns collected tests into the list of rows that the run owes, in order and by shard."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TypedDict

import pytest

from .baselines import seconds_by_paper
from .claims import claim_of
from .matching import identity
from .records import Row, Selection, key_of, label_of, paper_of
from .settings import ModelChoice, settings_of
from .sources import PACKAGE, selected_paths, source_name


class Plan(TypedDict):
    """`rows` is by pytest node id, in reading order; each is an error until it is reported."""

    rows: dict[str, Row]
    selection: Selection
    all_shards: list[list[str]]


class Planner:
    """Runs wherever tests are collected: under xdist, that is on the workers alone.

    Attributes:
        problem: Why no claim of this run can start, if so.
    """

    def __init__(self, config: pytest.Config, expect: Callable[[str], None]) -> None:
        self.config, self.expect = config, expect
        self.settings = settings_of(config)
        self.rows: dict[pytest.Item, Row] = {}
        self.problem: str | None = None
        self._all_shards: list[list[str]] = []
        self._skipped: list[str] = []
        # Without a project file, a baseline's parent is the one folder that every run agrees on.
        here, kept = (
            config.invocation_params.dir,
            self.settings.baseline or self.settings.save_baseline,
        )
        near = kept and here.resolve().is_relative_to(kept.resolve().parent)
        self._home = kept.resolve().parent if kept and near else here

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped:
            self._skipped.append(source_name(collector.path, self._home))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        scale = self.settings.scale
        # Not deselected, which would tell the gate that the user left them out.
        items[:] = [i for i in items if not (claim := claim_of(i)) or scale in claim.scales]
        self.rows = {item: _blank_row(item, self._home) for item in items if claim_of(item)}
        labels = Counter(label_of(row) for row in self.rows.values())
        if repeated := [label for label, count in labels.items() if count > 1]:
            self.problem = f"two tests are both the claim {repeated[0]}: give each its own id"
        yield
        claims = [item for item in items if item in self.rows]
        self._all_shards = sorted(list(key_of(self.rows[item])) for item in claims)
        if self.settings.shard:
            mine = self._shard(claims, *self.settings.shard)
            self.config.hook.pytest_deselected(items=[item for item in claims if item not in mine])
            items[:] = [item for item in items if item in mine or item not in self.rows]
        ordered = iter(self._ordered([item for item in items if item in self.rows]))
        items[:] = [next(ordered) if item in self.rows else item for item in items]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        chosen = set(session.items)
        rows = {item.nodeid: row for item, row in self.rows.items() if item in chosen}
        paths, ignored = selected_paths(self.config, self._home)
        selection: Selection = {
            "paths": paths,
            "ignored": ignored,
            "skipped": self._skipped,
            "defined": [identity(row) for row in self.rows.values()],
        }
        self.expect(json.dumps(Plan(rows=rows, selection=selection, all_shards=self._all_shards)))

    def _ordered(self, claims: list[pytest.Item]) -> list[pytest.Item]:
        """One model at a time, so that only one is in memory; on workers, longest paper first."""
        models = {choice.label: index for index, choice in enumerate(self.settings.models)}
        seconds = self._seconds() if self.settings.seat.in_run > 1 else {}
        files = {
            row["source"]: index for index, row in reversed(list(enumerate(self.rows.values())))
        }
        # A suite may have several default models of its own, which take turns within its file.
        turns: dict[str, dict[str, int]] = {source: {} for source in files}
        for row in self.rows.values():
            if row["model"]:
                turns[row["source"]].setdefault(row["model"], len(turns[row["source"]]))

        def order(item: pytest.Item) -> tuple[float, ...]:
            row = self.rows[item]
            return (
                models.get(row["model"] or "", 0),
                -seconds.get(paper_of(row), 0),
                files[row["source"]],
                turns[row["source"]].get(row["model"] or "", 0),
            )

        ordered, workers = sorted(claims, key=order), self.settings.seat.in_run
        if workers > 1 and len(ordered) >= 2 * workers:
            # xdist first deals each worker two in a row.
            pairs = zip(ordered[:workers], ordered[workers : 2 * workers], strict=True)
            ordered[: 2 * workers] = [item for pair in pairs for item in pair]
        return ordered

    def _seconds(self) -> dict[str, float]:
        """Timings that every worker is sure to read alike, since their orders must agree."""
        seconds = seconds_by_paper(PACKAGE / "suites" / "baseline")
        seat = self.settings.seat
        if self.settings.baseline and seat.on_host == seat.in_run:
            seconds |= seconds_by_paper(self.settings.baseline)
        return seconds

    def _shard(self, claims: list[pytest.Item], index: int, count: int) -> set[pytest.Item]:
        """Deal out whole papers, whose claims share work; or cells, if papers are too few."""
        papers = {paper_of(self.rows[item]) for item in claims}
        part_of = paper_of if len(papers) >= count else label_of
        seconds = seconds_by_paper(PACKAGE / "suites" / "baseline")
        parts = {part_of(self.rows[item]) for item in claims}
        loads, owners = [0.0] * count, {}
        for part in sorted(parts, key=lambda part: (-seconds.get(part, 0), part)):
            owners[part] = loads.index(min(loads))
            loads[owners[part]] += max(seconds.get(part, 0), 1)
        return {item for item in claims if owners[part_of(self.rows[item])] == index - 1}


def _blank_row(item: pytest.Item, here: Path) -> Row:
    claim = claim_of(item)
    assert claim is not None
    callspec = getattr(item, "callspec", None)
    cell, values = (callspec.id, callspec.params.values()) if callspec else ("", [])
    model = next((value.label for value in values if isinstance(value, ModelChoice)), None)
    variant = f"-{cell}-".replace(f"-{model}-", "-", 1)[1:-1] if model else cell
    source = source_name(item.path, here)
    return {
        "id": claim.id,
        "cell": cell,
        "kind": claim.kind,
        "basis": claim.basis,
        "verdict": "error",
        "reason": "it never reported: the run was stopped, or its worker was lost",
        "control": None,
        "seconds": 0.0,
        "metrics": [],
        "version": claim.version,
        "model": model,
        "variant": variant,
        "area": Path(source).parent.name,
        "source": source,
        "data": {},
        "models": {},
        "statement": _first_paragraph(getattr(item, "function", None)),
        "reported": claim.reported,
        "title": _first_paragraph(getattr(item, "module", None)),
        "setting": {},
        "plots": [],
    }


def _first_paragraph(documented: object) -> str:
    text = inspect.cleandoc(documented.__doc__ or "") if documented else ""
    return " ".join(text.partition("\n\n")[0].split())
