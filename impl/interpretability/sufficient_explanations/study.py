"""Compares explanations and accuracy with the baselines, on a labelled table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ...checks import Floats
from ...errors import InputError, UndecidableError
from ...models.artefacts import artefact
from ...models.cache import Cache
from ...progress import track
from .baselines import deletion, milp_deletion, sensitivity_order
from .classifier import InteractionNAM
from .explanations import Minima, Question, sparse_explanation, strong_explanation

Arm = Literal["interactions", "plain", "dense"]
Columns = dict[str, dict[str, float | None]]
_DENSE_UNITS = 64


@dataclass(frozen=True, eq=False)
class Study:
    """Each half of the table is predicted by models fitted to the other half.

    Attributes:
        half: 0 or 1 for each row. Explanations are of the first rows of half 0.
    """

    model: InteractionNAM
    ids: Sequence[str]
    rows: Floats
    labels: NDArray[Any]
    half: NDArray[Any]
    cache: Cache

    def __post_init__(self) -> None:
        if len({len(self.ids), len(self.rows), len(self.labels), len(self.half)}) > 1:
            raise InputError("give an id, a label and a half for each row")
        if (classes := len(set(self.labels))) > 2:
            raise InputError(f"the label column must have two values, and it has {classes}")
        if any(len(set(self.labels[self.half == half])) < 2 for half in (0, 1)):
            raise UndecidableError("each half of the table needs rows of both classes")

    def with_additive_labels(self, rng: np.random.Generator) -> "Study":
        """The same rows, labelled by a random linear rule."""
        spread = self.rows.std(axis=0)
        scores = self.rows / np.where(spread > 0, spread, 1) @ rng.normal(size=len(spread))
        return replace(self, labels=scores > np.median(scores))

    def fitted(self, arm: Arm = "interactions", held_out: int = 0) -> InteractionNAM:
        model, features = clone(self.model), self.rows.shape[1]
        if arm == "plain":
            model.set_params(max_order=1, terms=None, hidden=self._matching_layers(held_out))
        elif arm == "dense":
            model.set_params(terms=[list(range(features))], hidden=(_DENSE_UNITS,))
        rows, labels = self.rows[self.half != held_out], self.labels[self.half != held_out]
        inputs = (model.get_params(), rows, labels)
        arrays = artefact(self.cache, lambda: model.fit(rows, labels).arrays(), *inputs)
        return InteractionNAM.from_arrays(arrays)

    def correct(self, arm: Arm) -> dict[str, bool]:
        right = np.zeros(len(self.ids), dtype=bool)
        for half in (0, 1):
            held = self.half == half
            right[held] = self.fitted(arm, half).predict(self.rows[held]) == self.labels[held]
        return dict(zip(self.ids, right.tolist(), strict=True))

    def sizes(self, count: int, epsilon: float) -> Columns:
        """How many features each method keeps."""

        def measure(question: Question) -> Sequence[float]:
            suffices = Minima(question).suffices
            return (
                len(sparse_explanation(question).features),
                len(strong_explanation(question).features),
                len(deletion(suffices, sensitivity_order(question))),
                len(deletion(suffices, range(len(question.x)))),
            )

        return self._each(("sparse", "strong", "sensitivity", "index"), measure, count, epsilon)

    def timings(self, count: int, epsilon: float, cap: float) -> Columns:
        """CPU seconds for each row, from nothing. Deletion is stopped after `cap` of them."""

        def measure(question: Question) -> Sequence[float]:
            ours, _ = _timed(partial(sparse_explanation, question))
            theirs, kept = _timed(partial(milp_deletion, question, cap))
            return ours, theirs, kept is None

        return self._each(("sparse", "milp", "stopped"), measure, count, epsilon, cap)

    def _each(
        self,
        names: Sequence[str],
        measure: Callable[[Question], Sequence[float]],
        count: int,
        epsilon: float,
        *settings: object,
    ) -> Columns:
        model, chosen = self.fitted(), np.flatnonzero(self.half == 0)[:count].tolist()
        bounds = (self.rows.min(axis=0), self.rows.max(axis=0))

        def attempt(row: int) -> Sequence[float]:
            try:
                return measure(model.question(self.rows[row], epsilon, bounds=bounds))
            except UndecidableError:
                return [np.nan] * len(names)

        def build() -> dict[str, Floats]:
            return {"table": np.array([attempt(row) for row in track(chosen, "explaining")], float)}

        inputs = (names, model.arrays(), self.rows[chosen], bounds, epsilon, settings)
        table = artefact(self.cache, build, *inputs)["table"]
        return {
            name: {
                self.ids[row]: None if np.isnan(value) else float(value)
                for row, value in zip(chosen, column, strict=True)
            }
            for name, column in zip(names, table.T, strict=True)
        }

    def _matching_layers(self, held_out: int) -> tuple[int, ...]:
        """The narrowest layers that give a plain model at least as many weights."""
        terms = self.fitted("interactions", held_out).network_.terms
        weights = sum(t.output.size + sum(w.size + b.size for w, b in t.layers) for t in terms)
        depth, units = len(self.model.hidden), 1
        while self.rows.shape[1] * units * (3 + (depth - 1) * (units + 1)) < weights:
            units += 1
        return (units,) * depth


def _timed(work: Callable[[], object]) -> tuple[float, object]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result
