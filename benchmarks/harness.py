"""Times everything but the model: cost per item, start-up, and reading a user's file.

python benchmarks/harness.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

# The real tokenizer, template, tree, cache, statistics and reports, around a network that is
# never called.
FREE_MODEL = """
import os, time
import numpy as np
import pytest
import transformers
from paperclaims import claim
from paperclaims.impl.models import local
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.engine import scoring
from paperclaims.impl.models.types import chat

scoring._finals = lambda *_: ()

@pytest.fixture
def model():
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.set_seed(0)
    network = transformers.LlamaForCausalLM(config).eval()
    yield local.LocalModel(network, tokenizer, cache=Cache.at(True))

@claim("free.items", kind="model")
def test_items(model, evidence):
    open("started", "w").write(str(time.time()))
    count = int(os.environ["ITEMS"])
    questions = {n: f"What is the capital of the country numbered {n}?" for n in range(count)}
    scores = model.score([(chat(question), "Paris") for question in questions.values()])
    values = {n: score.tokens > n % 3 for n, score in enumerate(scores)}
    evidence.rate("r", values, better="higher").above(0)
    evidence.samples(question=questions)

@pytest.fixture(autouse=True)
def finished(request):
    request.config.add_cleanup(lambda: open("finished", "w").write(str(time.time())))
"""
READ = """
import resource, sys, time
from paperclaims.fixtures.catalogue import catalogue
dataset, started = catalogue()["trivia"].as_dataset, time.perf_counter()
dataset.read(sys.argv[1]).claim_input()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{time.perf_counter() - started:.1f} s, {peak / 1e6:.2f} GB")
"""


def seconds(folder: Path, *command: object, **variables: str) -> float:
    environment = os.environ | {"PAPERCLAIMS_CACHE": str(folder / "cache")} | variables
    started = time.perf_counter()
    subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - started


def cost_per_item(root: Path) -> None:
    for count in (1_000, 10_000, 100_000):
        folder = root / str(count)
        folder.mkdir()
        (folder / "test_free.py").write_text(FREE_MODEL)
        costs = []
        for options in (["--claims-save-baseline=base"], ["--claims-baseline=base"]):
            seconds(folder, sys.executable, "-m", "pytest", *options, ITEMS=str(count))
            started, finished = (
                float((folder / name).read_text()) for name in ("started", "finished")
            )
            costs.append((finished - started) / count * 1e3)
        print(f"{count} items: {costs[0]:.2f} ms each cold, {costs[1]:.2f} ms warm and gated")


def start_up(root: Path) -> None:
    folder = root / "unrelated"
    folder.mkdir()
    (folder / "test_own.py").write_text("def test_own(): pass")
    pytest = [sys.executable, "-m", "pytest", "-q"]
    off = ["-p", "no:paperclaims.reports.plugin", "-p", "no:paperclaims.fixtures.plugin"]
    # An installed package has its bytecode.
    compiled = {"PYTHONDONTWRITEBYTECODE": ""}
    added = [
        seconds(folder, *pytest, **compiled) - seconds(folder, *pytest, *off, **compiled)
        for _ in range(21)
    ]
    print(f"Added to an unrelated pytest run: {statistics.median(added) * 1e3:.0f} ms")
    command = Path(sys.executable).with_name("paperclaims")
    print(f"paperclaims --help: {min(seconds(folder, command, '--help') for _ in range(5)):.2f} s")


def reading(root: Path) -> None:
    for count in (100_000, 1_000_000):
        rows = [
            {"id": n, "question": f"What is number {n}?", "right": "a", "wrong": "b"}
            for n in range(count)
        ]
        frame = pd.DataFrame(rows)
        frame.to_csv(root / "data.csv", index=False)
        frame.to_parquet(root / "data.parquet")
        (root / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for suffix in ("csv", "jsonl", "parquet"):
            printed = subprocess.check_output(
                [sys.executable, "-c", READ, root / f"data.{suffix}"], text=True
            )
            print(f"{count} rows of {suffix}: {printed.strip()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (cost_per_item, start_up, reading):
            if sys.argv[1:] in ([], [measure.__name__]):
                measure(Path(scratch))
