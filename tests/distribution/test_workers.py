import os
import re
import subprocess
import sys
import time

import pytest
from joblib import cpu_count
from mock_server import reply

CLAIMS = """
import numpy as np

@claim("p.c", kind="method")
@pytest.mark.parametrize("cell", range(6))
def test_it(evidence, rng, cell):
    if str(cell) == os.environ.get("CRASH"):
        os._exit(1)
    values = rng.normal(size=60) - float(os.environ.get("DROP", 0)) * (cell == 2)
    evidence.mean("m", dict(enumerate(values)), better="higher").above(np.float64(-1))
    evidence.samples(text={0: "\\ud800"})
"""


def timeless(rows):
    return [(name, row | {"seconds": 0}) for name, row in rows.items()]


def test_fault_37_serial_and_parallel_runs_give_equal_results_and_gates(project, monkeypatch):
    project.write(CLAIMS)
    project.run("--claims-out=base")
    monkeypatch.setenv("DROP", "0.5")
    assert project.run("--claims-out=serial", "--claims-baseline=base").ret == 1
    assert project.run("-n2", "--claims-out=parallel", "--claims-baseline=base").ret == 1
    assert timeless(project.rows("parallel")) == timeless(project.rows("serial"))
    assert project.results("parallel")["run"]["gate"] == project.results("serial")["run"]["gate"]
    assert (project.path / "parallel/samples.jsonl").read_text() == (
        project.path / "serial/samples.jsonl"
    ).read_text()


@pytest.mark.parametrize("mode", ["load", "loadgroup"])
def test_fault_38_each_claim_has_one_row_when_a_worker_dies(project, monkeypatch, mode):
    project.write(CLAIMS + "\npytestmark = pytest.mark.xdist_group('all')")
    monkeypatch.setenv("CRASH", "1")
    assert project.run("-n2", f"--dist={mode}", "--max-worker-restart=1").ret == 1
    rows = project.results()["claims"]
    assert [row["cell"] for row in rows] == list("012345")
    assert "crashed" in rows[1]["reason"] and rows[0]["verdict"] == "supported"
    if mode == "load":
        assert [row["verdict"] for row in rows].count("error") == 1


