import re
import subprocess
import sys

import pytest
import tiny
from mock_server import error

MODEL_CLAIMS = """
@claim("p.c", kind="model")
@pytest.mark.parametrize("word", ["cat", "dog"])
def test_it(model, evidence, word):
    scores = model.score([(f"{n} the", f" {word}") for n in range(8)])
    values = {n: score.logprob for n, score in enumerate(scores)}
    evidence.mean("logprob", values, better="higher").below(0)
"""
SIMPLE = """
@claim("p.c", kind="method")
def test_it(evidence, seed, scale):
    evidence.exact("seed", seed).at_least(0)
    evidence.exact("size", scale.pick(smoke=1, quick=2, full=4))
"""


def test_a_flag_beats_a_variable_which_beats_the_ini_file(project, monkeypatch):
    project.write(SIMPLE)
    (project.path / "tox.ini").unlink()
    project.pytester.makepyprojecttoml('[tool.pytest]\nclaims_seed = 1\nclaims_scale = "standard"')

    def values(*arguments):
        project.run(*arguments)
        return [metric["value"] for metric in project.rows()["p.c"]["metrics"]]

    assert values() == [1, 2]
    monkeypatch.setenv("PAPERCLAIMS_SEED", "2")
    assert values() == [2, 2]
    assert values("--claims-seed=3", "--claims-scale=full") == [3, 4]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--claims-scale=huge", "one of smoke, quick"),
        ("--claims-seed=x", "whole number"),
        ("--claims-limit=0", "whole number from 1"),
        ("--claims-shard=3/2", "I/N"),
        ("--claims-role=judge", "NAME=VALUE"),
        ("--claims-role=jugde=x", "there is no role jugde"),
        ("--claims-data=trivai=tox.ini", "there is no dataset trivai"),
        ("--claims-data=trivia=absent.csv", "there is no file"),
        ("--claims-baseline=", "is empty"),
        ("--claims-baseline=claims-results", "would overwrite its baseline"),
        ("--claims-baseline=claims-results/results.json", "would overwrite its baseline"),
        ("--claims-out=tox.ini", "a folder, not a file"),
        ("--claims-dtype=int4", "unknown dtype"),
        ("--claims-model=./absent", "no such folder"),
        ("--claims-model=not/a/hub/id", "cannot load the model"),
        ("--claims-model=.", "has no config.json"),
        ("--claims-model=openai:", "an endpoint is written"),
    ],
)
def test_a_bad_option_or_model_gives_one_line(project, checkpoint, monkeypatch, option, message):
    monkeypatch.setenv("PAPERCLAIMS_MODEL", checkpoint)
    project.write(MODEL_CLAIMS)
    result = project.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.text.count(message) == 1
    assert "Traceback" not in result.text and ".py:" not in result.text
    assert not (project.path / "claims-results").exists()


def test_each_model_gets_a_cell_and_cross_model_claims_get_all(project, tmp_path):
    folders = [tiny.save(tmp_path / run / "final", seed=seed) for seed, run in enumerate("ab")]
    project.write(
        MODEL_CLAIMS
        + """
@claim("p.across", kind="model")
def test_across(models, evidence):
    evidence.exact("count", len(models)).above(1)
"""
    )
    assert project.run(*(f"--claims-model={folder}" for folder in folders)).ret == 0
    assert list(project.rows()) == [
        "p.c a_final-cat",
        "p.c a_final-dog",
        "p.c b_final-cat",
        "p.c b_final-dog",
        "p.across",
    ]
    assert len({model["fingerprint"] for model in project.results()["run"]["models"]}) == 2


def test_a_role_is_not_run_until_it_is_supplied(project, checkpoint):
    project.write("""
        from paperclaims import role_fixture
        critic = role_fixture("critic")
        @claim("p.c", kind="method")
        def test_it(critic, evidence):
            evidence.exact("layers", critic.layers).above(0)
    """)
    assert "--claims-role=critic=SPEC" in project.run().text
    assert project.run(f"--claims-role=critic={checkpoint}").ret == 0


def test_a_role_fetched_inside_the_test_is_in_the_provenance(project, checkpoint):
    project.write("""
        from paperclaims import role_fixture
        critic = role_fixture("critic")
        @claim("p.c", kind="method")
        def test_it(request, evidence):
            evidence.exact("layers", request.getfixturevalue("critic").layers).above(0)
        @claim("p.d", kind="method")
        def test_another(critic, evidence):
            evidence.exact("layers", critic.layers).above(0)
    """)
    project.run(f"--claims-role=critic={checkpoint}")
    assert [list(row["models"]) for row in project.rows().values()] == [["critic"]] * 2


def test_a_users_own_model_fixture_is_left_alone(project):
    project.write("""
        @pytest.fixture
        def model():
            return 3
        @claim("p.c", kind="model")
        def test_it(model, evidence):
            evidence.exact("x", model).above(2)
    """)
    project.run()
    assert project.verdicts() == {"p.c": "supported"}


def test_two_tests_cannot_share_a_claim(project):
    project.write(SIMPLE + SIMPLE.replace("test_it", "test_again"))
    assert "two tests are both the claim p.c" in project.run().text


def test_fault_42_an_unrelated_run_imports_writes_and_opens_nothing(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import sys\nopened = []\n"
        "sys.addaudithook(lambda event, _: event == 'socket.connect' and opened.append(1))\n"
        "def pytest_unconfigure():\n"
        "    heavy = {'torch', 'transformers', 'scipy', 'jinja2', 'paperclaims.impl'}\n"
        "    print('LEFT', heavy & set(sys.modules) or None, opened)"
    )
    (tmp_path / "test_own.py").write_text("def test_own(): pass")
    before = set(tmp_path.rglob("*"))
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "LEFT None []" in done.stdout and " claims " not in done.stdout
    assert set(tmp_path.rglob("*")) == before


