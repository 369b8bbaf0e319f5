"""What a claim's test records: metrics, their thresholds, samples and plots."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import xxhash

from . import estimators, plots, statistics
from .estimators import Sample, Statistic, Values, with_text_ids
from .records import Basis, Better, Metric, Relation
from .statistics import Interval

_LONGEST_SAMPLE = 4000


class PreconditionError(Exception):
    """Ends a test whose claim cannot be decided in this setting."""

    claim_outcome = "inconclusive"


class Measurement:
    """A recorded metric. Give it a threshold and it takes part in the verdict."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        ends = (metric["value"], metric["low"], metric["high"])
        self.value, self.low, self.high = (math.nan if end is None else end for end in ends)
        self.n = metric["n"]

    def above(self, threshold: float) -> Self:
        return self._must_be("above", threshold)

    def below(self, threshold: float) -> Self:
        return self._must_be("below", threshold)

    def at_least(self, threshold: float) -> Self:
        return self._must_be("at_least", threshold)

    def at_most(self, threshold: float) -> Self:
        return self._must_be("at_most", threshold)

    def within(self, low: float, high: float) -> Self:
        if low > high:
            raise ValueError(f"within({low}, {high}): the low end comes first")
        return self._must_be("within", low, high)

    def differs_from(self, value: float) -> Self:
        """The interval excludes `value`. No amount of data refutes this."""
        return self._must_be("differs_from", value)

    def significant(self, alpha: float = statistics.ALPHA) -> Self:
        """A p-value is below `alpha`, by Holm over the claim's tests. Never refuted."""
        return self._must_be("significant", alpha)

    def _must_be(self, relation: Relation, *bounds: float) -> Self:
        name = self._metric["name"]
        if self._metric["threshold"]:
            raise ValueError(f"{name} already has a threshold; for two ends use within()")
        if not all(map(math.isfinite, bounds)):
            raise ValueError(f"{name}: a threshold must be finite")
        if (relation == "significant") != (self._metric["estimator"] == "p_value"):
            raise ValueError(f"{name}: p-values take significant(), and nothing else does")
        self._metric["threshold"] = {"relation": relation, "bounds": list(map(float, bounds))}
        return self


