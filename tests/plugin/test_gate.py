import json
import shutil

import pytest
import tiny

from paperclaims.cli import main

CLAIMS = """
def setting(name, default):
    return eval(os.environ.get(name, repr(default)))

@claim("p.works", kind="method", version=setting("VERSION", 1))
def test_works(evidence):
    exec(os.environ.get("BEFORE", ""))
    first, lost, silent = setting("FIRST", 0), setting("LOST", 0), setting("SILENT", 0)
    values = {f"q{first + n}": None if n < silent else lost <= n < 160 for n in range(200)}
    evidence.rate("accuracy", values, better="higher").above(setting("THRESHOLD", 0.5))
    evidence.samples(reply={item: "private words" for item in values})

@claim("p.weakness", kind="model")
def test_weakness(evidence):
    flips = {n: n < setting("FLIPS", 60) for n in range(100)}
    evidence.rate("flips", flips, better="lower").above(0.25)

@claim("q.exact", kind="method")
def test_exact(evidence):
    evidence.exact("cost", setting("COST", 1.0), better="lower").below(5)
"""


@pytest.fixture
def gated(project, monkeypatch):
    project.write(CLAIMS)
    assert project.run("--claims-save-baseline=base", "--claims-out=first").ret == 0

    def run(*arguments, **changes):
        for name, value in changes.items():
            monkeypatch.setenv(name, str(value))
        return project.run("--claims-baseline=base", *arguments)

    return run


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_failure_names_the_claim_the_change_and_the_items(gated, project, capsys):
    result = gated(LOST=12)
    assert result.ret == 1
    assert (
        "p.works: accuracy worsened from 0.8 to 0.74, a change of -0.06 [-0.095, -0.0238]"
        in result.text
    )
    assert "12 items got worse and 0 better: q0, q1," in result.text
    assert result.outlines[-1].startswith("FAILED: the gate")
    for baseline in ("base", "first"):
        assert main(["compare", baseline, "claims-results"]) == 1
        assert "accuracy worsened" in capsys.readouterr().out
    assert main(["compare", "claims-results", "first"]) == main(["compare", "first", "base"]) == 0


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "Smallest regression that this run could have seen: 0.035 in accuracy"),
        ({"LOST": 2, "THRESHOLD": 0.78}, "note: p.works: was supported, is now inconclusive"),
        ({"FLIPS": 2}, "improved: p.weakness: flips improved"),
        ({"COST": 0.5}, "improved: q.exact"),
    ],
)
def test_what_passes(gated, changes, said):
    result = gated(**changes)
    assert result.ret == 0 and said in result.text


@pytest.mark.parametrize(
    ("arguments", "changes", "said"),
    [
        ([], {"THRESHOLD": 0.95}, "was supported, is now refuted"),
        ([], {"SILENT": 30}, "accuracy (share missing) worsened"),
        ([], {"SILENT": 200}, "accuracy has no scored item any more"),
        ([], {"COST": 1.1}, "cost went from 1 to 1.1"),
        ([], {"COST": "float('nan')"}, "cost is NaN or infinite"),
        ([], {"BEFORE": "pytest.skip('gone')"}, "was supported, is now not_run"),
        ([], {"BEFORE": "1 / 0"}, "was supported, is now error"),
        ([], {"BEFORE": "evidence.require(0, 'no')"}, "accuracy is no longer measured"),
        ([], {"VERSION": 2}, "it has version 1 of the claim"),
        ([], {"FIRST": 50}, "accuracy has other data"),
        (["--claims-scale=smoke"], {}, "its scale is quick"),
        (["--claims-limit=9"], {}, "its limit is None"),
        (["--claims-baseline=absent"], {}, "does not exist"),
        (["--claims-baseline=."], {}, "is empty"),
    ],
)
def test_fault_45_each_failure_has_its_own_message(gated, arguments, changes, said):
    result = gated(*arguments, **changes)
    assert result.ret == 1 and "Gate failed" in result.text and said in result.text


@pytest.mark.parametrize(
    "selection",
    [["-k", "works"], ["test_paper.py::test_works"], ["--deselect=test_paper.py::test_exact"]],
)
def test_only_selected_claims_are_expected(gated, selection):
    assert gated(*selection).ret == 0


@pytest.mark.parametrize("selection", [[], ["test_paper.py"], ["-k", "works"]])
def test_fault_45_a_claim_deleted_from_a_selected_file_is_missing(gated, project, selection):
    project.write(CLAIMS.partition('@claim("q.exact"')[0])
    result = gated(*selection)
    assert result.ret == 1 and "q.exact: was supported, is missing" in result.text


def test_fault_45_a_deleted_file_is_missing_unless_other_tests_were_asked_for(
    gated, project, monkeypatch
):
    project.write("def test_unit(): pass", "unit/test_unit.py")
    (project.path / "test_paper.py").unlink()
    monkeypatch.setenv("PAPERCLAIMS_BASELINE", "base")
    assert "p.works: was supported, is missing" in project.run().text
    assert project.run("unit").ret == 0


def test_a_baseline_holds_no_text(gated, project):
    files = contents(project.path / "base")
    assert sorted(files) == ["p.json", "q.json"]
    assert b"private words" not in files["p.json"] and b'"q17":1.0' in files["p.json"]