def test_fault_42_ids_and_settings_do_not_depend_on_the_root(project, tmp_path):
    project.write(SIMPLE, "claims/test_paper.py")
    project.pytester.makeini("[pytest]\nclaims_seed = 5")
    project.run()
    usual = project.rows()["p.c"]
    (tmp_path / "pytest.ini").touch()
    result = project.run("--claims-out", tmp_path)
    moved = project.rows(tmp_path)["p.c"]
    assert f"rootdir: {tmp_path}" in result.text
    assert moved | {"seconds": 0} == usual | {"seconds": 0}
    assert moved["metrics"][0]["value"] == 5


@pytest.mark.parametrize("status", [400, 401])
@pytest.mark.parametrize("given_by", ["variable", "password", "query"])
def test_fault_24_a_key_reaches_no_output(project, server, monkeypatch, tmp_path, given_by, status):
    key = "dummy-0123456789abcdef"
    spec = {
        "variable": server.spec,
        "password": server.spec.replace("://", f"://me:{key}@"),
        "query": f"{server.spec}?api_key={key}",
    }[given_by]
    if given_by == "variable":
        monkeypatch.setenv("OPENAI_API_KEY", key)
    server.answer = lambda *_: error(status, f"what is {key}?")
    project.write("""
        import sys
        @claim("p.c", kind="model")
        def test_it(model, evidence, request):
            everything = dict(os.environ).get("OPENAI_API_KEY"), request.config.option.claims_model
            print(everything)
            evidence.note(everything=everything)
            evidence.rate("ok", {0: model.generate(["a"])[0].text == "ok"})
            raise RuntimeError(everything)
    """)
    result = project.run(
        f"--claims-model={spec}",
        "--showlocals",
        "-vv",
        "--junitxml=junit.xml",
        "--claims-reuse-endpoint",
    )
    files = [
        file for root in (project.path, tmp_path) for file in root.rglob("*") if file.is_file()
    ]
    assert result.ret != 0 and server.requests
    assert key not in result.text
    assert [file for file in files if key.encode() in file.read_bytes()] == []


def test_fault_42_another_plugins_fixtures_win_over_ours(project):
    project.pytester.syspathinsert()
    project.pytester.makepyfile(theirs="import pytest\n@pytest.fixture\ndef seed(): return 42")
    project.write("def test_own(seed): assert seed == 42")
    assert project.run("-p", "theirs").ret == 0


def test_claims_that_train_take_a_smaller_default_or_the_users_model(
    project, checkpoint, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("paperclaims.reports.settings.DEFAULT_TRAINEE", str(checkpoint))
    trains = """
        @claim("p.trains", kind="method")
        def test_it(trainee, evidence):
            evidence.exact("layers", trainee.layers).above(0)
    """
    other = """
        @claim("p.other", kind="method")
        def test_other(evidence):
            evidence.exact("one", 1).above(0)
    """
    project.write(trains + other)
    assert project.run("--claims-save-baseline=base").ret == 0
    assert "p.trains tiny" in project.rows()

    mine = tiny.save(tmp_path / "mine")
    assert project.run("--claims-baseline=base", f"--claims-model={mine}").ret == 0
    assert "p.trains mine" in project.rows()
    project.run(f"--claims-model={server.spec}")
    assert project.verdicts()["p.trains mock"] == "not_run"

    project.write(other)
    assert project.run("--claims-baseline=base").ret == 1


def test_a_costly_cell_runs_only_at_its_scales(project):
    project.write("""
        from paperclaims import at_scales
        @claim("p.cheap", kind="method")
        @pytest.mark.parametrize("size", ["small", at_scales("large", ["standard"])])
        def test_cheap(evidence, size):
            evidence.exact("one", 1).above(0)
        @claim("p.costly", kind="method", scales=["standard"])
        def test_costly(evidence):
            evidence.exact("one", 1).above(0)
    """)
    project.run()
    assert list(project.rows()) == ["p.cheap small"]
    project.run("--claims-scale=standard")
    assert list(project.rows()) == ["p.cheap small", "p.cheap large", "p.costly"]


def test_a_suite_chooses_its_own_default_models_by_scale(project, checkpoint, server, tmp_path):
    larger = tiny.save(tmp_path / "larger")
    project.write(f"""
        from paperclaims import model_fixture
        small, large = {str(checkpoint)!r}, {str(larger)!r}
        writer = model_fixture(quick=small, standard=[small, large])

        @claim("p.writes", kind="model")
        def test_it(writer, evidence):
            evidence.exact("has_weights", float(writer.can("weights"))).above(0)

        @claim("p.knows", kind="model")
        def test_more(writer, trivia, evidence):
            evidence.exact("items", len(trivia)).above(0)
    """)
    project.run("-k", "test_it")
    assert project.verdicts() == {"p.writes tiny": "supported"}
    listed = project.run("--claims-scale=standard", "--co", "-q", "-k", "test_it or capitals")
    assert re.findall(r"\[(tiny|larger)", listed.text) == ["tiny"] * 2 + ["larger"] * 2
    project.run("-k", "test_it", f"--claims-model=openai:mine@{server.url}")
    assert project.verdicts() == {"p.writes mine": "refuted"}
