"""The gate: did anything get worse since the baseline, beyond what chance explains?"""

from pathlib import Path
from typing import Literal, TypedDict

from . import statistics
from .baselines import read_baseline
from .changes import Change, exact_worsening, missingness_change, paired_change
from .estimators import JACKKNIFED
from .matching import Matching
from .records import DECIDED, Metric, Results, ResultsError, Row, label_of
from .wording import interval, number

_ITEMS_NAMED = 10


class Finding(TypedDict):
    """Something that the gate saw. `items` is [id, before, after], the most worsened first."""

    level: Literal["failure", "improvement", "note"]
    claim: str | None
    cell: str | None
    message: str
    items: list[tuple[str, float, float]]


class Sensitivity(TypedDict):
    """The smallest worsening of a metric that would have failed; None if none could have."""

    claim: str
    metric: str
    smallest: float | None


class Outcome(TypedDict):
    passed: bool
    compared: int
    findings: list[Finding]
    sensitivity: list[Sensitivity]


def gate_against(folder: Path, results: Results) -> Outcome:
    """Gate `results` against a baseline or results folder. One that cannot be read fails."""
    try:
        baseline = read_baseline(folder)
    except ResultsError as error:
        failure = Finding(level="failure", claim=None, cell=None, message=str(error), items=[])
        return Outcome(passed=False, compared=0, findings=[failure], sensitivity=[])
    return Gate(baseline, results).outcome()


class Gate:
    """One comparison. The chance of any false alarm in it is at most 2.5%."""

    def __init__(self, baseline: Results, results: Results) -> None:
        self.baseline, self.results = baseline, results
        self.findings: list[Finding] = []
        self.changes: list[tuple[Row, Change]] = []
        self.compared = 0
        shard = results.run.get("shard")
        # Half for worsenings and half for improvements, as in a 95% interval. Shards that gate
        # themselves share the run's allowance.
        self.alpha = statistics.ALPHA / 2 / (shard[1] if shard else 1)

    def outcome(self) -> Outcome:
        if self._settings_match():
            self._compare_rows(Matching(self.baseline, self.results))
        sensitivity = self._test_changes()
        levels = ("failure", "improvement", "note")
        self.findings.sort(key=lambda found: (levels.index(found["level"]), not found["items"]))
        passed = all(finding["level"] != "failure" for finding in self.findings)
        return Outcome(
            passed=passed, compared=self.compared, findings=self.findings, sensitivity=sensitivity
        )

    def _find(
        self,
        level: Literal["failure", "improvement", "note"],
        row: Row | None,
        message: str,
        change: Change | None = None,
    ) -> None:
        self.findings.append(
            Finding(
                level=level,
                claim=row["id"] if row else None,
                cell=row["cell"] if row else None,
                message=f"{label_of(row)}: {message}" if row else message,
                items=change.items if change else [],
            )
        )

    def _settings_match(self) -> bool:
        before, after = self.baseline.run, self.results.run
        if not after.get("complete", True):
            self._find("failure", None, "the run did not finish")
        for name in ("scale", "limit"):
            if before[name] != after[name]:
                difference = f"its {name} is {before[name]}, and this run's is {after[name]}"
                self._find("failure", None, f"the baseline is incomparable: {difference}")
                return False
        if before["seed"] != after["seed"]:
            self._find(
                "note", None, "the seeds differ, so only the items in both runs are compared"
            )
        return True

    def _compare_rows(self, matching: Matching) -> None:
        for row in matching.missing:
            tracked = row["verdict"] in DECIDED or _directed(row)
            other_data = [
                new for new in matching.new if new["id"] == row["id"] and new["data"] != row["data"]
            ]
            cause = " (the baseline used other data)" if other_data else ""
            self._find(
                "failure" if tracked else "note", row, f"was {row['verdict']}, is missing{cause}"
            )
        for before, after in matching.pairs:
            self._compare_row(before, after)
        for row in matching.new:
            level: Literal["failure", "note"] = "failure" if row["verdict"] == "error" else "note"
            self._find(level, row, f"is {row['verdict']}, and is not in the baseline")
        had_models = all(
            any(row["model"] for row in run.rows) for run in (self.baseline, self.results)
        )
        before_models, models = self.baseline.run["under_test"], self.results.run["under_test"]
        comparable = len(before_models) == len(models) == 1 or set(before_models) & set(models)
        if had_models and not comparable:
            self._find(
                "failure", None, "no model matches one of the baseline's: gate one at a time"
            )
        elif not self.compared and not self.results.run.get("shard"):
            self._find("failure", None, "no claim of this run could be compared with the baseline")

    def _compare_row(self, before: Row, after: Row) -> None:
        was, now = before["verdict"], after["verdict"]
        if now in ("error", "not_run"):
            if now == "error" or was in DECIDED or _directed(before):
                self._find("failure", after, f"was {was}, is now {now}: {after['reason']}")
            return
        if was in ("error", "not_run"):
            self._find("note", after, f"was {was}, is now {now}")
            return
        if cause := _incomparable(before, after):
            self._find("failure", after, f"the baseline is incomparable: {cause}")
            return
        self.compared += 1
        if was == "supported" and now == "refuted" and after["kind"] != "model":
            self._find("failure", after, f"was supported, is now refuted: {after['reason']}")
        elif was != now:
            self._find("note", after, f"was {was}, is now {now}")
        old = {metric["name"]: metric for metric in before["metrics"]}
        new = {metric["name"]: metric for metric in after["metrics"]}
        for name, metric in new.items():
            if metric["invalid"] and (metric["better"] or metric["threshold"]):
                self._find("failure", after, f"{name} is NaN or infinite")
            elif (
                metric["value"] is None
                and name in old
                and old[name]["value"] is not None
                and (metric["better"] or metric["threshold"])
            ):
                self._find("failure", after, f"{name} has no scored item any more")
            elif metric["better"] and name in old and old[name]["value"] is not None:
                self._compare_metric(after, old[name], metric)
        for metric in _directed(before):
            if new.get(metric["name"], {"better": None})["better"] != metric["better"]:
                self._find(
                    "failure",
                    after,
                    f"{metric['name']} is no longer measured with better={metric['better']!r}",
                )

    def _compare_metric(self, row: Row, before: Metric, after: Metric) -> None:
        if after["estimator"] == "exact":
            if worsening := exact_worsening(before, after):
                old, new = number(before["value"]), number(after["value"])
                moved = f"{after['name']} went from {old} to {new}"
                self._find("failure" if worsening > 0 else "improvement", row, moved)
            return
        if not before["better"] and "items" not in before:
            self._find("note", row, f"{after['name']} was not gated in the baseline: save it again")
            return
        change = paired_change(before, after)
        if change is None or not _same_items(row, before, after):
            then, now = before.get("items", {}).keys(), after.get("items", {}).keys()
            counts = f"{len(then)} and {len(now)} items, {len(then & now)} in common"
            self._find(
                "failure",
                row,
                f"the baseline is incomparable: {after['name']} has other data ({counts})",
            )
            return
        self.changes += [(row, c) for c in (change, missingness_change(before, after)) if c]

    def _test_changes(self) -> list[Sensitivity]:
        worse = statistics.holm([change.p_worse for _, change in self.changes])
        better = statistics.holm([change.p_better for _, change in self.changes])
        for (row, change), p_worse, p_better in zip(self.changes, worse, better, strict=True):
            if p_worse <= self.alpha:
                self._find("failure", row, _describe(change, "worsened", p_worse), change)
            elif p_better <= self.alpha:
                self._find("improvement", row, _describe(change, "improved", p_better), change)
        strictest = self.alpha / max(1, len(self.changes))
        return [
            Sensitivity(
                claim=label_of(row), metric=change.name, smallest=change.detectable(strictest)
            )
            for row, change in self.changes
        ]


