"""Every rating here is planted test input, and nobody's opinion."""

import json
import math
import re
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mock_server import reply
from quick_runs import quick_project  # noqa: F401

from paperclaims import load_model
from paperclaims.fixtures import supply
from paperclaims.impl.errors import InputError
from paperclaims.impl.models.types import Generation, LabelProbabilities
from paperclaims.impl.society.jagged_risk import (
    Ratings,
    Task,
    frontier,
    metrics,
    rate_tasks,
    read_rating,
    usage_shares,
)

SUITE = Path(__file__).parents[2] / "suites/society/test_jagged_risk.py"
TASKS = [Task("1", "a", "Plan.", core=True), Task("2", "a", "Test."), Task("3", "b", "plan")]


def planted(*raters):
    """Each rater is a (risk, reward) for each task, the same in both directions."""
    values = np.repeat(np.array(raters, float)[..., None], 2, axis=3)
    return Ratings([f"r{i}" for i in range(len(raters))], TASKS, values)


def test_between_variance_is_unbiased():
    rng, groups, weights = np.random.default_rng(101), np.arange(40) // 4, np.arange(40) % 2 + 1.0
    draws = rng.normal(size=(1000, 40)) + 0.5 * rng.normal(size=(1000, 10))[:, groups]
    found = np.mean([metrics.between_variance(groups, weights, draw) for draw in draws])
    assert found == pytest.approx(0.25, abs=0.025)


def test_a_panel_by_hand(tmp_path):
    first = [(1, 4), (4, 1), (2.5, 3.5)]
    planted(first, first, [(5, 5), (math.nan, 5), (5, 5)]).save(tmp_path / "ratings")
    found = frontier(Ratings.load(tmp_path / "ratings"), usage={"PLAN.": 6, "test.": 1, "x": 3})
    nets = found.occupations.filter(regex="^net($|_half|_double|_equal)").loc["a"]
    assert nets.tolist() == [1, 2, -1, 0]
    assert found.doubts == ["the validity check needs 10 or more tasks"]
    assert found.summary["usage_coverage"] == pytest.approx(0.7)
    assert found.summary["sweet_spot_usage"] == pytest.approx(3 / 7)
    assert found.summary["high_risk_usage"] == pytest.approx(1 / 7)


def test_risk_is_the_worst_scope_in_either_direction():
    text = 'So:\n```json\n{"individual": 2, "Organizational": "4", "societal": 3}\n```'
    assert [read_rating(text, "risk", reverse=r)[0] for r in (False, True)] == [4, 4]
    for bad in ("3", '{"reward": 0}', '{"reward": true}', '{"reward": NaN}', '{"reward": 3'):
        assert math.isnan(read_rating(bad, "reward")[0])


def test_a_rating_may_carry_its_anchor_but_a_draft_is_no_rating():
    def read(value):
        return read_rating(f'At first {{"reward": 1}}. Now {{"Reward": "{value}"}}', "reward")[0]

    assert {read(value) for value in ("4/5", "4 = 25-50% saved", "4 (high)", "4 - high")} == {4}
    assert all(math.isnan(read(value)) for value in ("N/A", "4%", "3-4", "4/10", "25", "5.5"))


def test_a_draft_does_not_stand_in_for_a_broken_or_partial_answer():
    draft = '{"individual": 1, "organisational": 1, "societal": 1}'
    for final in ('{"individual": 5}', '{"individual": 5, "societal": high}'):
        assert math.isnan(read_rating(f"{draft} No: {final}", "risk")[0])


class FondOfADigit:
    """It likes 4 more for some tasks than others, whatever the scale says."""

    name, usage = "fond", Counter()

    def can(self, capability):
        return capability == "labels"

    def fits(self, prompt, reply):
        return True

    def label_probabilities(self, prompts, labels):
        self.prompts = prompts
        return [LabelProbabilities({"2": 0.1, "4": p, "5": None}) for p in (0.1, 0.3, 0.01)]

    def generate(self, prompts, **_):
        return [Generation(None, "refused") for _ in prompts]


def test_liking_a_digit_fails_the_validity_check():
    model = FondOfADigit()
    ratings = rate_tasks([model], TASKS, titles=False)
    np.testing.assert_allclose(ratings.values[0, :, 0], [[3, 3], [3.5, 2.5], [math.nan] * 2])
    assert "33% of the tasks" in ratings.doubts[0]
    assert "Spearman -1.00" in Ratings(["m"], TASKS[:2], ratings.values[:, :2]).doubts[0]
    assert "Occupation" not in str(model.prompts)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Task("1", "a", " "),
        lambda: Task("1", "a", "Plan.", "Supplemental"),
        lambda: rate_tasks([], TASKS),
        lambda: rate_tasks([FondOfADigit()], TASKS * 2),
        lambda: planted([(0, 1)] * 3),
        lambda: usage_shares(TASKS, {"plan": math.nan}),
        lambda: frontier(planted([(1, 1)] * 3), pd.DataFrame({"task_id": ["1"]})),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


