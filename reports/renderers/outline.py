"""The arrangement that the reports share: papers, their claims, and a column per model."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..records import BASES, Basis, Results, Row, paper_of


@dataclass
class Entry:
    """A claim and variant, with its row for each model."""

    rows: list[Row] = field(default_factory=list)

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def name(self) -> str:
        short = self.first["id"].partition(".")[2] or self.first["id"]
        return f"{short} [{self.first['variant']}]" if self.first["variant"] else short

    def across(self, models: list[str]) -> list[Row | None]:
        """Its row under each column. A claim with no model under test stands under the first."""
        by_model = {row["model"] or models[0]: row for row in self.rows}
        return [by_model.get(model) for model in models]


@dataclass
class Paper:
    name: str
    area: str
    title: str
    by_basis: dict[Basis, list[Entry]]

    @property
    def rows(self) -> list[Row]:
        return [
            row for entries in self.by_basis.values() for entry in entries for row in entry.rows
        ]


def columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row["model"] for row in rows if row["model"])) or ["result"]


def outline(results: Results) -> list[Paper]:
    grouped: dict[str, dict[tuple[str, str, Basis, bool], Entry]] = {}
    for row in results.rows:
        entries = grouped.setdefault(paper_of(row), {})
        # A row with no model has a line of its own, or it would hide the first model's.
        line = row["id"], row["variant"], row["basis"], bool(row["model"])
        entries.setdefault(line, Entry()).rows.append(row)
    papers = []
    for name, entries in grouped.items():
        first = next(iter(entries.values())).first
        by_basis = {b: [e for e in entries.values() if e.first["basis"] == b] for b in BASES}
        papers.append(
            Paper(name, first["area"], first["title"], {b: e for b, e in by_basis.items() if e})
        )
    return sorted(papers, key=lambda paper: paper.area)
