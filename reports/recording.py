"""Gathers the rows in one process, and concludes the run: results, gate, baseline, exit code."""

import json
import time
from collections.abc import Generator
from typing import Any

import pytest

from . import options, terminal
from .conclusion import Conclusion, conclude, expects_claims
from .planning import Plan
from .provenance import describe_run
from .records import Results, Row, paper_of
from .scheduling import deal_by_paper
from .settings import settings_of

_ONLY_LISTING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
_LETTERS = {
    "supported": ("passed", ".", "green"),
    "refuted": ("refuted", "R", "purple"),
    "inconclusive": ("inconclusive", "I", "yellow"),
    "not_run": ("skipped", "s", "yellow"),
}


class Recorder:
    """Runs where reports arrive: in a serial run, or on the xdist controller."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.settings = settings_of(config)
        self.plan: Plan | None = None
        self.reported: dict[str, Row] = {}
        self.stops: dict[str, None] = {}
        self.conclusion: Conclusion | None = None
        self._started = time.time()

    def expect(self, plan: str) -> None:
        """Take the list of rows that the run owes."""
        if self.plan is not None:
            return
        self.plan = json.loads(plan)
        scheduler: Any = getattr(self.config.pluginmanager.get_plugin("dsession"), "sched", None)
        rows = self.plan["rows"] if self.plan else {}
        # Another mode, or a chunk size, is the user's choice.
        if rows and getattr(scheduler, "maxschedchunk", 0) is None:
            deal_by_paper(scheduler, {node: paper_of(row) for node, row in rows.items()})

    def say(self, line: str) -> None:
        reporter: Any = self.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self.config.get_verbosity() > -2:
            writer = self.config.get_terminal_writer()
            reporter.ensure_newline()
            writer.write("\n" * bool(writer.width_of_current_line))
            writer.line(f"  {line}", light=True)
            writer.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.plan is None:
            return
        planned = self.plan["rows"]
        # Under --dist=loadgroup, some reports carry "@group" after the id and some do not.
        node = report.nodeid if report.nodeid in planned else report.nodeid.rpartition("@")[0]
        if sent := getattr(report, "claim_row", None):
            self.reported[node] = row = json.loads(sent)
            # pytest keeps every report until the end, and other plugins write them out.
            del vars(report)["claim_row"]
            if vars(report)["claim_verdict"] == "stopped":
                self.stops[row["reason"]] = None
        elif report.failed and node in planned:
            self.reported[node] = planned[node].copy()
            self.reported[node]["reason"] = "its worker crashed while running it"

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> pytest.TestShortLogReport | None:
        verdict = getattr(report, "claim_verdict", None)
        if verdict == "stopped":
            # Its own category keeps it out of the failure sections: the cause is shown once.
            return pytest.TestShortLogReport("not started", "E", ("ERROR", {"red": True}))
        if verdict is None or report.failed:
            return None
        category, letter, colour = _LETTERS[verdict]
        return pytest.TestShortLogReport(category, letter, (verdict.upper(), {colour: True}))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        yield
        config, settings, plan = self.config, self.settings, self.plan
        listing = any(getattr(config.option, name, False) for name in _ONLY_LISTING)
        if plan is None or listing or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        asked = options.on_command_line(config) or plan["all_shards"]
        if not asked and not expects_claims(settings.baseline, plan["selection"]):
            return
        rows = [self.reported.get(node, row) for node, row in plan["rows"].items()]
        finished = session.exitstatus in (0, 1, 5) and len(self.reported) == len(rows)
        complete = finished and not self.stops and not self._collection_failed()
        run = describe_run(config, plan, rows, started=self._started, complete=complete)
        self.conclusion = conclude(
            Results(run, rows),
            settings,
            write=bool(plan["all_shards"]) and not self._nothing_started(rows),
        )
        if self.stops:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif session.exitstatus in (0, 5):
            session.exitstatus = pytest.ExitCode(int(self.conclusion.failed))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.conclusion is None:
            return
        if not self._nothing_started(self.conclusion.results.rows):
            terminalreporter.section("claims")
            for line, style in terminal.summary(self.conclusion, terminalreporter._screen_width):
                terminalreporter.line(line, **style)
        for reason in self.stops:
            terminalreporter.write_line(f"ERROR: {reason}", red=True)

    def pytest_unconfigure(self) -> None:
        """pytest's closing line counts only tests, and can say "passed" after a failed gate."""
        reporter: Any = self.config.pluginmanager.get_plugin("terminalreporter")
        gate = self.conclusion and self.conclusion.results.run.get("gate")
        if reporter and gate and not gate["passed"]:
            reporter.write_line("FAILED: the gate, for the reasons above.", red=True, bold=True)

    def _nothing_started(self, rows: list[Row]) -> bool:
        return bool(self.stops) and all(row["reason"] in self.stops for row in rows)

    def _collection_failed(self) -> bool:
        reporter: Any = self.config.pluginmanager.get_plugin("terminalreporter")
        errors = reporter.stats.get("error", []) if reporter else []
        return any(report.when == "collect" for report in errors)
