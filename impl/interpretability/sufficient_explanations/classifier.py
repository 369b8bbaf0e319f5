"""The scikit-learn estimator."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ...checks import Floats, as_floats, check_not_negative, check_positive, check_whole
from ...errors import InputError
from ...saving import FilePath, save_arrays, saved_arrays
from .explanations import Explanation, Question, sparse_explanation, strong_explanation
from .network import AdditiveNetwork, Box
from .structure import merge_pairs, pair_strengths
from .training import train

Bounds = tuple[ArrayLike, ArrayLike]
_ROWS_FOR_STRUCTURE = 10_000
_MODES = {"sparse": sparse_explanation, "strong": strong_explanation}


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


class InteractionNAM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A two-class neural additive model with interactions, which proves its explanations.

    Args:
        max_order: The most features in a learnt term. 1 gives a plain additive model.
        terms: Your own terms instead, as lists of column numbers or names. They may overlap.
        hidden: The units in each hidden layer of a term. A second layer needs the slower MILP.
        random_state: A seed. None draws a fresh one.
    """

    def __init__(
        self,
        max_order: int = 3,
        *,
        terms: Sequence[Sequence[int | str]] | None = None,
        hidden: Sequence[int] = (16,),
        steps: int = 400,
        learning_rate: float = 0.03,
        weight_decay: float = 1e-3,
        random_state: int | None = 0,
    ) -> None:
        self.max_order = max_order
        self.terms = terms
        self.hidden = hidden
        self.steps = steps
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Standardise, fit a plain model, group the pairs that explain its errors, and refit."""
        self._check_settings()
        # On a copy: a fit that failed would leave the old network under the new column names.
        fitted = vars(clone(self)._fit(X, y))
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in fitted.items() if name.endswith("_")})
        return self

    def _fit(self, X: Any, y: Any) -> Self:
        with _checking():
            X, y = validate_data(self, X, y, dtype=np.float64)
            check_classification_targets(y)
        classes, positive = np.unique(y, return_inverse=True)
        if len(classes) != 2:
            raise InputError(
                f"Only binary classification is supported. Found {len(classes)} class(es)."
            )
        scaler = StandardScaler().fit(X)
        rows, rng = (X - scaler.mean_) / scaler.scale_, np.random.default_rng(self.random_state)
        fitted = partial(
            train,
            rows,
            positive.astype(float),
            hidden=self.hidden,
            steps=self.steps,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            rng=rng,
        )
        network = fitted(self._first_terms())
        if self.terms is None and self.max_order > 1:
            some = rng.permutation(len(rows))[:_ROWS_FOR_STRUCTURE]
            strengths = pair_strengths(rows[some], positive[some] - expit(network(rows[some])))
            network = fitted(merge_pairs(strengths, self.max_order))
        self.classes_, self.network_ = classes, network
        self.mean_, self.scale_ = scaler.mean_, scaler.scale_
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of `classes_[1]`."""
        rows = self._standardised(X)
        return self.network_(rows)

    def predict_proba(self, X: Any) -> Floats:
        scores = self.decision_function(X)
        return np.column_stack([expit(-scores), expit(scores)])

    def predict(self, X: Any) -> NDArray[Any]:
        positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    def explain(
        self,
        x: Any,
        epsilon: ArrayLike,
        mode: Literal["sparse", "strong"] = "sparse",
        *,
        bounds: Bounds | None = None,
    ) -> Explanation:
        """Features that fix the prediction for the row `x`, however the others move.

        Args:
            epsilon: How far they may move, in training standard deviations; or one per column.
            mode: "sparse" gives the fewest features, "strong" the fewest terms.
            bounds: The lowest and highest values that the columns can take, in their own units.
        """
        if mode not in _MODES:
            raise InputError(f"the mode is sparse or strong, not {mode!r}")
        question = self.question(x, epsilon, bounds=bounds)
        found = sparse_explanation(question) if mode == "sparse" else strong_explanation(question)
        names = self._names()
        return replace(found, names=tuple(names[feature] for feature in found.features))

    def question(self, x: Any, epsilon: ArrayLike, *, bounds: Bounds | None = None) -> Question:
        """The standardised problem that `explain` solves, as the baselines take it."""
        if isinstance(x, pd.Series | dict):
            x = pd.Series(x).to_frame().T
        rows = self._standardised([x] if np.ndim(x) == 1 else x)
        if len(rows) != 1:
            raise InputError(f"explain one row at a time, not {len(rows)}")
        radius = self._per_column(epsilon, "epsilon")
        if not (np.isfinite(radius) & (radius >= 0)).all():
            raise InputError("epsilon must be finite and not negative")
        floor, ceiling = (
            (self._per_column(end, "a bound") - self.mean_) / self.scale_
            for end in ((-np.inf, np.inf) if bounds is None else bounds)
        )
        if np.isnan([floor, ceiling]).any():
            raise InputError("a bound is missing; use -inf or inf where there is none")
        (row,) = rows
        if not ((floor <= row) & (row <= ceiling)).all():
            raise InputError("the row lies outside the bounds")
        box = Box(np.maximum(row - radius, floor), np.minimum(row + radius, ceiling))
        return Question(self.network_, row, box)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The fitted model as named arrays."""
        check_is_fitted(self, "network_")
        about = {
            "settings": self.get_params(),
            "classes": self.classes_,
            "names": getattr(self, "feature_names_in_", None),
        }
        text = json.dumps(about, default=lambda value: np.asarray(value).tolist())
        own = {"mean": self.mean_, "scale": self.scale_}
        return self.network_.arrays() | own | {"about": np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, named: dict[str, NDArray[Any]]) -> Self:
        about = json.loads(named["about"].tobytes())
        model = cls(**about["settings"])
        model.network_, model.classes_ = (
            AdditiveNetwork.from_arrays(named),
            np.array(about["classes"]),
        )
        model.mean_, model.scale_ = named["mean"], named["scale"]
        model.n_features_in_ = len(model.mean_)
        if about["names"] is not None:
            model.feature_names_in_ = np.array(about["names"], dtype=object)
        return model

    def save(self, path: FilePath) -> None:
        save_arrays(path, "InteractionNAM", self.arrays(), {})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with saved_arrays(path, "InteractionNAM") as (arrays, _):
            return cls.from_arrays(arrays)

    def _check_settings(self) -> None:
        if np.ndim(self.hidden) != 1 or not len(self.hidden):
            raise InputError("hidden lists the units of one or more layers, such as (16,)")
        check_whole(max_order=self.max_order, steps=self.steps)
        for units in self.hidden:
            check_whole(hidden=units)
        check_positive(learning_rate=self.learning_rate)
        check_not_negative(weight_decay=self.weight_decay)

    def _first_terms(self) -> list[tuple[int, ...]]:
        numbers = range(self.n_features_in_)
        if self.terms is None:
            return [(number,) for number in numbers]
        known: dict[int | str, int] = {number: number for number in numbers}
        known.update(zip(self._names(), numbers, strict=True))
        if not len(self.terms) or any(np.ndim(term) != 1 or not len(term) for term in self.terms):
            raise InputError('terms are lists of columns, such as [["age"], ["dose", "weight"]]')
        if unknown := [column for term in self.terms for column in term if column not in known]:
            raise InputError(f"a term names the column {unknown[0]!r}, which the data lacks")
        return [tuple(known[column] for column in term) for term in self.terms]

    def _names(self) -> list[str]:
        return list(
            getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        )

    def _per_column(self, values: Any, what: str) -> Floats:
        if isinstance(values, pd.Series) and hasattr(self, "feature_names_in_"):
            values = values.reindex(self.feature_names_in_)
        try:
            return np.broadcast_to(as_floats(what, values), self.n_features_in_)
        except ValueError:
            raise InputError(f"{what} is one number, or one for each column") from None

    def _standardised(self, X: Any) -> Floats:
        check_is_fitted(self, "network_")
        with _checking():
            rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray((rows - self.mean_) / self.scale_)
