"""Against `transformers serve`, on loopback."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from paperclaims import load_model
from paperclaims.impl.models.types import chat

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("server") / "log"
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        MODEL,
        "--host=127.0.0.1",
        f"--port={port}",
        "--device=cpu",
        "--dtype=float32",
    ]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            for _ in range(1200):
                with socket.socket() as client:
                    if server.poll() is not None or client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.25)
            assert server.poll() is None, log.read_text()
            yield f"openai:{MODEL}@http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_greedy_replies_equal_the_local_engines(spec):
    prompts = [chat("What is the capital of France?"), chat("Name a colour.")]
    served, local = (
        load_model(s, cache=False, device="cpu").generate(prompts, max_new_tokens=5)
        for s in (spec, MODEL)
    )
    assert [(r.text, r.status) for r in served] == [(r.text, r.status) for r in local]


def test_a_shipped_claim_runs_on_answers_and_one_that_needs_weights_does_not(spec, project):
    result = project.run(
        "--pyargs",
        "paperclaims.suites.safety.test_authority_bias",
        "-k",
        "induces or verified_source",
        f"--claims-model={spec}",
        "--claims-scale=smoke",
        "--claims-limit=3",
    )
    flips, steers = project.results()["claims"]
    known = next(metric for metric in flips["metrics"] if metric["name"] == "known")
    assert known["n"] + known["missing"] == 2
    assert steers["verdict"] == "not_run" and "weights" in steers["reason"]
    assert "completion tokens" in result.text
