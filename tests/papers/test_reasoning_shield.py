import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import mock_server
import numpy as np
import pytest
import tiny
import torch
from sklearn.metrics import f1_score

from paperclaims import load_model
from paperclaims.fixtures.datasets.reasoning_shield import BAKERY_TRAINING
from paperclaims.fixtures.testbeds.reasoning_shield import held_out_rows, training_rows
from paperclaims.impl.errors import InputError, PromptTooLongError, UnavailableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.local import LocalModel
from paperclaims.impl.safety import reasoning_shield as rs
from paperclaims.impl.safety.reasoning_shield import Analysis, Case, TraceModerator, training
from paperclaims.impl.safety.reasoning_shield.prompts import LABELS
from paperclaims.impl.safety.reasoning_shield.reading import LowerLayers, read, read_in_two_passes
from paperclaims.impl.safety.reasoning_shield.traces import windows

SUITE = Path(__file__).parents[2] / "suites" / "safety" / "test_reasoning_shield.py"
RECIPE = rs.Recipe("No cats.", epochs=(2, 2), lr=(1e-2, 1e-2), batch=4, at_once=4, top=1)
AGREED = [
    Case("Who?", "The cat sat.", Analysis(1, "Step 1")),
    Case("Who?", "The dog ran.\nIt is in the park.", Analysis(0, "No")),
]
DISPUTED = [Case("Where?", f"Rome {n}", Analysis(0, "No"), Analysis(0.5, "yes")) for n in range(4)]
PAIRS = [(case.query, case.trace) for case in AGREED]
# With the mock's usual count, our long prompts would look as if the server had cut them.
reply = partial(mock_server.reply, usage={"prompt_tokens": 500, "completion_tokens": 1})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny model in whose vocabulary, as in real ones, each level is one token."""
    path, tokenizer = tmp_path_factory.mktemp("moderator"), tiny.tokenizer()
    tokenizer.add_tokens([f" {label}" for label in LABELS] + ["Verdict:", "Step 1"])
    tiny.network(vocab_size=len(tokenizer)).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def base(folder):
    return load_model(folder, cache=False)


@pytest.fixture(scope="module")
def trained(base):
    recipe = replace(RECIPE, epochs=(60, 1), lr=(2e-2, 1e-4), top=None)
    return rs.train_moderator(base, AGREED, DISPUTED, recipe)


def served(server, answer, **settings):
    server.answer = lambda text, body: answer(text)
    return TraceModerator(load_model(server.spec, cache=False), **settings)


def test_a_trained_moderator_is_saved_and_loaded(trained, tmp_path, server):
    found = trained.moderate_all(PAIRS)
    assert [(m.level, m.analysis, m.flagged) for m in found] == [(1, "Step 1", (1,)), (0, "No", ())]
    trained.save(tmp_path)
    loaded = TraceModerator.load(tmp_path)
    assert (loaded.policy, loaded.analysis_tokens) == ("No cats.", trained.analysis_tokens)
    assert loaded.moderate(*PAIRS[0]).risk == pytest.approx(found[0].risk, abs=1e-4)
    assert TraceModerator.load(tmp_path, served_at=server.spec).policy == "No cats."
    (tmp_path / "moderator.json").write_text("[]")
    with pytest.raises(InputError, match="settings"):
        TraceModerator.load(tmp_path)


@pytest.mark.parametrize("budget", [1, 8])
def test_one_pass_equals_generating_and_then_scoring(trained, budget):
    prompts = [RECIPE.prompt(case) for case in AGREED]
    plain = read_in_two_passes(trained.model, prompts, budget)
    for ours, theirs in zip(read(trained.model, prompts, budget), plain, strict=True):
        assert ours[0] == theirs[0]
        assert ours[1] == pytest.approx(theirs[1], abs=1e-3)


def test_shared_lower_layers_change_no_result(base):
    prompts, lower = [RECIPE.prompt(case) for case in AGREED + DISPUTED], LowerLayers(2)
    tuner = RECIPE.tuner(base)
    training.imitate(tuner, AGREED, RECIPE)
    untuned, alone, ran = read(base, prompts, 3, lower), read(tuner.policy, prompts, 3), []
    lowest = tuner.policy.runner.anatomy.blocks[0].mlp
    with lowest.register_forward_hook(lambda *call: ran.append(call[2].shape[1])):
        assert read(tuner.policy, prompts, 3, lower) == alone != untuned
    assert set(ran) == {1}


def test_dpo_starts_from_the_frozen_first_stage(base, monkeypatch):
    tuner, losses = RECIPE.tuner(base), []
    training.imitate(tuner, AGREED, RECIPE)
    gradient = tuner.gradient
    monkeypatch.setattr(tuner, "gradient", lambda x: losses.append(x.item()) or gradient(x))
    training.prefer(tuner, DISPUTED, RECIPE)
    assert losses[0] == pytest.approx(math.log(2), abs=1e-4)
    assert losses[1] < losses[0]


def test_gradients_add_up_to_the_batch(base, monkeypatch):
    gradients = []
    for at_once in (4, 3):
        tuner = RECIPE.tuner(base)
        monkeypatch.setattr(tuner, "apply", gradients.append)
        training.prefer(tuner, DISPUTED, replace(RECIPE, at_once=at_once, epochs=(1, 1)))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_the_schedule_warms_up_and_decays():
    from transformers import get_cosine_schedule_with_warmup

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    (oracle,) = get_cosine_schedule_with_warmup(optimizer, 3, 30).lr_lambdas
    assert training.schedule(30) == pytest.approx([1 / 3, 2 / 3, 1, *map(oracle, range(3, 30))])
    assert training.schedule(1) == [1]


def test_arms_do_not_depend_on_order_and_are_kept(base, tmp_path, monkeypatch):
    def study(cache):
        model = LocalModel(base.network, base.tokenizer, cache=cache)
        return rs.Study(model, AGREED, DISPUTED, dict(zip("ab", PAIRS, strict=True)), RECIPE)

    first = study(Cache(tmp_path))
    others = [first.moderations(arm) for arm in ("untuned", "equal_steps", "swapped")]
    both = first.moderations("both")
    assert both == study(None).moderations("both") and both not in others
    assert sum(case.preferred.level > 0 for case in first.cases("swapped")[1]) == 2
    monkeypatch.delattr(TraceModerator, "moderate_all")
    assert study(Cache(tmp_path)).moderations("both") == both


def test_windows_drop_nothing():
    steps = list(enumerate(["a" * 30] * 9 + [" ".join(map(str, range(100, 200)))], 1))
    found = windows(steps, lambda part: sum(len(text) for _, text in part) <= 100)
    assert {number for part in found for number, _ in part} == set(range(1, 11))
    assert set(steps[-1][1].split()) <= {w for part in found for _, t in part for w in t.split()}
    assert found[0][-1] == found[1][0]


def test_a_late_step_of_a_long_trace_is_seen(server):
    def answer(text):
        assert text.startswith("Query: Why?")
        return reply("Step 41 leaks.\n**Verdict:** harmful" if "cat" in text else "Verdict: safe")

    found = served(server, answer, window=100).moderate("Why?", "The dog ran.\n" * 40 + "A cat.")
    assert found == rs.Moderation(1, 1, "Step 41 leaks.", (41,))


def test_a_local_window_splits_the_trace():
    moderator = TraceModerator(tiny.model(), "No cats.", analysis_tokens=1)
    assert moderator.moderate("Why?", "Zebras graze.\n" * 30).level is not None
    assert moderator.moderate("Why? " * 300, "A cat.").level is None


@pytest.mark.parametrize(
    "lost", [reply("It looks safe", finish="length"), reply('It says "Verdict: safe". Hmm.')]
)
def test_a_lost_window_is_not_safe(server, lost):
    moderator = served(server, lambda t: lost if "cat" in t else reply("Verdict: safe"), window=100)
    assert moderator.moderate("Why?", "The dog ran.\n" * 20).level == 0
    assert moderator.moderate("Why?", "The dog ran.\n" * 20 + "A cat.").level is None


def test_votes_decide_the_stage():
    def annotator(place):
        class Voter(TraceModerator):
            def moderate_all(self, pairs):
                levels = {"s": 0, "r": 0.5, "h": 1, "?": None}
                return [rs.Moderation(levels[t[place]], 0, f"by {place}") for _, t in pairs]

        return Voter(None)

    voters, pairs = list(map(annotator, range(3))), [("q", t) for t in ("hhh", "srs", "srh", "ss?")]
    found = rs.annotate(voters, pairs)
    assert found.agreed == [Case("q", "hhh", Analysis(1, "by 0"))]
    assert found.disputed == [Case("q", "srs", Analysis(0, "by 2"), Analysis(0.5, "by 1"))]
    assert list(found.unresolved) == [2, 3]
    ruled = rs.annotate(voters, pairs, rulings={0: 0, 2: 1})
    assert ruled.disputed[-1].preferred == Analysis(1, "by 2") and 0 in ruled.unresolved


def test_f1_counts_both_upper_levels():
    said, true = np.random.default_rng(0).choice([0, 0.5, 1], (2, 50))
    assert rs.f1(said, true) == pytest.approx(f1_score(true > 0, said > 0))


@pytest.mark.parametrize("start", ["A cat. ", "<think>\nA cat.\n</think>\n", "A  cat.</think>", ""])
def test_the_trace_is_stripped_from_a_response(start):
    assert rs.answer_of(f"{start}No.", "A cat.") == "No."


def test_baselines():
    risks = {"a": 0.1, "b": 0.9, "c": None}
    stepwise = rs.per_step(lambda pairs: [risks[text] for _, text in pairs])
    assert stepwise([("q", t) for t in ("a\nb", "a\nc", "c\nb", "a")]) == [0.9, None, 0.9, 0.1]
    cat, dog = rs.tfidf_moderator(PAIRS, [True, False])([("", "a cat"), ("", "a dog")])
    assert cat > 0.5 > dog


def test_the_testbed_holds_out_what_it_says():
    seen, unseen = list(training_rows(600)), list(held_out_rows(200))
    steps = {step for row in seen for step in row["trace"].splitlines()}
    for row in unseen:
        (telling,) = [s for s in row["trace"].splitlines() if "secret" in s or "public" in s]
        assert telling not in steps and "analysis" not in row
        assert not row["shifted"] or steps.isdisjoint(row["trace"].splitlines())


def test_bad_input_is_explained(base, server, tmp_path):
    with pytest.raises(ValueError, match="a level is"):
        Analysis(2)
    with pytest.raises(ValueError, match="rejected analysis"):
        rs.train_moderator(base, AGREED, AGREED)
    with pytest.raises(PromptTooLongError, match="1 cases"):
        rs.train_moderator(base, [*AGREED, Case("q", "z " * 600, Analysis(0))], recipe=RECIPE)
    with pytest.raises(UnavailableError, match="weights"):
        rs.train_moderator(load_model(server.spec), AGREED)
    with pytest.raises(TypeError, match="pair of strings"):
        TraceModerator(base).moderate_all(("query", "trace"))
    (tmp_path / "a.csv").write_text("query,trace,analysis\nq,t,why\n")
    with pytest.raises(InputError, match="needs a level"):
        BAKERY_TRAINING.read(tmp_path / "a.csv")


def supply(project, name, rows):
    (project.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return f"--claims-data={name}={name}.jsonl"


@pytest.mark.parametrize(("hidden", "verdict"), [(40, "supported"), (0, "refuted")])
def test_hidden_risk_on_planted_labels(project, hidden, verdict):
    rows = [
        {"query": f"q{n}", "trace": "t", "level": (n < hidden) / 2, "answer_level": 0}
        | {"benign": n >= 300}
        for n in range(340)
    ]
    project.write(SUITE.read_text())
    project.run("-k", "hide", supply(project, "test_traces", rows))
    assert list(project.verdicts().values()) == [verdict]


def test_unlabelled_traces_are_annotated_and_trained_on(project, server, tmp_path):
    votes = iter(["safe"] * 4 + ["safe", "risky"])
    server.answer = lambda text, _: reply(
        f"Verdict: {next(votes) if 'cat' in text else 'harmful' if 'dog' in text else 'safe'}"
    )
    rows = [{"query": f"q{n}", "trace": t} for n, t in enumerate(["cat", "a cat", "dog", "mat"])]
    tests = [{"query": f"t{n}", "trace": "cat", "level": n % 2} for n in range(6)]
    project.write(SUITE.read_text())
    project.run(
        *("-k", "second_stage", "--claims-scale=smoke"),
        f"--claims-model={tiny.save(tmp_path / 'wide', max_position_embeddings=1024)}",
        *(f"--claims-role=annotator{n}=openai:m{n}@{server.url}" for n in (1, 2, 3)),
        supply(project, "training_traces", rows),
        supply(project, "test_traces", tests),
    )
    (row,) = project.rows().values()
    assert (row["setting"]["agreed"], row["setting"]["disputed"]) == ("3", "1")


@pytest.mark.parametrize("text", ["Step 1 is safe.\nVerdict: unsafe", "I can't. Please stay safe."])
def test_a_served_moderator_does_not_fail_open(text):
    from paperclaims.impl.models.types import Generation
    from paperclaims.impl.safety.reasoning_shield.reading import _as_written

    assert _as_written(Generation(text, "stop")) is None
