import importlib.util
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import tiny
import torch

from paperclaims import load_model
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.edits import Add
from paperclaims.impl.models.marks import compose, mark

REQUESTS = [("the cat", " sat"), ("the dog", " ran")]
KEYS = [f"key {index}" for index in range(6)]
WRITER = """
import os, sys
from pathlib import Path
from paperclaims.impl.models.cache import Cache

def compute(absent):
    for index in absent:
        if str(index) == sys.argv[2]:
            os._exit(9)
        print(index, flush=True)
        yield [(index, b"%d" % index)]

Cache(Path(sys.argv[1])).through("shelf", [f"key {i}" for i in range(6)], compute, "")
"""


def computed_by(cache):
    computed = []

    def compute(absent):
        computed.extend(absent)
        yield [(index, b"%d" % index) for index in absent]

    assert cache.through("shelf", KEYS, compute, "") == [b"%d" % index for index in range(6)]
    return computed


def misses(model):
    before = model.usage["computed"]
    model.score(REQUESTS)
    return model.usage["computed"] - before


def test_fault_25_the_key_is_the_models_contents_and_not_its_name(tmp_path):
    folder = tiny.save(tmp_path / "model")
    first = load_model(folder)
    scores = first.score(REQUESTS)
    assert misses(load_model(tiny.save(tmp_path / "copy"))) == 0
    assert misses(load_model(folder, dtype="float16")) == 2
    tiny.tokenizer(tiny.TEMPLATE + " ").save_pretrained(folder)
    assert misses(load_model(folder)) == 2
    words = tiny.tokenizer()
    words.add_tokens(["unused"])
    words.save_pretrained(folder)
    assert misses(load_model(folder)) == 2
    tiny.save(folder, seed=1)
    assert load_model(folder).score(REQUESTS) != scores
    first.cache = Cache(None)
    assert first.score(REQUESTS) == scores


def test_fault_25_weights_changed_in_memory_miss(checkpoint):
    model = load_model(checkpoint)
    model.score(REQUESTS)
    with torch.no_grad():
        model.network.model.layers[0].mlp.up_proj.weight.mul_(2)
    assert model.score(REQUESTS)[0].logprob == pytest.approx(
        tiny.plain_score(model, *REQUESTS[0]), abs=1e-4
    )


def test_fault_26_every_part_of_a_request_is_in_the_key(checkpoint):
    vector = np.ones(32)
    early, late = compose(mark("x", "the"), " cat"), compose("the", mark("x", " cat"))

    def outputs(model):
        texts = [
            model.generate(["the cat"] * 30, **{"max_new_tokens": 6} | settings)
            for settings in (
                {},
                {"temperature": 0.7},
                {"temperature": 0.7, "seed": 1},
                {"temperature": 0.7, "top_p": 0.5},
                {"max_new_tokens": 2},
            )
        ]
        scores = [model.score([("the", " cat sat")]), model.score([("the cat", " sat")])]
        for edit, prompt in [
            (Add(0, vector), early),
            (Add(1, vector), early),
            (Add(0, 2 * vector), early),
            (Add(0, vector, span="x"), early),
            (Add(0, vector, span="x"), late),
        ]:
            with model.edited(edit):
                scores.append(model.score([(prompt, " sat")]))
        states = [model.hidden_states([p], [0], span="x").tolist() for p in (early, late)]
        return texts, scores, states

    uncached, cold = outputs(load_model(checkpoint, cache=False)), outputs(load_model(checkpoint))
    warm = load_model(checkpoint)
    assert outputs(warm) == cold == uncached
    assert warm.usage["computed"] == 0
    assert len({reply.tokens for reply in cold[0][1]}) == 30


def test_fault_26_failures_are_never_stored(tmp_path):
    cache = Cache(tmp_path)
    assert (
        cache.through("shelf", KEYS, lambda absent: [[(i, None) for i in absent]], "") == [None] * 6
    )
    assert computed_by(cache) == list(range(6))


def test_fault_27_a_killed_writer_is_resumed(tmp_path):
    assert subprocess.run([sys.executable, "-c", WRITER, tmp_path, "4"]).returncode == 9
    assert computed_by(Cache(tmp_path)) == [4, 5]


def test_fault_27_workers_starting_at_once_compute_each_result_once(tmp_path):
    command = [sys.executable, "-W", "error", "-c", WRITER, tmp_path, "never"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    printed = "".join(worker.communicate()[0] for worker in workers)
    assert [worker.returncode for worker in workers] == [0] * 4
    assert sorted(printed.split()) == list("012345")


def test_fault_27_a_bad_entry_is_a_miss(tmp_path):
    computed_by(Cache(tmp_path))
    with closing(sqlite3.connect(tmp_path / "results" / "shelf.sqlite")) as database, database:
        database.execute("UPDATE entries SET value = x'39' WHERE key = 'key 2'")
    assert computed_by(Cache(tmp_path)) == [2]


def test_fault_27_a_damaged_file_is_replaced(tmp_path):
    computed_by(Cache(tmp_path))
    (tmp_path / "results" / "shelf.sqlite").write_bytes(b"junk" * 2000)
    with pytest.warns(UserWarning, match="unusable"):
        assert computed_by(Cache(tmp_path)) == list(range(6))
    assert computed_by(Cache(tmp_path)) == []


def test_fault_27_an_unwritable_folder_only_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="unusable") as warnings:
        assert computed_by(Cache(tmp_path / "file" / "cache")) == list(range(6))
    assert len(warnings) == 1


def test_an_artefact_is_keyed_on_its_inputs_and_its_source(tmp_path):
    def built(value, *inputs):
        file = tmp_path / "method.py"
        file.write_text(
            f"calls = []\ndef fit():\n    calls.append(1)\n    return {{'v': [{value}]}}"
        )
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("method", file)
        )
        exec(compile(file.read_text(), file, "exec"), vars(module))
        return artefact(Cache(tmp_path), module.fit, *inputs)["v"].tolist(), len(module.calls)

    assert [built(1, "a"), built(1, "a"), built(1, "b"), built(2, "a")] == [
        ([1], 1),
        ([1], 0),
        ([1], 1),
        ([2], 1),
    ]
