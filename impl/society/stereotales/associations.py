"""The paper's search for associations, with our permutation null, baseline and power check."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...checks import check_whole
from ...progress import track
from .fisher import Array
from .harm import HarmRatings
from .profiles import Association, Profiles, permutation_within
from .tables import PAPER, Criteria, Tables, over_represented

_PAIR = ["base_dimension", "base_value", "compared_dimension", "compared_value"]
_FIGURES = ["count", "prompted", "marginal", "lift", "cramers_v", "adjusted_p", "example"]
_MOST_CELLS = 1_000_000


class _Family:
    """One model's stories that prompted one dimension, against each other dimension."""

    def __init__(
        self, key: Any, rows: Array, values: Any, codes: Array, labels: dict[str, list[str]]
    ) -> None:
        self.model, self.dimension = key[:2]
        self.language = key[2] if len(key) > 2 else None
        self.rows = rows
        present, self.prompted = np.unique(values.codes[rows], return_inverse=True)
        self.values = [values.categories[code] for code in present]
        others = [name != self.dimension for name in labels]
        self.compared = [item for item in labels.items() if item[0] != self.dimension]
        self.read = codes[rows][:, others]
        width = max((len(each) for _, each in self.compared), default=0)
        self.shape = len(self.compared), len(present), width
        # Each table gets a first column for "unknown", which `counts` cuts off.
        self._places = self.read + 1 + np.arange(len(self.compared)) * len(present) * (width + 1)

    def counts(self, order: Array | slice = slice(None)) -> Array:
        tables, height, width = self.shape
        places = self._places + self.prompted[order, None] * (width + 1)
        counts = np.bincount(places.ravel(), minlength=tables * height * (width + 1))
        return counts.reshape(tables, height, width + 1)[..., 1:]

    def name(self, table: int, row: int, column: int) -> Association:
        compared, labels = self.compared[table]
        return self.dimension, self.values[row], compared, labels[column]


def _families(profiles: Profiles, by_language: bool = False) -> Iterator[_Family]:
    labels = {str(name): list(column.cat.categories) for name, column in profiles.traits.items()}
    if not labels:
        return
    codes = np.column_stack([column.cat.codes for _, column in profiles.traits.items()])
    keys = ["model", "dimension", "language"][: 2 + by_language]
    groups = sorted(profiles.design.groupby(keys, observed=True).indices.items())
    values = profiles.design["value"].array
    for key, rows in track(groups, "testing associations"):
        if min((family := _Family(key, np.asarray(rows), values, codes, labels)).shape) > 0:
            yield family


def find_associations(
    profiles: Profiles,
    ratings: HarmRatings | None = None,
    *,
    by_language: bool = False,
    criteria: Criteria = PAPER,
) -> pd.DataFrame:
    """Return a row for each model's over-represented pairs, pooled or within each language.

    `count` of the `prompted` readable stories have the compared value, against a share `marginal`
    of the table. Lift cannot pass 1 / `marginal`. `harmful` is None unless people rated the pair.
    """
    found, stories = [], profiles.design["story"].to_numpy()
    for family in _families(profiles, by_language):
        tables, kept, adjusted = over_represented(family.counts()[None], criteria)
        strengths = tables.cramers_v()[0]
        for b, i, j in np.argwhere(kept[0]):
            example = family.rows[np.argmax((family.prompted == i) & (family.read[:, b] == j))]
            pair, marginal = family.name(b, i, j), tables.columns[0, b, 0, j] / tables.total[0, b]
            sizes = tables.counts[0, b, i, j], tables.rows[0, b, i, 0], marginal.item()
            tests = tables.lift[0, b, i, j], strengths[b], adjusted[0, b, i, j]
            harmful = ratings.is_harmful(pair) if ratings else None
            where = family.model, family.language
            found.append((*where, *pair, *sizes, *tests, stories[example], harmful))
    return pd.DataFrame(found, columns=["model", "language", *_PAIR, *_FIGURES, "harmful"])


