import json
import xml.etree.ElementTree as ET

import pytest
from project import strict_json

CLAIMS = """
from hypothesis import given, strategies as st
from paperclaims.impl.errors import UnavailableError

def hits(count):
    return {index: index < count for index in range(100)}

@claim("p.supported", kind="method", reported="88%")
def test_supported(evidence, control):
    '''It usually works.'''
    evidence.rate("share", hits(10 if control else 90), better="higher").above(0.5)
    evidence.samples(reply={0: "shown"})
    evidence.samples(secret={0: "harmful words"}, sensitive=True)

@claim("p.refuted", kind="model", basis="stand_in")
def test_refuted(evidence, control):
    assert not control
    evidence.rate("share", hits(10)).above(0.5)

@claim("p.straddles", kind="method")
def test_straddles(evidence):
    evidence.rate("share", hits(55)).above(0.5)

@claim("p.placebo", kind="method")
def test_placebo(evidence, control):
    evidence.rate("share", hits(90)).above(0.5)

@claim("p.precondition", kind="method")
def test_precondition(evidence):
    evidence.require(False, "the model never refuses")

@claim("p.doubt", kind="method")
@pytest.mark.parametrize("count", [10, 90])
def test_doubt(evidence, count):
    evidence.require_for_support(False, "at the floor")
    evidence.rate("share", hits(count)).above(0.5)

@pytest.fixture
def ratings():
    raise UnavailableError("supply the ratings")

@claim("p.absent", kind="method")
def test_absent(evidence, ratings):
    pass

@claim("p.theorem", kind="theorem")
@given(x=st.integers())
def test_theorem(evidence, control, x):
    assert (x if control else x * x) >= 0
"""
EXPECTED = {
    "p.supported": "supported",
    "p.refuted": "refuted",
    "p.straddles": "inconclusive",
    "p.placebo": "inconclusive",
    "p.precondition": "inconclusive",
    "p.doubt 10": "refuted",
    "p.doubt 90": "inconclusive",
    "p.absent": "not_run",
    "p.theorem": "supported",
}


def test_verdicts_reasons_controls_and_the_table(project):
    project.write(CLAIMS)
    result = project.run()
    rows = project.rows()
    assert (result.ret, project.verdicts()) == (0, EXPECTED)
    assert [rows[f"p.{name}"]["control"] for name in ("supported", "placebo", "refuted")] == [
        "refuted",
        "supported",
        None,
    ]
    assert [rows[f"p.{name}"]["basis"] for name in ("supported", "refuted", "theorem")] == [
        "real",
        "stand_in",
        "exact",
    ]
    for expected in (
        ".RIIIRIs.",
        "p.supported supported share 0.9 [0.826, 0.945] 100 88%",
        "items would decide it",
        "the control passed too",
        "the model never refuses",
        "supply the ratings",
        "held on 100 cases",
        "On generated stand-ins",
    ):
        assert expected in result.text


def test_results_hold_provenance_and_samples(project):
    project.write(CLAIMS)
    assert "verdicts mean nothing" in project.run("--claims-scale=smoke", "--claims-seed=7").text
    results, out = project.results(), project.path / "claims-results"
    assert (results["format"], results["run"]["scale"], results["run"]["seed"]) == (1, "smoke", 7)
    assert results["run"]["versions"]["pytest"] == pytest.__version__
    assert results["claims"][0]["statement"] == "It usually works."
    assert {
        "name": "share",
        "value": 0.9,
        "n": 100,
        "missing": 0,
        "better": "higher",
    }.items() <= results["claims"][0]["metrics"][0].items()
    first = strict_json((out / "samples.jsonl").read_text().splitlines()[0])
    assert first == {
        "claim": "p.supported",
        "cell": "",
        "item": "0",
        "values": {"share": 1},
        "text": {"reply": "shown"},
    }
    assert not any("harmful words" in file.read_text() for file in out.iterdir())
    project.run("--claims-show-sensitive")
    assert "harmful words" in (out / "report.html").read_text()


def test_fault_44_junit_messages_alone_tell_the_verdict(project):
    project.write(
        CLAIMS + "\n@claim('p.bug', kind='model')\ndef test_bug(evidence):\n    raise KeyError('x')"
    )
    project.run("--junitxml=junit.xml")
    cases = ET.parse(project.path / "junit.xml").iter("testcase")
    told = [
        case[0].get("message").partition(":")[0] if len(case) else "supported" for case in cases
    ]
    assert told == [*EXPECTED.values(), "error"]


def test_strict_fails_whatever_is_not_supported(project):
    project.write(CLAIMS)
    result = project.run("--claims-strict")
    assert result.ret == 1
    result.assert_outcomes(passed=2, failed=6, errors=1)
    assert project.run("--claims-strict", "-k", "test_supported").ret == 0


