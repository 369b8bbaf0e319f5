"""The planted bugs still fit the code, and a crash does not count as a catch."""

import runpy
from pathlib import Path

import pytest

from paperclaims.reports.records import Results

ROOT = Path(__file__).parents[1]
RUNNER = runpy.run_path(str(ROOT / "benchmarks" / "planted_bugs.py"))
BUGS = RUNNER["BUGS"]
AREAS = {f.stem.removeprefix("test_"): f.parent.name for f in ROOT.glob("suites/*/test_*.py")}


def test_every_paper_has_a_bug():
    assert BUGS.keys() == AREAS.keys() - {"refusal"}


@pytest.mark.parametrize("paper", BUGS)
def test_bug_fits_its_method_once_and_compiles(paper):
    bug = BUGS[paper]
    assert bug.keys() == {"file", "find", "replace", "bug"}
    assert Path(bug["file"]).is_relative_to(Path("impl", AREAS[paper], paper))
    source = (ROOT / bug["file"]).read_text("utf-8")
    assert source.count(bug["find"]) == 1
    mutated = RUNNER["planted"](bug)
    assert mutated != source
    compile(mutated, bug["file"], "exec")


@pytest.mark.parametrize(
    ("kind", "verdict", "failure", "expected"),
    [
        ("method", "refuted", None, "GREEN"),
        ("method", "supported", "regret worsened from 1 to 2", "gate"),
        ("theorem", "refuted", "was supported, is now refuted", "failed theorem"),
        ("theorem", "error", "was supported, is now error", "error"),
        ("method", "not_run", "was supported, is now not_run", "error"),
        ("method", "supported", "the baseline is incomparable: it used other data", "error"),
    ],
)
def test_only_a_measured_failure_is_a_catch(kind, verdict, failure, expected):
    row = {"id": "paper.claim", "cell": "", "kind": kind, "verdict": verdict, "control": None}
    finding = {"level": "failure", "claim": "paper.claim", "cell": "", "message": failure}
    results = Results({"gate": {"findings": [finding] if failure else []}}, [row])
    assert RUNNER["what_turned_red"](results)[0] == expected