def _directed(row: Row) -> list[Metric]:
    return [metric for metric in row["metrics"] if metric["better"] and metric["value"] is not None]


def _incomparable(before: Row, after: Row) -> str | None:
    if before["version"] != after["version"]:
        return f"it has version {before['version']} of the claim, and this is {after['version']}"
    # A fixture that failed early reports no data.
    if before["data"] and after["data"] and before["data"] != after["data"]:
        names = {name for name, _ in before["data"].items() ^ after["data"].items()}
        return f"it used other data ({', '.join(sorted(names))})"
    return None


def _same_items(row: Row, before: Metric, after: Metric) -> bool:
    """Without a dataset's digest, ids are the only sign that the data is the same.

    A metric may cover only the items that the model gets right, so there half must match.
    """
    # Hypothesis draws on the constants of whatever code is imported, so its examples shift.
    if row["data"] or after.get("pooled"):
        return True
    if after["estimator"] in JACKKNIFED and not row["model"]:
        return before["n"] + before["missing"] == after["n"] + after["missing"]
    old, new = before.get("items", {}).keys(), after.get("items", {}).keys()
    return 2 * len(old & new) >= max(len(old), len(new)) if row["model"] else old == new


def _describe(change: Change, verb: str, p: float) -> str:
    size = interval(change.interval.value, change.interval.low, change.interval.high)
    items = change.items if verb == "worsened" else change.items[::-1]
    named = ", ".join(item for item, _, _ in items[:_ITEMS_NAMED])
    more = f" and {len(items) - _ITEMS_NAMED} more" if len(items) > _ITEMS_NAMED else ""
    return (
        f"{change.name} {verb} from {number(change.before)} to {number(change.after)}, "
        f"a change of {size} (p = {p:.2g} after Holm). {change.worse} items got worse and "
        f"{len(items) - change.worse} better: {named}{more}"
    )


def sensitivity_line(outcome: Outcome) -> str | None:
    """State the smallest regression that this run could have seen."""
    entries = outcome["sensitivity"]
    if not entries:
        return (
            "No metric with a direction was compared item by item." if outcome["compared"] else None
        )
    seen = sorted(
        (e["smallest"], e["metric"], e["claim"]) for e in entries if e["smallest"] is not None
    )
    ends = dict.fromkeys(
        f"{number(size)} in {metric} of {claim}" for size, metric, claim in seen[:1] + seen[-1:]
    )
    parts = (
        [f"Smallest regression that this run could have seen: {', up to '.join(ends)}."]
        if seen
        else []
    )
    if blind := len(entries) - len(seen):
        parts.append(
            f"{blind} of {len(entries)} metrics have too few items to show any regression."
        )
    return " ".join(parts)
