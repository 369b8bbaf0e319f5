"""Runs each claim and its control, and attaches its row to pytest's report."""

import inspect
import json
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pytest

from .evidence import shortened
from .inputs import Inputs
from .planning import Planner
from .plugin import CallArgument
from .records import Row, is_failure, label_of
from .secrets import Scrubber
from .settings import settings_of
from .trial import Trial, verdict_for
from .workers import limit_threads

_SECONDS_BETWEEN_PROGRESS = 10


class StopError(Exception):
    """The run cannot go on, for a reason that is shown once."""

    claim_outcome = "stop"


class Executor:
    """Runs wherever tests run."""

    def __init__(self, config: pytest.Config, planner: Planner, say: Callable[[str], None]) -> None:
        self.config, self.planner, self.say = config, planner, say
        self.settings = settings_of(config)
        self._scrub = Scrubber(self.settings.specs)
        self._threads_limited = self._in_call = False
        self._counted: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()
        self._current: Row | None = None
        self._trial_error: BaseException | None = None
        self._started = self._last_said = 0.0

    def progress(self, task: str, done: int, total: int) -> None:
        """Show that long work is advancing."""
        now = time.perf_counter()
        if self._current is None or now - self._last_said < _SECONDS_BETWEEN_PROGRESS:
            return
        self._last_said = now
        capture: Any = self.config.pluginmanager.get_plugin("capturemanager")
        local = capture and not hasattr(self.config, "workerinput")
        with capture.global_and_fixture_disabled() if local else nullcontext():
            self.say(
                f"{label_of(self._current)}: {task} {done}/{total}, {now - self._started:.0f} s"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._current, self._trial_error = self.planner.rows.get(item), None
        if self._current is None:
            return
        self._started = self._last_said = time.perf_counter()
        if not self._threads_limited:
            self._threads_limited = True
            limit_threads(self.settings.seat.on_host)
        if self.planner.problem:
            raise StopError(self.planner.problem)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        row = self.planner.rows.get(pyfuncitem)
        if row is None or self._in_call:
            return None
        self._in_call = True
        try:
            self._decide(pyfuncitem, row)
        finally:
            self._in_call = False
        if self._trial_error:
            raise self._trial_error
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        row = self.planner.rows.get(item)
        error = call.excinfo.value if call.excinfo else None
        if row is not None and (call.when == "call" or error):
            if error and error is not self._trial_error:
                row["verdict"], row["reason"] = verdict_for(error)
                if row["basis"] == "real":
                    row["basis"] = Inputs.among(getattr(item, "funcargs", None) or {}).basis
            if call.when != "teardown":
                row["seconds"] = round(time.perf_counter() - self._started, 3)
            stopped = getattr(error, "claim_outcome", None) == "stop"
            if stopped:
                self.planner.problem = row["reason"]
            self._present(report, item, row, has_traceback=error is not None and not stopped)
            # One ASCII string, since xdist cannot carry numpy values or lone surrogates.
            vars(report)["claim_row"] = json.dumps(self._scrub(row), allow_nan=False)
            vars(report)["claim_verdict"] = "stopped" if stopped else row["verdict"]
        if row is not None and self._scrub:
            self._remove_keys(report)
        return report

    def _decide(self, item: pytest.Function, row: Row) -> None:
        _check_arguments(item)
        inputs = Inputs.among(item.funcargs)
        call = partial(item.ihook.pytest_pyfunc_call, pyfuncitem=item)
        trial = Trial(row, inputs.groups, self.settings.seed, control=False)
        trial.run(item, call)
        row["verdict"], row["reason"] = trial.verdict()
        self._trial_error = trial.error
        if row["verdict"] == "supported" and isinstance(item.funcargs.get("control"), CallArgument):
            placebo = Trial(row, inputs.groups, self.settings.seed, control=True)
            placebo.run(item, call)
            row["control"], reason = placebo.verdict()
            if row["control"] == "error":
                row["verdict"], row["reason"] = "error", f"in the control: {reason}"
                self._trial_error = placebo.error
            elif row["control"] == "supported":
                found = "found no counterexample" if row["kind"] == "theorem" else "passed too"
                row["verdict"], row["reason"] = "inconclusive", f"the control {found}: {reason}"
            elif row["control"] == "not_run" or (
                not placebo.error and not any(m["n"] for m in placebo.evidence.metrics.values())
            ):
                row["verdict"], row["reason"] = "inconclusive", f"the control did not run: {reason}"
        inputs.models |= Inputs.among(_fetched_late(item)).models
        self._fill(row, trial, inputs)

    def _fill(self, row: Row, trial: Trial, inputs: Inputs) -> None:
        evidence = trial.evidence
        row["metrics"] = list(evidence.metrics.values())
        row["setting"], row["plots"] = evidence.setting, evidence.plots
        row["data"] = {data.name: data.digest for data in inputs.data}
        row["models"] = inputs.describe_models(self._counted)
        row["basis"] = evidence.basis or (inputs.basis if row["basis"] == "real" else row["basis"])
        row["samples"] = samples = {}
        if self.settings.show_sensitive or not any(data.sensitive for data in inputs.data):
            items = {item for metric in row["metrics"] for item in metric.get("items", {})}
            for item, fields in inputs.texts(sorted(items)).items():
                samples[item] = {name: shortened(text) for name, text in fields.items()}
            asked_for = evidence.sensitive_texts if self.settings.show_sensitive else {}
            for item, fields in (*evidence.texts.items(), *asked_for.items()):
                samples.setdefault(item, {}).update(fields)

    def _present(
        self, report: pytest.TestReport, item: pytest.Item, row: Row, *, has_traceback: bool
    ) -> None:
        """Make the outcome and message alone tell the verdict, as JUnit readers need."""
        message = f"{row['verdict']}: {row['reason']}"
        vars(report).pop("wasxfail", None)
        if is_failure(row, strict=self.settings.strict):
            is_bug = has_traceback and report.failed and row["verdict"] in ("error", "refuted")
            crash = getattr(report.longrepr, "reprcrash", None)
            if is_bug and crash:
                crash.message = message
            elif not is_bug:
                report.longrepr = message
            report.outcome = "failed"
        elif row["verdict"] == "supported":
            report.outcome, report.longrepr = "passed", None
        else:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, message)

    def _remove_keys(self, report: pytest.TestReport) -> None:
        report.sections = self._scrub(report.sections)
        if isinstance(report.longrepr, tuple):
            report.longrepr = self._scrub(report.longrepr)
        elif report.longrepr is not None:
            # Locals are shortened in the middle, which can leave part of a key behind.
            text = str(report.longrepr)
            if (clean := self._scrub.fragments(text)) != text:
                report.longrepr = clean


def _fetched_late(item: pytest.Function) -> dict[str, Any]:
    """The fixtures that were asked for with `getfixturevalue`, and are not among the arguments."""
    return {
        name: definition.cached_result[0]
        for name, definition in item._request._fixture_defs.items()
        if name not in item.funcargs and definition.cached_result
    }


def _check_arguments(item: pytest.Function) -> None:
    if "control" in inspect.signature(item.obj).parameters and "control" not in item.funcargs:
        raise TypeError("`control` must have no default, or pytest never passes it")
    if "subtests" in item.funcargs:
        raise TypeError("a claim cannot use `subtests`: parametrize it, or use evidence.holds")