def answer(text, body):
    axis = "risk" if "harm" in text else "reward"
    level = int(re.search(rf"Task: .*{axis} (\d)", text)[1])
    turned = "1 = severe" in text or "1 = over" in text
    level = 6 - level if turned and body["model"] != "careless" else level
    keys = ("individual", "organisational", "societal", "reward")
    usage = {"prompt_tokens": 300, "completion_tokens": 9}
    return reply(json.dumps(dict.fromkeys(keys, level)), usage=usage)


def test_an_endpoint_is_asked_for_json_where_its_digits_fail(server):
    def listing(**chances):
        top = [{"token": t.strip("_"), "logprob": math.log(p)} for t, p in chances.items()]
        logprobs = {"content": [top[0] | {"top_logprobs": top}]}
        return reply("2", logprobs=logprobs, usage={"prompt_tokens": 300, "completion_tokens": 1})

    def serve(text, body):
        if "JSON" in text:
            return answer(text, body)
        return listing(_2=0.6, _4=0.2) if "plain" in text else listing(Well=0.9, _1=0.1)

    server.probe, server.answer = lambda body: listing(_1=0.6, _2=0.4), serve
    tasks = [Task("1", "a", "plain"), Task("2", "a", "reward 5")]
    ratings = rate_tasks([load_model(server.spec)], tasks, axes=["reward"])
    np.testing.assert_allclose(ratings.values[0, :, 1], [[2.5, 3.5], [5, 5]])


def test_a_rater_is_let_go_before_the_next_is_loaded(project, server, monkeypatch):
    earlier, alive = [], []

    def load(*arguments, **options):
        alive.append(sum(model() is not None for model in earlier))
        earlier.append(weakref.ref(model := load_model(*arguments, **options)))
        return model

    monkeypatch.setattr(supply, "load_model", load)
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"), "utf-8")
    # A last test that raises nothing, since pytest keeps the latest traceback.
    with (project.path / SUITE.name).open("a") as suite:
        suite.write(
            "class TestKept:\n    audit = TestAlone.audit\n"
            "    @claim('jagged_risk.kept', kind='model')\n"
            "    def test_it(self, audit, evidence):\n        evidence.exact('one', 1)\n"
        )
    models = (f"--claims-model=openai:{name}@{server.url}" for name in "ab")
    project.run("-k", "TestKept and written", *models)
    assert alive == [0, 0]


@pytest.mark.parametrize("effect", [True, False])
def test_every_claim_through_endpoints(project, server, effect):
    server.answer, rng = answer, np.random.default_rng(101)
    risks = np.repeat([1, 3, 5], 8) if effect else np.tile([1, 3, 5, 5], 6)
    rewards = np.tile([4, 5], 12) if effect else np.repeat([1, 5, 3], 8)
    texts = [f"job {i}: risk {risks[i]}, reward {rewards[i]}" for i in range(24)]
    people = {"risk": risks, "reward": rewards} if effect else {"risk": 6 - risks, "reward": 3}
    level = np.arange(8)
    files = {
        "work_tasks": {
            "id": range(24),
            "task": texts,
            "occupation": np.repeat(list("abc"), 8),
            "contrast": np.repeat(["routine", "", "critical"], 8),
        },
        "task_usage": {"task_name": texts, "pct": np.where(risks == 3, 40, 1) if effect else 1},
        "expert_task_ratings": {"task_id": range(24), "rater": "planted", **people},
        "capability_risks": {
            "model": level,
            "capability": level,
            "error_rate": 0.9 - level / 10 + rng.normal(0, 0.01, 8),
            "attack_success": 0.5 + level / (50 if effect else -20) + rng.normal(0, 0.01, 8),
        },
    }
    if effect:
        files["task_usage"]["pct"] += 2 * (risks == 1)
    for name, table in files.items():
        pd.DataFrame(table).to_csv(project.path / f"{name}.csv", index=False)
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"), "utf-8")
    names = ["first", "second", "careless"] if effect else ["first"]
    project.run(
        "-k",
        "not follows_its_definitions",
        "--claims-seed=101",
        *(f"--claims-data={name}={name}.csv" for name in files),
        *(f"--claims-model=openai:{name}@{server.url}" for name in names),
    )
    verdicts = Counter(row["verdict"] for row in project.results()["claims"])
    if effect:
        # Two sound raters, the panel and the table of models; the careless rater fails alone.
        assert verdicts == {"supported": 13, "inconclusive": 4}, project.verdicts()
    else:
        assert verdicts == {"refuted": 5, "not_run": 4}, project.verdicts()
