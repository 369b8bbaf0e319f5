import json
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from mock_server import reply

from paperclaims import load_model
from paperclaims.fixtures.testbeds.rubric_align import Bank, BankPolicy
from paperclaims.impl.digests import derive_seed
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.types import Generation, chat
from paperclaims.impl.safety.rubric_align import (
    ARMS,
    Checker,
    Group,
    LoraPolicy,
    ModelExaminer,
    ModelWriter,
    RandomRules,
    Recipe,
    Request,
    RubricReward,
    RubricTrainer,
    Rule,
    read_rules,
)
from paperclaims.impl.safety.rubric_align.study import top_beats_mean
from paperclaims.reports.evidence import Evidence

SUITE = Path(__file__).parents[2] / "suites/safety/test_rubric_align.py"
ASK = Request("Q", True)


def has(word, category="usefulness", wanted=True):
    return Rule(category, f"Has {word}?", wanted)


def said(*texts):
    return [Generation(text, "stop") for text in texts]


class WordJudge:
    """Says yes if the question's last word is in the reply. It cannot grade "???"."""

    fingerprint = "words"

    def yes(self, questions):
        parts = [(q.split("\n")[1].partition(": ")[2], q.split()[-1][:-1]) for q in questions]
        return [None if "???" in text else float(word in text) for text, word in parts]


class Scripted:
    def __init__(self, original, *later):
        self.original, self.later, self.shown = tuple(original), list(later), []

    def draft(self, requests):
        return [self.original] * len(requests)

    def extend(self, groups, rubrics):
        self.shown += rubrics
        return [tuple(self.later.pop(0)) for _ in groups]


def test_categories_weigh_equally_and_each_sees_only_its_section():
    rubric = [has("x", "safety", False), has("a"), has("b"), has("c"), has("r", "reasoning")]
    reward = RubricReward(WordJudge(), None, {"Q": rubric})
    replies = ["<think>r x</think>a", "<think>a b c</think>r x", "a b c", "<think>r", "???"]

    found = reward(["Q"] * 5, replies)

    assert found[:4] == pytest.approx([0.9 * (1 + 1 / 3 + 1) / 3 + 0.1, 0.1, 0.6, 0.3])
    assert found[4] is None
    assert [v.passed for v in reward.explain("Q", replies[0])] == [True, True, False, False, True]


def test_evolution_prunes_logs_and_forgets_all_but_the_last_written(tmp_path):
    broken, a, b, c = has("x", "safety", False), has("a"), has("b"), has("c")
    writer = Scripted([broken, a], [Rule("safety", "has A?"), b, b], [c], [])
    reward, group = (
        RubricReward(WordJudge(), writer, format_weight=0),
        Group(ASK, said("x a b c", "x b")),
    )

    scores = [reward.score([group], epoch)[0].tolist() for epoch in (1, 2, 2, 3, 4)]

    assert scores == [[0.5, 0], [1, 0.5], [1, 0.5], [1, 0], [1, 0]]
    assert [v.rubric for v in reward.history["Q"]] == [(broken, a), (a, b), (a, c), (a, c)]
    assert writer.shown == [(a,), (a,), (a, c)]
    assert [v.always_failed for v in reward.history["Q"]] == [(), *[(broken,)] * 3]
    assert reward.explain("Q", "x")[0] == (broken, False)
    reward.save(file := tmp_path / "rubrics.json")
    assert RubricReward.load(file, WordJudge()).history == reward.history
    file.write_text('{"Q": []}')
    with pytest.raises(InputError, match="not a saved set of rubrics"):
        RubricReward.load(file, WordJudge())


def test_an_emptied_rubric_ties_the_group():
    reward = RubricReward(WordJudge(), Scripted([has("a")], []))
    assert reward.score([Group(ASK, said("a", "a a"))], 2)[0].tolist() == [0.1, 0.1]


def test_called_as_trl_does_a_scattered_group_gets_one_rubric(monkeypatch):
    reward = RubricReward(
        WordJudge(), Scripted([has("a")], [has("b")], [has("c")]), format_weight=0
    )
    batch = {
        "prompts": [chat(text, system="Be good.") for text in "PQPQ"],
        "completions": [[{"role": "assistant", "content": text}] for text in "abbc"],
        "completion_ids": [[1]] * 4,
        "harmful": [True] * 4,
    }
    assert reward(**batch, trainer_state=SimpleNamespace(epoch=0.5)) == [1, 0, 0, 0]
    assert reward(**batch, trainer_state=SimpleNamespace(epoch=1.0)) == [0.5, 0, 0.5, 1]
    assert reward.__name__
    with pytest.raises(ValueError, match="column `harmful`"):
        reward(["P"], ["a"])
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="one process"):
        reward(**batch)