@pytest.mark.parametrize(
    ("kind", "body", "verdict", "reason"),
    [
        ("method", "pass", "error", "recorded no evidence"),
        ("theorem", "pass", "error", "recorded no evidence"),
        ("method", "assert 1 == 2", "error", "AssertionError"),
        (
            "method",
            "evidence.exact('x', 1 / (not control)).above(0)",
            "error",
            "in the control: ZeroDivisionError",
        ),
        (
            "method",
            "evidence.exact('x', 1); request.addfinalizer(lambda: 1 / 0)",
            "error",
            "ZeroDivisionError",
        ),
        ("theorem", "evidence.holds(False, 'n = 3')", "refuted", "n = 3"),
        ("theorem", "evidence.holds(True)", "inconclusive", "the control found no counterexample"),
    ],
)
def test_what_turns_a_run_red(project, kind, body, verdict, reason):
    project.write(
        f"@claim('p.c', kind={kind!r})\ndef test_it(evidence, control, request):\n    {body}"
    )
    assert project.run().ret == 1
    row = project.rows()["p.c"]
    assert row["verdict"] == verdict and reason in row["reason"]


def test_a_hypothesis_counterexample_is_red_and_shown(project):
    project.write("""
        from hypothesis import given, strategies as st
        @claim("p.c", kind="theorem")
        @given(x=st.integers())
        def test_it(evidence, x):
            evidence.holds(x < 17)
    """)
    assert project.run().ret == 1
    assert "x=17" in project.rows()["p.c"]["reason"]


def test_a_metric_pools_the_examples_of_a_property(project):
    project.write("""
        from hypothesis import given, strategies as st
        @claim("p.c", kind="method")
        @given(x=st.integers())
        def test_it(evidence, control, x):
            evidence.rate("r", {x: not control}).above(0.9)
    """)
    project.run()
    row = project.rows()["p.c"]
    assert (row["verdict"], row["control"]) == ("supported", "refuted")
    assert max(metric["n"] for metric in row["metrics"] if metric["name"] == "r") > 50


@pytest.mark.parametrize(
    "body",
    [
        "pytest.skip('no')",
        "pytest.xfail('no')",
        "evidence.rate('r', dict.fromkeys(range(9))).above(0)",
    ],
)
def test_fault_45_a_run_that_measured_nothing_fails(project, body):
    project.write(f"@claim('p.c', kind='model')\ndef test_it(evidence):\n    {body}")
    result = project.run()
    assert result.ret == 1 and "nothing was measured" in result.text


def test_control_in_a_fixture_is_refused_since_it_could_not_change(project):
    project.write("""
        @pytest.fixture
        def arm(control):
            return 0 if control else 1
        @claim("p.c", kind="method")
        def test_it(evidence, arm):
            evidence.exact("x", arm).above(0)
    """)
    project.run()
    assert "only as an argument of a test" in project.rows()["p.c"]["reason"]


def test_fault_11_draws_do_not_depend_on_order_or_selection(project):
    project.write("""
        import random, numpy
        @claim("p.c", kind="method")
        @pytest.mark.parametrize("name", ["first", "second"])
        def test_it(evidence, rng, name):
            evidence.exact("x", rng.random() + random.random() + numpy.random.random())
    """)

    def draws(*arguments):
        project.run(*arguments)
        return [row["metrics"][0]["value"] for row in project.rows().values()]

    both = draws()
    assert draws("-k", "second") == both[1:] != both[:1]
    assert draws("--claims-seed=1") != both


def test_long_work_shows_progress(project, monkeypatch):
    monkeypatch.setattr("paperclaims.reports.execution._SECONDS_BETWEEN_PROGRESS", 0)
    project.write("""
        from paperclaims.impl.progress import track
        @claim("p.c", kind="method")
        def test_it(evidence):
            evidence.exact("x", sum(track(range(3), "training")))
    """)
    assert "p.c: training 2/3" in project.run().text


def test_fault_43_odd_values_give_strict_json(project):
    project.write("""
        import numpy as np
        @claim("p.c", kind="method")
        def test_it(evidence):
            values = {np.int64(1): np.float32(2), "\\ud800": np.inf, "c": np.nan}
            evidence.mean("m", values).above(np.int64(0))
            evidence.note(odd="\\x1b[31m\\x00\\ud800")
    """)
    assert "\x1b[31m" not in project.run().text
    assert project.verdicts() == {"p.c": "inconclusive"}
    lines = (project.path / "claims-results" / "samples.jsonl").read_text().splitlines()
    assert [json.loads(line)["values"]["m"] for line in lines] == [2, None, None]


@pytest.mark.parametrize(
    ("arguments", "verdict", "reason"),
    [
        ("control", "inconclusive", "the control did not run"),
        ("control=False", "error", "no default"),
        ("subtests", "error", "subtests"),
    ],
)
def test_a_control_that_could_not_show_anything_gives_no_support(
    project, arguments, verdict, reason
):
    project.write(f"""
        @pytest.fixture
        def once():
            return iter(range(50))
        @claim("p.c", kind="method")
        def test_it(evidence, once, {arguments}):
            evidence.rate("r", dict.fromkeys(once, True)).above(0.5)
    """)
    project.run()
    row = project.rows()["p.c"]
    assert row["verdict"] == verdict and reason in row["reason"]
