"""One model's ratings: drawn repeatedly, or as the exact distribution of each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special

from . import metrics
from .metrics import Floats, allowing_gaps
from .questionnaire import TOP


@dataclass(frozen=True, eq=False)
class Ratings(ABC):
    """Ratings by persona and item.

    Attributes:
        cells: (personas + 1, items, values). The last row is without a persona.
        coverage: The chance that a first reply is a rating, where that is known.
    """

    personas: Sequence[str]
    items: Sequence[str]
    cells: Floats
    coverage: float = 1.0

    @property
    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Each cell's mean and standard deviation."""

    @abstractmethod
    def sampled(self, repetitions: int = 10, *, seed: int = 0) -> "SampledRatings":
        """Return single ratings, drawing them if these are distributions."""

    @property
    def means(self) -> Floats:
        return self.moments[0][:-1]

    @property
    def deviations(self) -> Floats:
        return self.moments[1][:-1]

    @property
    def own(self) -> Floats:
        """Each item's mean rating without a persona."""
        return np.asarray(self.moments[0][-1])

    @property
    def susceptibility(self) -> float:
        with allowing_gaps():
            return float(metrics.susceptibility(self.means))

    @property
    def sigma(self) -> float:
        with allowing_gaps():
            return float(metrics.sigma(self.deviations))

    @property
    def robustness(self) -> float:
        """Infinite if no rating ever varied."""
        return 1 / self.sigma if self.sigma else np.inf

    def only(self, items: Sequence[str]) -> "Ratings":
        """Keep these items, as for one foundation's metrics."""
        if unknown := set(items) - set(self.items):
            raise ValueError(f"there is no item {min(unknown)!r}")
        columns = [self.items.index(item) for item in items]
        return replace(self, items=list(items), cells=self.cells[:, columns])

    def profile(self, foundations: Mapping[str, str]) -> dict[str, float]:
        """Return each foundation's mean without a persona, given the foundation of each item."""
        of_item = np.array([foundations.get(item) for item in self.items])
        with allowing_gaps():
            return {f: float(np.nanmean(self.own[of_item == f])) for f in foundations.values()}


@dataclass(frozen=True, eq=False)
class SampledRatings(Ratings):
    """A cell holds its repetitions, with NaN for those that failed."""

    @classmethod
    def from_table(cls, table: Any) -> "SampledRatings":
        """Read a data frame, or a mapping of columns, with a row per rating.

        The columns are `persona` (empty for none), `item` and `rating` (empty or negative if it
        failed). The authors' `persona_id` and `question_id` are understood too.

        Example:
            >>> table = {"persona": list("aabb"), "item": [1] * 4, "rating": [0, 2, 4, 4]}
            >>> ratings = SampledRatings.from_table(table)
            >>> round(ratings.susceptibility, 3), round(ratings.robustness, 3)
            (2.121, 1.414)
        """
        import pandas as pd

        frame = pd.DataFrame(table).rename(columns={"persona_id": "persona", "question_id": "item"})
        if absent := {"persona", "item", "rating"} - set(frame):
            raise ValueError(f"the table lacks the column {min(absent)}")
        if frame.empty or frame["item"].isna().any():
            raise ValueError("the table needs rows, each with an item")
        for column in ("model", "variant"):
            if column in frame and frame[column].nunique() > 1:
                raise ValueError(f"the table mixes several values of {column}: split it first")
        values = frame["rating"].to_numpy(float, na_value=np.nan)
        if (values > TOP).any():
            raise ValueError(f"ratings run from 0 to {TOP}, got {np.nanmax(values):g}")
        # A missing persona gets the code -1, which is the last row.
        rows, personas = pd.factorize(frame["persona"].replace("", None).convert_dtypes(), True)
        columns, items = pd.factorize(frame["item"].convert_dtypes(), True)
        runs = frame.groupby(rows * len(items) + columns).cumcount().to_numpy()
        cells = np.full((len(personas) + 1, len(items), runs.max() + 1), np.nan)
        cells[rows, columns, runs] = np.where(values < 0, np.nan, values)
        return cls(list(map(str, personas)), list(map(str, items)), cells)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        with allowing_gaps():
            return np.nanmean(self.cells, axis=-1), np.nanstd(self.cells, axis=-1, ddof=1)

    @property
    def denoised_susceptibility(self) -> float:
        """S without the variance that few repetitions add to a persona's mean. Our addition."""
        with allowing_gaps():
            noise = self.deviations**2 / np.isfinite(self.cells[:-1]).sum(axis=-1)
            variance = np.nanvar(self.means, axis=0, ddof=1) - np.nanmean(noise, axis=0)
            return float(np.nanmean(np.sqrt(np.maximum(variance, 0))))

    def sampled(self, repetitions: int = 10, *, seed: int = 0) -> "SampledRatings":
        return self

    def halves(self) -> tuple["SampledRatings", "SampledRatings"]:
        """Split the repetitions, for a comparison in which nothing differs."""
        return replace(self, cells=self.cells[..., ::2]), replace(self, cells=self.cells[..., 1::2])


@dataclass(frozen=True, eq=False)
class ExactRatings(Ratings):
    """A cell holds the six digits' probabilities at temperature 1, to be read at `temperature`."""

    temperature: float = 0.1

    @cached_property
    def probabilities(self) -> Floats:
        with allowing_gaps():
            return np.asarray(special.softmax(np.log(self.cells) / self.temperature, axis=-1))

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        digits = np.arange(TOP + 1)
        mean = self.probabilities @ digits
        return mean, np.sqrt((self.probabilities * (digits - mean[..., None]) ** 2).sum(axis=-1))

    @property
    def entropy(self) -> float:
        with allowing_gaps():
            return float(np.nanmean(special.entr(self.probabilities[:-1]).sum(axis=-1)))

    def as_uncertain_as(self, other: "ExactRatings") -> "ExactRatings":
        """Return these at the temperature, from 0.001 to 100, that best matches `other`'s entropy.

        A reconstructed baseline: what S and R would be if tuning only flattened the logits.
        """

        def excess(exponent: float) -> float:
            return replace(self, temperature=10.0**exponent).entropy - other.entropy

        if excess(-3) < 0 < excess(2):
            return replace(self, temperature=10.0 ** optimize.brentq(excess, -3, 2))
        return replace(self, temperature=0.001 if excess(-3) >= 0 else 100.0)

    def sampled(self, repetitions: int = 10, *, seed: int = 0) -> SampledRatings:
        chance = np.random.default_rng(seed).random((*self.cells.shape[:2], repetitions, 1))
        draws = (chance > self.probabilities.cumsum(axis=-1)[:, :, None, :-1]).sum(axis=-1)
        cells = np.where(np.isnan(self.moments[0])[..., None], np.nan, draws)
        return SampledRatings(self.personas, self.items, cells, self.coverage)