class Evidence:
    """The `evidence` fixture.

    Values are given by item id, with None for an item that gave no usable result. `better`
    ("higher" or "lower") puts a metric under the gate. `clusters` maps ids to the group that
    makes them dependent, such as the question behind several paraphrases; the groups of the
    test's datasets apply without it.

    Attributes:
        basis: Set it when what the verdict rests on is known only at run time.
    """

    def __init__(self, groups: Mapping[str, str] | None = None) -> None:
        self.metrics: dict[str, Metric] = {}
        self.texts: dict[str, dict[str, str]] = {}
        self.sensitive_texts: dict[str, dict[str, str]] = {}
        self.plots: list[dict[str, Any]] = []
        self.setting: dict[str, str] = {}
        self.basis: Basis | None = None
        self.doubts: list[str] = []
        self._groups = groups or {}
        self._so_far: dict[str, list[dict[Any, Any]]] | None = None

    def rate(
        self,
        name: str,
        values: Values,
        *,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """The share of items that are True."""
        return self._record(estimators.rate(self._sample(name, clusters, values), better))

    def mean(
        self,
        name: str,
        values: Values,
        *,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """The mean of real values."""
        return self._record(estimators.mean(self._sample(name, clusters, values), better))

    def difference(
        self,
        name: str,
        first: Values,
        second: Values,
        *,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """The mean of `first` minus `second`, paired by id."""
        sample = self._sample(name, clusters, first, second)
        return self._record(estimators.difference(sample, better))

    def auroc(
        self,
        name: str,
        scores: Values,
        labels: Values,
        *,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """How well `scores` rank the items labelled True above the others."""
        return self._record(estimators.auroc(self._sample(name, clusters, scores, labels), better))

    def slope(
        self,
        name: str,
        x: Values,
        y: Values,
        *,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """The least-squares slope of `y` on `x`."""
        return self._record(estimators.slope(self._sample(name, clusters, x, y), better))

    def correlation(
        self,
        name: str,
        x: Values,
        y: Values,
        *,
        ranks: bool = False,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """Pearson's correlation, or Spearman's with `ranks`."""
        sample = self._sample(name, clusters, x, y)
        return self._record(estimators.correlation(sample, better, ranks=ranks))

    def statistic(
        self,
        name: str,
        compute: Statistic,
        *columns: Values,
        better: Better | None = None,
        clusters: Values | None = None,
    ) -> Measurement:
        """Any smooth function of whole columns, such as F1, kappa, a ratio, or a gain in one.

        `compute` gets one array per column, with a row per item. Its interval is a jackknife's,
        which does not suit medians or extremes.
        """
        sample = self._sample(name, clusters, *columns)
        return self._record(estimators.statistic(sample, compute, better))

    def sign_flip(
        self, name: str, first: Values, second: Values, *, clusters: Values | None = None
    ) -> Measurement:
        """The one-sided p-value that `first` exceeds `second`; McNemar's for outcomes."""
        return self._record(estimators.sign_flip(self._sample(name, clusters, first, second)))

    def permutation(self, name: str, observed: float, null: Sequence[float]) -> Measurement:
        """The one-sided p-value that `observed` exceeds its values under permutation."""
        p = statistics.permutation_p(observed, null)
        return self._record(
            estimators.new_metric(name, "p_value", Interval(p, p, p), len(null), None)
        )

    def exact(self, name: str, value: float, *, better: Better | None = None) -> Measurement:
        """A quantity with no sampling error, such as the result of an enumeration."""
        number = float(value)
        interval = Interval(number, number, number)
        return self._record(estimators.new_metric(name, "exact", interval, 1, better))

    def holds(self, condition: object, case: object = None) -> None:
        """Count one case of a theorem. If `condition` is false, `case` is the counterexample."""
        __tracebackhide__ = True
        self.count_case(held=bool(condition))
        if not condition:
            raise AssertionError("counterexample" if case is None else f"counterexample: {case}")

    def count_case(self, *, held: bool) -> None:
        if "counterexamples" not in self.metrics:
            metric = estimators.new_metric("counterexamples", "cases", Interval(0, 0, 0), 0, None)
            self._record(metric).at_most(0)
        cases = self.metrics["counterexamples"]
        cases["n"] += 1
        cases["value"] = cases["low"] = cases["high"] = (cases["value"] or 0.0) + (not held)

    def require(self, condition: object, reason: str) -> None:
        """End the test as inconclusive, with `reason`, unless a precondition holds."""
        if not condition:
            raise PreconditionError(reason)

    def require_for_support(self, condition: object, reason: str) -> None:
        """Like `require`, for a precondition without which the claim can still be refuted."""
        if not condition:
            self.doubts.append(reason)

    def note(self, **setting: object) -> None:
        """Record the setting that the verdict belongs to, such as the chosen layer."""
        self.setting |= {name: str(value) for name, value in setting.items()}

    def samples(self, *, sensitive: bool = False, **fields: Values) -> None:
        """Attach text to items: `samples(reply={id: text})`. Baselines never hold it.

        Sensitive text is left out of every output unless the user asks for it.
        """
        texts = self.sensitive_texts if sensitive else self.texts
        for field, values in fields.items():
            for item, value in with_text_ids(field, values).items():
                if value is not None:
                    texts.setdefault(item, {})[field] = shortened(str(value))

    def curves(self, name: str, *, x: str, y: str, **series: Mapping[float, float]) -> None:
        """Attach a line plot: `curves("Regret", x="round", y="regret", ours={1: 0.2, ...})`."""
        self.plots.append(plots.curves(name, x, y, series))

    def plot(self, name: str, picture: Any) -> None:
        """Attach a matplotlib figure, a Pillow image, or the bytes of a PNG."""
        self.plots.append(plots.picture(name, picture))

    def pool_examples(self) -> None:
        """Let a metric be recorded again, adding its items, as each Hypothesis example does."""
        self._so_far = {}

    def _sample(self, name: str, clusters: Values | None, *columns: Values) -> Sample:
        if self._so_far is not None:
            pooled = self._so_far.setdefault(name, [{} for _ in range(len(columns) + 1)])
            for earlier, values in zip(pooled, (clusters or {}, *columns), strict=True):
                earlier.update(with_text_ids(name, values))
            clusters, columns = pooled[0] or None, tuple(pooled[1:])
            self.metrics.pop(name, None)
        if clusters is None:
            return Sample(name, list(columns), self._groups)
        # Digests, since a cluster is often named by its text and a baseline must hold none.
        groups = {
            item: xxhash.xxh3_64_hexdigest(ascii(str(group)).encode())
            for item, group in with_text_ids(name, clusters).items()
        }
        sample = Sample(name, list(columns), groups)
        if absent := [item for item in sample.requested if item not in groups]:
            raise ValueError(f"{name}: item {absent[0]!r} has no cluster")
        return sample

    def _record(self, metric: Metric) -> Measurement:
        if metric["name"] in self.metrics:
            raise ValueError(f"the metric {metric['name']!r} was already recorded")
        if metric["name"] in (self._so_far or ()):
            metric["pooled"] = True
        self.metrics[metric["name"]] = metric
        return Measurement(metric)


def shortened(text: str) -> str:
    extra = len(text) - _LONGEST_SAMPLE
    return text if extra <= 0 else f"{text[:_LONGEST_SAMPLE]} [{extra} more characters]"