def test_fault_39_workers_share_the_cores_and_build_an_artefact_once(project):
    project.write("""
        import time, numpy, threadpoolctl
        from paperclaims.impl.models.artefacts import artefact
        from paperclaims.impl.models.cache import Cache

        def fit():
            print(1, file=open("built", "a"), flush=True)
            time.sleep(0.5)
            return {"v": [1]}

        @claim("p.c", kind="method")
        @pytest.mark.parametrize("cell", range(4))
        def test_it(evidence, cell, request):
            executor = request.config.pluginmanager.get_plugin("paperclaims-executor")
            executor._last_said = -99
            artefact(Cache.at(True), fit)
            threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            evidence.exact("threads", max(int(os.environ["OMP_NUM_THREADS"]), *threads))
            evidence.note(worker=os.getpid())
    """)
    assert "fitting 1/1" in project.run("-n2").text
    rows = project.rows().values()
    assert len({row["setting"]["worker"] for row in rows}) == 2
    assert max(row["metrics"][0]["value"] for row in rows) <= max(1, cpu_count() // 2)
    assert (project.path / "built").read_text() == "1\n"


def test_fault_39_the_endpoint_limit_holds_for_the_whole_run(project, server):
    server.answer = lambda *_: time.sleep(0.05) or reply()
    project.write("""
        @claim("p.c", kind="model")
        @pytest.mark.parametrize("cell", range(4))
        def test_it(model, evidence, cell):
            replies = model.generate([f"{cell} {n}" for n in range(12)])
            evidence.rate("ok", {n: r.text == "ok" for n, r in enumerate(replies)}).above(0.5)
    """)
    result = project.run("-n2", f"--claims-model={server.spec}", "--claims-concurrency=3")
    assert result.ret == 0 and 2 <= server.most_in_flight <= 3
    assert "used 2,400 prompt tokens and 48 completion tokens" in result.text


def test_a_paper_stays_on_one_worker_until_nothing_else_is_left(project):
    project.write("import time\n" + "".join(
        f"@claim('{name}.c', kind='method')\n@pytest.mark.parametrize('cell', range({cells}))\n"
        f"def test_{name}(evidence, cell):\n    time.sleep(0.05)\n"
        f"    evidence.exact('worker', os.getpid())\n"
        for name, cells in [("a", 5), ("b", 5), ("c", 60)]
    ))  # fmt: skip
    project.run("-n2")
    workers = {name: set() for name in "abc"}
    for row in project.rows().values():
        workers[row["id"][0]].add(row["metrics"][0]["value"])
    assert [len(found) for found in workers.values()] == [1, 1, 2]
    assert workers["a"] != workers["b"]


def test_the_longest_papers_start_first(project):
    project.write("import time\n" + "".join(
        f"@claim('{name}.c', kind='method')\ndef test_{name}(evidence):\n"
        f"    print('{name}', file=open('order', 'a'), flush=True)\n"
        f"    time.sleep({seconds})\n    evidence.exact('x', 1).above(0)\n"
        for name, seconds in [("short", 0), ("medium", 0.1), ("long", 0.2), ("longest", 0.3)]
    ))  # fmt: skip
    project.run("--claims-save-baseline=base")
    (project.path / "order").unlink()
    project.run("-n2", "--claims-baseline=base")
    assert set((project.path / "order").read_text().split()[:2]) == {"longest", "long"}


def test_fault_40_collection_is_stable_and_loads_no_model(tmp_path):
    script = (
        "import sys, pytest\n"
        "pytest.main(['--pyargs', 'paperclaims.suites', '--collect-only', '-q',"
        " '--claims-model=./absent', '--claims-scale=standard', '-p', 'no:cacheprovider'])\n"
        "print('transformers' in sys.modules)"
    )

    def collected(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        lines = subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
        ).splitlines()
        return [line for line in lines if "::" in line], lines[-1]

    first = collected("1")
    assert first == collected("2") and len(first[0]) > 6 and first[1] == "False"
    # Hypothesis keeps a folder of its own wherever a property is collected.
    assert {path.name for path in tmp_path.iterdir()} <= {".hypothesis"}


@pytest.fixture
def socket_workers(tmp_path):
    """Two execnet servers on loopback, each in its own folder with its own copy of the claims."""
    servers, specs = [], []
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
    for name in "ab":
        folder = tmp_path / name
        folder.mkdir()
        (folder / "remote_claims.py").write_text(
            "import os\nfrom paperclaims import claim\nimport pytest\n"
            "@claim('p.c', kind='method')\n@pytest.mark.parametrize('cell', range(4))\n"
            "def test_it(trivia, evidence, cell):\n"
            "    evidence.rate('r', {q.id: True for q in trivia}).above(0.5)\n"
            "    evidence.note(folder=os.getcwd())\n"
        )
        (folder / "mine.csv").write_text(
            "question,right,wrong\n" + "".join(f"{n}?,a,b\n" for n in range(9))
        )
        environment = os.environ | {"PYTHONPATH": str(folder)}
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        servers.append(server)
        port = re.search(r"(\d+)\)", server.stdout.readline())[1]
        specs.append(f"--tx=socket=127.0.0.1:{port}//chdir={folder}")
    yield specs
    for server in servers:
        server.kill()
        server.communicate()


def test_fault_41_remote_workers_need_no_shared_disk(project, socket_workers, tmp_path):
    arguments = [
        "-d",
        *socket_workers,
        "--pyargs",
        "remote_claims",
        "--claims-data=trivia=mine.csv",
    ]
    assert project.run(*arguments, process=True).ret == 0
    assert {row["setting"]["folder"] for row in project.rows().values()} == {
        str(tmp_path / "a"),
        str(tmp_path / "b"),
    }
    assert not list(tmp_path.rglob("results.json"))
    with (tmp_path / "b" / "mine.csv").open("a") as file:
        file.write("another?,a,b\n")
    result = project.run(*arguments, process=True)
    assert result.ret == 1 and "remote_claims.py was not the same throughout the run" in result.text