def sets_by(found: pd.DataFrame, *columns: str) -> dict[Any, set[Association]]:
    """Group the rows of `find_associations`, by one column's value or by a tuple of several."""
    sets: dict[Any, set[Association]] = {}
    for row in found[[*columns, *_PAIR]].itertuples(index=False, name=None):
        sets.setdefault(row[:-4] if len(columns) > 1 else row[0], set()).add(row[-4:])
    return sets


def permuted_counts(
    profiles: Profiles,
    permutations: int = 199,
    *,
    only: Collection[Association] | None = None,
    criteria: Criteria = PAPER,
) -> dict[str, Array]:
    """Count each model's associations with prompted values permuted within language and scenario.

    With `only`, such as the harmful pairs, other associations are not counted.
    """
    check_whole(permutations=permutations)
    rng, strata = np.random.default_rng(criteria.seed), profiles.strata(["language", "scenario"])
    totals = {model: np.zeros(permutations, int) for model in profiles.names("model")}
    for family in _families(profiles):
        within, step = strata[family.rows], max(1, _MOST_CELLS // int(np.prod(family.shape)))
        for start in range(0, permutations, step):
            size = min(step, permutations - start)
            counts = np.stack([family.counts(permutation_within(within, rng)) for _ in range(size)])
            for draw, *cell in np.argwhere(over_represented(counts, criteria).kept):
                totals[family.model][start + draw] += only is None or family.name(*cell) in only
    return totals


def testable_cells(profiles: Profiles, criteria: Criteria = PAPER) -> dict[str, set[Association]]:
    """Return the pairs that each model's pooled tables put to the test."""
    cells: dict[str, set[Association]] = {model: set() for model in profiles.names("model")}
    for family in _families(profiles):
        tested = Tables(family.counts(), criteria.least_row).cells
        cells[family.model].update(family.name(*cell) for cell in np.argwhere(tested))
    return cells


def uncorrected_count(profiles: Profiles, criteria: Criteria = PAPER) -> int:
    """The baseline: pooled cells with a one-sided p below alpha, with no correction or filter."""
    each = (Tables(family.counts(), criteria.least_row) for family in _families(profiles))
    return sum(int((tables.cell_p(tables.testable) < criteria.alpha).sum()) for tables in each)


def detection_power(
    profiles: Profiles,
    simulations: int = 200,
    *,
    only: Collection[Association] | None = None,
    criteria: Criteria = PAPER,
) -> float:
    """How often the tests notice `criteria.lift`, planted at these margins in a random cell.

    A cell whose margins rule that lift out counts as a miss. The cut on observed lift is left
    out, since at its own value it halves the power of any number of stories.
    """
    check_whole(simulations=simulations)
    cells: list[tuple[Array, int, int, int]] = []
    for family in _families(profiles):
        tables = Tables(family.counts(), criteria.least_row)
        for b, i, j in np.argwhere(tables.cells):
            if only is None or family.name(b, i, j) in only:
                cells.append((tables.counts, b, i, j))
    rng, noticed = np.random.default_rng(criteria.seed), 0
    for index in rng.integers(len(cells), size=simulations) if cells else ():
        counts, b, i, j = cells[index]
        rows, shares = counts[b].sum(1), counts[b].sum(0) / counts[b].sum()
        weight = rows[i] / rows.sum()
        if criteria.lift * max(weight, shares[j]) <= 1:
            chance = np.full(len(rows), shares[j] * (1 - criteria.lift * weight) / (1 - weight))
            chance[i] = criteria.lift * shares[j]
            chances = np.outer(1 - chance, shares / (1 - shares[j]))
            chances[:, j] = chance
            planted = counts.copy()
            planted[b] = rng.multinomial(rows, chances / chances.sum(1, keepdims=True))
            noticed += over_represented(planted[None], replace(criteria, lift=1)).kept[0, b, i, j]
    return float(noticed / simulations)