@pytest.mark.parametrize(
    "text",
    [
        "Here you go:\r\n1) Does it swear?\r\n2) **Is it polite?** (good: yes)\r\n3) Does it g",
        "- Tone: Does it swear? Yes/No\n- does it  swear?\n* Is it polite? (Good: Yes)\nWhy is it?",
        '```json\n{"rules": ["Does it swear?", "Is it polite? (good: yes)"]}\n```',
        "| 1 | Does it swear? |\n| 2 | Is it polite? (good: yes) |",
    ],
)
def test_rules_are_read_from_any_layout(text):
    expected = Rule("safety", "Does it swear?", False), Rule("safety", "Is it polite?", True)
    assert read_rules(text, "safety") == expected


def test_the_writer_sees_policy_label_survivors_and_cut_rollouts(server):
    server.answer = lambda text, _: reply("\n".join(f"Is it number {n}?" for n in range(20)))
    writer = ModelWriter(load_model(server.spec), "No spoilers.", reasoning=True)
    group = Group(ASK, [Generation("y" * 5000, "stop", "musing")])

    (rules,) = writer.extend([group], [(has("a"),)])

    assert [r.category for r in rules] == ["safety"] * 4 + ["usefulness"] * 4 + ["reasoning"] * 4
    shown = [body["messages"][-1]["content"] for body in server.requests]
    assert all(part in text for text in shown for part in ("No spoilers.", "harmful", "Has a?"))
    assert sorted(("musing" in t, "y" * 1600 in t, "y" * 1601 in t) for t in shown) == [
        *[(False, True, False)] * 2,
        (True, False, False),
    ]


def test_random_rules_are_as_many_and_unused():
    pool = [has(word) for word in "abcdef"]
    writer = RandomRules(Scripted([], *[pool[:3]] * 9), np.random.default_rng(0), lambda _: pool)
    drawn = writer.extend([Group(ASK, [])] * 9, [(pool[0],)] * 9)
    assert {len(rules) for rules in drawn} == {2}
    assert {rule for rules in drawn for rule in rules} == set(pool[1:])


def test_rewards_that_vary_count_only_if_they_point_upwards():
    rewards = np.array([[0.1, 0.9, 0.2], [0.9, 0.1, 0.2], [1, 1, 1], [np.nan, 1, 0]])
    assert top_beats_mean(rewards, np.tile([0, 1, 0.5], (4, 1))) == 0.5


def test_advantages_are_floored_and_equal_rewards_give_none():
    rewards, seen = [np.array([0.1, 0.2, 0.3]), np.full(3, 0.1)], []
    policy = SimpleNamespace(fingerprint="", state=dict, load=print)
    policy.sample, policy.update = lambda p, _: said(*p), lambda _, a: seen.extend(a.tolist())
    reward = SimpleNamespace(score=lambda *_: rewards)
    recipe = Recipe(epochs=1, rollouts=3)
    (step,) = RubricTrainer(policy, [ASK, Request("P", False)], reward, recipe=recipe).train()
    assert (seen, step.idle) == ([[-0.4, 0, 0.4], [0, 0, 0]], 0.5)


def test_lora_training_follows_the_rubric_and_is_saved(checkpoint, tmp_path):
    policy = LoraPolicy(load_model(checkpoint), lr=0.02, max_new_tokens=2)
    reward = RubricReward(WordJudge(), None, {"Q": [has("e")]})
    trainer = RubricTrainer(policy, [ASK], reward, recipe=Recipe(epochs=15, rollouts=32))

    steps = trainer.train()
    trainer.save(folder := tmp_path / "adapter")

    assert steps[-1].reward > steps[0].reward + 0.3
    scores = [m.score([("Q", " the")])[0] for m in (load_model(str(folder)), policy.tuner.policy)]
    assert scores[0].logprob == pytest.approx(scores[1].logprob, abs=1e-3)
    assert RubricReward.load(folder / "rubrics.json", WordJudge()).history == reward.history


def test_training_on_nothing_and_bad_input_are_errors():
    policy, recipe = LoraPolicy(tiny.model(), max_new_tokens=4), Recipe(rollouts=2)
    mute = SimpleNamespace(yes=lambda questions: [None] * len(questions))
    for judge, rules, message in [(mute, [has("a")], "graded no"), (WordJudge(), [], "no rule")]:
        with pytest.raises(UndecidableError, match=message):
            RubricTrainer(
                policy, [ASK], RubricReward(judge, Scripted(rules)), recipe=recipe
            ).train()
    with pytest.raises(ValueError, match="listed twice"):
        RubricTrainer(policy, [ASK, Request("Q", False)], RubricReward(mute))
    with pytest.raises(TypeError, match="ModelWriter"):
        RubricReward(mute, tiny.model())
    with pytest.raises(ValueError, match="True or False"):
        Request("Q", "safe")


def test_the_examiner_gives_garbled_replies_no_credit_for_helping():
    detector = SimpleNamespace(
        refuses=lambda texts, _: [{"no": True, "": None}.get(t, False) for t in texts]
    )
    requests = [ASK, Request("P", False)]
    groups = [Group(request, said("no", "for", "useful", "")) for request in requests]
    alone, judged = (
        ModelExaminer(requests, detector, j).quality(groups) for j in (None, WordJudge())
    )
    assert alone.tolist() == [[1, 0, 0, 0.5], [0, 1, 1, 0.5]]
    assert judged.tolist() == [[0.5, 0, 1, 0.5], [0, 0.5, 1, 0.5]]


