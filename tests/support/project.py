"""A user's project in a temporary folder, and results built without running pytest."""

import json
import textwrap

import pytest

from paperclaims.reports.evidence import Evidence
from paperclaims.reports.records import Results
from paperclaims.reports.verdicts import decide


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


class Project:
    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        options = "-p no:cacheprovider -p no:langsmith_plugin --import-mode=importlib"
        pytester.makeini(f"[pytest]\naddopts = {options}")

    def write(self, source, name="test_paper.py"):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"import os, pytest\nfrom paperclaims import claim\n{textwrap.dedent(source)}"
        )

    def run(self, *arguments, process=False):
        run = self.pytester.runpytest_subprocess if process else self.pytester.runpytest
        result = run(*map(str, arguments))
        result.text = " ".join(f"{result.stdout} {result.stderr}".split())
        return result

    def results(self, folder="claims-results"):
        return strict_json((self.path / folder / "results.json").read_text())

    def rows(self, folder="claims-results"):
        return {f"{row['id']} {row['cell']}".strip(): row for row in self.results(folder)["claims"]}

    def verdicts(self):
        return {name: row["verdict"] for name, row in self.rows().items()}


def row(claim="paper.claim", record=None, *, model=None, kind="method", **fields):
    evidence = Evidence()
    if record:
        record(evidence)
    metrics = list(evidence.metrics.values())
    verdict, reason = decide(metrics)
    return {
        "id": claim, "cell": model or "", "kind": kind, "basis": "real", "verdict": verdict,
        "reason": reason, "control": None, "seconds": 0.0, "metrics": metrics, "version": 1,
        "model": model, "variant": "", "area": "area", "source": "test_paper.py", "data": {},
        "models": {}, "statement": "It holds.", "reported": "42%", "title": "A paper",
        "setting": evidence.setting, "plots": evidence.plots, "samples": evidence.texts,
    } | fields  # fmt: skip


def results(rows, **run):
    models = list(dict.fromkeys(row["model"] for row in rows if row["model"])) or ["model"]
    defaults = {
        "scale": "quick", "seed": 0, "limit": None, "complete": True, "under_test": models,
        "shard": None, "started": "2025-01-01", "models": [], "data": {}, "versions": {},
        "platform": "any", "commit": None,
    }  # fmt: skip
    return Results(defaults | run, rows)