@pytest.mark.parametrize(
    ("arguments", "before"),
    [
        ([], "pytest.exit('interrupted')"),
        ([], "1 / 0"),
        ([], "pytest.skip('gone')"),
        (["-k", "works", "--claims-scale=smoke"], ""),
        (["-k", "nothing"], ""),
        (["--claims-baseline=base"], "os.environ['LOST'] = '50'"),
    ],
)
def test_fault_45_a_partial_or_failed_run_leaves_the_baseline_alone(
    gated, project, monkeypatch, arguments, before
):
    saved = contents(project.path / "base")
    monkeypatch.setenv("BEFORE", before)
    monkeypatch.setenv("LOST", "0")
    result = project.run("--claims-save-baseline=base", *arguments)
    assert result.ret != 0 and "was not saved" in result.text
    assert contents(project.path / "base") == saved


def test_saving_a_selection_keeps_the_other_claims(gated, project, monkeypatch):
    monkeypatch.setenv("LOST", "50")
    assert project.run("--claims-save-baseline=base", "-k", "works").ret == 0
    assert "Gate passed: 3 claims" in gated().text


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        ("base/p.json", lambda text: text[:200], "is damaged"),
        (
            "base/p.json",
            lambda text: text.replace('"format": 1', '"format": 2'),
            "upgrade paperclaims",
        ),
        ("first/samples.jsonl", lambda text: text.partition("\n")[2], "is not the one written"),
        (
            "first/results.json",
            lambda text: text.replace('"complete": true', '"complete": false'),
            "did not finish",
        ),
    ],
)
def test_a_damaged_baseline_fails(gated, project, file, change, said):
    (project.path / file).write_text(change((project.path / file).read_text()))
    result = gated(f"--claims-baseline={file.partition('/')[0]}")
    assert result.ret == 1 and said in result.text


def test_a_baseline_checked_out_on_windows_still_opens(gated, project):
    for file in [*(project.path / "base").iterdir(), *(project.path / "first").glob("*.json*")]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert gated().ret == gated("--claims-baseline=first").ret == 0


def test_one_model_is_compared_with_another_whatever_they_are_called(project, checkpoint, tmp_path):
    project.write("""
        @claim("p.c", kind="model")
        def test_it(model, trivia, evidence):
            scores = model.score([(q.question, " Paris") for q in trivia.sample(40)])
            values = {q.id: score.logprob for q, score in zip(trivia, scores)}
            evidence.mean("logprob", values, better="higher").below(0)
    """)
    same, worse = (
        shutil.copytree(checkpoint, tmp_path / "renamed"),
        tiny.save(tmp_path / "worse", initializer_range=1.0),
    )
    assert project.run(f"--claims-model={checkpoint}", "--claims-save-baseline=base").ret == 0
    assert project.run(f"--claims-model={same}", "--claims-baseline=base").ret == 0
    assert (
        "p.c[worse-capitals]: logprob worsened"
        in project.run(f"--claims-model={worse}", "--claims-baseline=base").text
    )

    def with_data(right, *arguments):
        rows = [{"id": n, "question": f"{n}?", "right": right, "wrong": "b"} for n in range(9)]
        (project.path / "mine.json").write_text(json.dumps(rows))
        return project.run(f"--claims-model={same}", "--claims-data=trivia=mine.json", *arguments)

    assert "the baseline used other data" in with_data("a", "--claims-baseline=base").text
    with_data("a", "--claims-save-baseline=own")
    assert "it used other data (trivia)" in with_data("c", "--claims-baseline=own").text


def test_last_failed_runs_neither_miss_nor_drop_claims(gated, project, monkeypatch):
    project.pytester.makeini("[pytest]\naddopts = --import-mode=importlib")
    gated(BEFORE="1 / 0")
    assert gated("--lf", "--claims-save-baseline=base", BEFORE="").ret == 0
    assert "Gate passed: 3 claims" in gated().text


def test_a_skipped_module_keeps_its_baseline(gated, project):
    saved = contents(project.path / "base")
    project.write("pytest.importorskip('absent')")
    project.write(
        "@claim('r.c', kind='method')\ndef test_it(evidence): evidence.exact('x', 1)",
        "test_other.py",
    )
    assert "its file was skipped" in project.run("--claims-save-baseline=base").text
    assert contents(project.path / "base") == saved


def test_a_run_from_a_subfolder_expects_only_its_claims(project, monkeypatch):
    (project.path / "tox.ini").unlink()
    for name in "ab":
        source = f"@claim('{name}.c', kind='theorem')\ndef test_it(evidence): evidence.holds(1)"
        project.write(source, f"{name}/test_{name}.py")
    project.run("--claims-save-baseline=base")
    monkeypatch.chdir("a")
    assert project.run("--claims-baseline=../base", "--claims-save-baseline=../base").ret == 0
    assert sorted(contents(project.path / "base")) == ["a.json", "b.json"]


def test_a_baseline_keeps_items_only_of_gated_metrics(project, monkeypatch):
    project.write("""
        @claim("p.c", kind="method")
        def test_it(evidence):
            values = {f"q{n}": n for n in range(9)}
            evidence.mean("gated", values, better="higher").above(0)
            evidence.mean("shown", values, better=os.environ.get("BETTER"))
    """)
    project.run("--claims-save-baseline=base")
    assert (project.path / "base/p.json").read_text().count("q8") == 1
    monkeypatch.setenv("BETTER", "lower")
    result = project.run("--claims-baseline=base")
    assert result.ret == 0 and "shown was not gated in the baseline" in result.text