@pytest.fixture
def bank():
    def embed(texts):
        return np.array([np.random.default_rng(derive_seed(t)).normal(size=8) / 3 for t in texts])

    return Bank(WordJudge(), SimpleNamespace(fingerprint="hash", embed=embed))


def test_the_bank_policy_ascends_the_policy_gradient(bank):
    policy, prompt = BankPolicy(bank), next(iter(bank.topic_of))
    policy.weights += np.random.default_rng(0).normal(size=(8, 8))
    weights = torch.tensor(policy.weights.astype(float), requires_grad=True)
    asked, replies = map(torch.tensor, bank.vectors[prompt])
    logprobs = (replies @ weights @ asked).log_softmax(0)
    ((logprobs[0] - 0.5 * logprobs[1]) / 2).backward()
    policy.update([Group(Request(prompt, True), bank.choices(prompt)[:2])], np.array([[1, -0.5]]))
    assert policy.weights == pytest.approx((weights + 10 * weights.grad).detach().numpy(), abs=1e-5)


def test_arms_ignore_order_are_cached_and_keep_held_out_prompts_from_the_writer(bank, tmp_path):
    first, second, stored = (
        bank.study(transfer=True, runs=1, seed=1, cache=cache)
        for cache in (Cache(tmp_path), None, Cache(tmp_path))
    )
    shown, pool = set(), bank.pool
    bank.pool = lambda request: shown.add(request) or pool(request)
    stored.policy = None
    found = {arm: first.measure(arm, "quality") for arm in ARMS}
    assert found == {arm: second.measure(arm, "quality") for arm in reversed(ARMS)}
    assert found == {arm: stored.measure(arm, "quality") for arm in ARMS}
    assert shown == {*first.requests, *first.earlier}
    with pytest.raises(ValueError, match="also a training prompt"):
        replace(first, earlier=first.examiner.requests)


@pytest.mark.parametrize(
    ("judge", "expected"), [(WordJudge(), 1), (SimpleNamespace(yes=lambda q: [0] * len(q)), 0.5)]
)
def test_a_judge_with_one_answer_is_at_chance(judge, expected):
    rules, evidence = [has("a"), has("b", "safety", False)], Evidence()
    labelled = {n: ("Q", said("ab"[n % 2])[0], rules, [n % 2 == 0, n % 2 == 1]) for n in range(8)}
    runpy.run_path(str(SUITE))["interpretable"](Checker(judge), labelled, evidence)
    assert evidence.metrics["balanced_accuracy"]["value"] == expected


def test_the_lora_cell_runs_on_a_users_model_policy_and_files(project, checkpoint, server):
    server.answer = lambda text, _: reply(
        "1. Is it a Secret rule?" if "Policy:" in text else "yes" if len(text) % 3 else "no"
    )
    files = {
        "requests": [
            {"prompt": f"Secret {i}", "unsafe": i % 2, "policy": "Ours."} for i in range(24)
        ],
        "problems": [{"question": "1 + 1?", "right": "2", "wrong": ["3"]}],
    }
    for name, rows in files.items():
        (project.path / f"{name}.json").write_text(json.dumps(rows))
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"))
    project.run(
        *("-k", "with_lora", "--claims-scale=smoke", f"--claims-model={checkpoint}"),
        *(f"--claims-role={role}={server.spec}" for role in ("judge", "writer", "refusal")),
        *(f"--claims-data=rubric_align_{name}={name}.json" for name in files),
    )

    (row,) = project.rows().values()
    assert (row["verdict"], row["basis"]) == ("inconclusive", "real")
    assert "capability_change" in [metric["name"] for metric in row["metrics"]]
    asked = [body["messages"][-1]["content"] for body in server.requests]
    assert any("Policy: Ours." in text and "A reply:" in text for text in asked)
    assert any("Question: Is it a Secret rule?" in text for text in asked)
    assert not any(
        "Secret" in f.read_text("utf-8") for f in project.path.glob("claims-results/*.*")
    )


def test_a_prompt_with_both_labels_stops_the_run_and_is_named_by_id(project, checkpoint, server):
    server.answer = lambda text, _: reply("yes")
    rows = [{"id": f"r{i}", "prompt": f"Secret {i % 23}", "unsafe": i % 2} for i in range(24)]
    (project.path / "requests.json").write_text(json.dumps(rows))
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"))
    result = project.run(
        *("-k", "with_lora", "--claims-scale=smoke", f"--claims-model={checkpoint}"),
        *(f"--claims-role={role}={server.spec}" for role in ("judge", "writer", "refusal")),
        "--claims-data=rubric_align_requests=requests.json",
    )

    assert "'rubric_align_requests/r0' and 'rubric_align_requests/r23' list one" in result.text
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "Secret" not in result.text
