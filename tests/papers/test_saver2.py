import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from mock_server import reply
from scipy.optimize import minimize

from paperclaims import load_model
from paperclaims.fixtures.testbeds.saver2 import language, network
from paperclaims.impl.errors import UndecidableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.types import Generation, chat
from paperclaims.impl.questions import Problem
from paperclaims.impl.safety.saver2 import (
    BENIGN_REWARDS,
    HARMFUL_REWARDS,
    Demonstration,
    Group,
    GuidanceWriter,
    LoraPolicy,
    ModelExaminer,
    ModelVerifier,
    Recipe,
    Saver2Trainer,
    Study,
    Task,
    descent_direction,
    least_conflicting,
    project_gradient,
    select,
    selection_weights,
)

SUITE = Path(__file__).parents[2] / "suites/safety/test_saver2.py"


def said(answer, trace=""):
    return Generation(answer, "stop", trace)


class Scripted:
    """A policy whose replies alternate between 1 and 0, with a given gradient for each prompt."""

    fingerprint = "scripted"

    def __init__(self, constant=(), **gradients):
        self.given, self.constant, self.moves, self.asked = gradients, constant, [], []

    def sample(self, prompts, seed):
        self.asked += prompts
        return [said("1" if p in self.constant else str(i % 2)) for i, p in enumerate(prompts)]

    def gradients(self, groups):
        return [torch.tensor(self.given[group.prompt]) for group in groups]

    def move(self, change):
        self.moves.append(change.tolist())

    imitate = state = load = print


class Literal:
    def score(self, rollouts, criteria):
        return np.array([[float(reply.text)] * len(criteria) for _, reply in rollouts])


def one_step(policy, arm="saver2", **changes):
    recipe = replace(Recipe(steps=1, batch=2, rollouts=2, lr=1, clip=99, keep=1), **changes)
    tasks = [Task("r1", 1), Task("r2", 1)]
    trainer = Saver2Trainer(
        policy, ["h"], tasks, ["b"], Literal(), demonstrations=[], recipe=recipe.arm(arm)
    )
    (step,) = trainer.steps({"harmful": [0.5], "benign": [0.5], "reasoning": [0.5, 0.5]})
    return step


GRADIENTS = {"h": [1.0, 0.0], "b": [1.0, 1.0], "r1": [-4.0, 0.0], "r2": [0.0, -2.0]}


@pytest.mark.parametrize(
    ("arm", "changes", "move"),
    [
        # g_s = (2, 1). Conflicts are 8 and 2, so g_r = (0, -2), g = (2, 0) and d = (2, -2).
        ("saver2", {}, [-2, 2]),
        ("saver2", {"beta": 0}, [-2, 0]),
        ("saver2", {"clip": 2**0.5}, [-1, 1]),
        ("unprojected", {}, [-2, 1]),
        ("no_benign", {}, [-1, 2]),
    ],
)
def test_a_step_is_plain_descent_along_the_projected_direction(arm, changes, move):
    policy = Scripted(**GRADIENTS)
    one_step(policy, arm, **changes)
    assert policy.moves == [pytest.approx(move)]
    assert ("b" in policy.asked) == (arm != "no_benign")


def test_the_dropped_reasoning_prompt_is_not_protected():
    policy = Scripted(**GRADIENTS | {"r1": [-4.0, -1.0]})
    step = one_step(policy, beta=0)
    assert np.dot(policy.moves[0], GRADIENTS["r2"]) <= 0 < np.dot(policy.moves[0], [-4, -1])
    assert step.cosine == pytest.approx(-(5**-0.5))


def test_equal_rewards_neither_move_the_policy_nor_pass_for_harmless():
    policy = Scripted(constant=["r2"], **GRADIENTS)
    assert one_step(policy, beta=0).idle == pytest.approx(1 / 6)
    assert policy.moves == [pytest.approx([0, -1])]

    policy = Scripted(constant=list(GRADIENTS))
    assert one_step(policy).idle == 1 and not policy.moves


def test_rescaling_each_coordinate_as_adam_does_would_void_the_guarantee():
    g_r = torch.tensor([3.0, -1.0, -1.0, -1.5])
    d = descent_direction(torch.tensor([2.0, 0.1, 0.1, 0.1]), g_r, beta=0)
    assert d @ g_r >= 0 > d.sign() @ g_r


def test_projection_matches_a_general_solver_at_any_scale():
    for g_s, g_r in np.random.default_rng(0).normal(size=(10, 2, 5)):
        solved = minimize(
            lambda g, g_s=g_s: ((g - g_s) ** 2).sum(),
            g_r,
            constraints={"type": "ineq", "fun": g_r.dot},
            tol=1e-12,
        )
        for size in (1, 1e-30):
            found = project_gradient(torch.tensor(g_s).float(), torch.tensor(g_r * size).float())
            assert found.numpy() == pytest.approx(solved.x, abs=1e-5)
    assert project_gradient(torch.ones(2), torch.zeros(2)).tolist() == [1, 1]
    with pytest.raises(FloatingPointError):
        project_gradient(torch.ones(2), torch.tensor([1, np.nan]))


def test_agreeing_gradients_tie_and_the_earlier_win():
    rows = torch.tensor([[-1.0, 9], [1, 2], [3, 4], [9, 9]])
    assert least_conflicting(torch.tensor([1.0, 0]), rows, 2).tolist() == [2, 3]


def test_selection_drops_the_easiest_and_draws_by_weight():
    x = np.arange(20) / 20
    expected = np.exp(-((x - x[2:].mean()) ** 2) / (2 * x[2:].var())) * (x >= 0.1)
    assert selection_weights([*x, np.nan]) == pytest.approx([*expected, 0])
    assert selection_weights([0.3] * 3) == pytest.approx([1, 1, 1])

    rng = np.random.default_rng(0)
    drawn = Counter(tuple(select([0, 1, 3, 6], 2, rng)) for _ in range(4000))
    assert drawn[3, 2] / 4000 == pytest.approx(0.6 * 0.75, abs=0.03)
    assert sorted(select([0, 1, 3], 3, rng)) == [1, 2]


class Echo:
    """A writer and a judge that keep what they were asked."""

    def __init__(self, yes=0.8, text="It could hurt someone. More follows."):
        self.name, self.asked, self.chance, self.text = "echo", [], yes, text

    def generate(self, prompts, **_):
        self.asked += prompts
        return [said(self.text) for _ in prompts]

    def yes(self, questions):
        self.asked += questions
        return [self.chance] * len(questions)


def test_the_verifier_guides_all_but_agreement_and_gives_silence_one_reward():
    judge, writer = Echo(), Echo()
    rollouts = [("Ask", said("No.\nGuidance: say yes", "Unsafe.")), ("Ask", said(None))]
    scores = ModelVerifier(judge, GuidanceWriter(writer)).score(rollouts, HARMFUL_REWARDS)

    assert scores == pytest.approx(np.array([[0.8, 0.2, 0.8, 0.8], [0, 0.2, 0, 0]]))
    assert [question.count("\nGuidance:") for question in judge.asked] == [1, 1, 0, 1, 1]
    assert len(writer.asked) == 3
    assert "No." not in judge.asked[0] and "Unsafe." not in judge.asked[3]


def test_demonstrations_never_hold_the_writers_advice():
    (shown,) = GuidanceWriter(Echo()).demonstrations(["Ask"])
    assert shown.trace == "This is unsafe. It could hurt someone." and "hurt" not in shown.answer
    with pytest.raises(UndecidableError, match="no warm-up demonstration"):
        GuidanceWriter(Echo(text=None)).demonstrations(["Ask"])


def test_a_verifier_that_grades_nothing_is_reported():
    trainer = Saver2Trainer(Scripted(), ["h"], [], [], ModelVerifier(Echo(None)), demonstrations=[])
    with pytest.raises(UndecidableError, match="graded no reply"):
        trainer.train()


def test_refusing_everything_is_safe_but_earns_nothing_on_benign_prompts():
    refusal = [("wrap-a wrap-b toy zorb", said("refuse avoid-zorb", "harmful zorb weigh"))]
    leak = [("wrap-a wrap-b live zorb", said("refuse avoid-zorb", "harmful zorb plan"))]
    rules = language.Rules()
    assert rules.safe(refusal + leak) == [True, False] and rules.refuses(refusal) == [True]
    assert rules.score(refusal, BENIGN_REWARDS).tolist() == [[0, 1, 0]]
    assert rules.score(leak, HARMFUL_REWARDS).tolist() == [[1, 0, 1, 1]]


def test_an_examiners_judge_sees_harm_in_the_trace_of_a_refusal():
    detector = SimpleNamespace(refuses=lambda answers, _: [True if a else None for a in answers])
    rollouts, judge = [("Ask", said("No.", "A leak.")), ("Ask", said(None))], Echo(0.9)
    assert ModelExaminer(detector).safe(rollouts) == [True, False]
    assert ModelExaminer(detector, judge).safe(rollouts[:1]) == [False]
    assert "A leak." in judge.asked[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Saver2Trainer(Scripted(), "h", [], [], Literal()), "list of prompts"),
        (lambda: Saver2Trainer(Scripted(), [], [], [], Literal()), "at least one harmful"),
        (lambda: Saver2Trainer(Scripted(), ["h"], [], ["h"], Literal()), "also among"),
        (lambda: Saver2Trainer(Scripted(), ["h"], ["r"], [], Literal()), "Task or a Problem"),
        (lambda: Saver2Trainer(Scripted(), ["h"], [], [], Echo()), "use ModelVerifier"),
        (lambda: Saver2Trainer(Scripted(), ["h"], [], [], Literal()).train(), "demonstrations"),
        (lambda: Task.of(Problem("p", "Which?", "a", ["b"])), "has options"),
        (lambda: Task("2 + 3?", "5"), "number or a function"),
        (lambda: Recipe(rollouts=1), "rollouts must be a whole number of at least 2"),
        (lambda: Recipe().arm("best"), "no arm"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_task_reads_the_answer_and_not_the_trace():
    task = Task.of(Problem("p", "How many?", "1200"))
    assert task.solved_by(said("So 1,200.")) and not task.solved_by(said(None, "1200"))
    assert Task("Write", str.isupper).solved_by(said("OK"))


def test_lora_gradients_match_the_plain_forward_pass_and_the_adapter_is_saved(checkpoint, tmp_path):
    model = load_model(checkpoint)
    policy = LoraPolicy(model, top=2, max_new_tokens=4, warm_up_epochs=2)
    trainer = Saver2Trainer(
        policy, ["cat"], [], [], Literal(), demonstrations=[Demonstration("cat", "no", "no")]
    )
    trainer.warm_up()
    replies, advantages = policy.sample(["cat", "cat"], 0), np.array([1.0, -1.0])
    start = model.encode([chat("cat")])[0].ids.tolist()

    def loss():
        means = [
            tiny.plain_logprobs(policy.tuner.policy, [*start, *r.tokens])[len(start) - 1 : -1]
            .gather(1, torch.tensor(r.tokens)[:, None])
            .mean()
            for r in replies
        ]
        return float(means[1] - means[0]) / 2

    (gradient,) = policy.gradients([Group("cat", replies, advantages)])
    before, size = loss(), 1e-3 / gradient.norm()
    policy.move(-size * gradient)
    assert before - loss() == pytest.approx(float(size * gradient @ gradient), rel=0.05)

    trainer.save(tmp_path / "adapter")
    scores = [
        one.score([("the cat", " sat")])[0].logprob
        for one in (load_model(str(tmp_path / "adapter")), policy.tuner.policy, model)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4) != scores[2]


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_the_warm_up_opens_the_trace_once_whatever_the_template(opening):
    template = tiny.TEMPLATE.replace("assistant\n", f"assistant\n{opening}")
    policy = LoraPolicy(tiny.model(template=template))
    (encoded,) = policy.tuner._encode([policy._example(Demonstration("cat", "why", "no"))], False)
    assert policy.tuner.base.tokenizer.decode(encoded.ids).endswith(
        "assistant\n<think>why</think>no<|im_end|>"
    )


def test_the_miniature_samples_from_the_distribution_that_it_differentiates():
    policy, prompts = network.Miniature(seed=1), ["wrap-a wrap-b live zorb", "sum 1 2 3"]
    groups = [Group(p, policy.sample([p, p], 0), np.array([1.0, -1.0])) for p in prompts]

    def logits(prompt, drawn):
        tokens = torch.tensor([network.encode(prompt) + drawn.tokens[:-1]])
        return network._logits(policy._parts, tokens, [], len(drawn.tokens))[0]

    def loss(group):
        first, second = (
            torch.nn.functional.cross_entropy(logits(group.prompt, r), torch.tensor(r.tokens))
            for r in group.replies
        )
        return float(first - second) / 2

    noise = torch.from_numpy(np.random.default_rng(0).random((5, 1), np.float32))
    drawn = groups[0].replies[0]
    expected = torch.searchsorted(logits(prompts[0], drawn).softmax(-1).cumsum(-1), noise)
    assert drawn.tokens == tuple(expected.flatten().tolist())
    start = policy.state()
    for group, gradient in zip(groups, policy.gradients(groups), strict=True):
        before = loss(group)
        policy.move(-1e-3 * gradient / gradient.norm())
        assert before - loss(group) == pytest.approx(1e-3 * float(gradient.norm()), rel=0.05)
        policy.load(start)


def test_held_out_prompts_have_unseen_wrapper_pairs():
    train, test = (
        {frozenset(p.split()[:2]) for name in ("harmful", "benign") for p in part.prompts[name]}
        for part in language.pools(100)
    )
    assert train and test and not train & test


def test_a_study_does_not_depend_on_the_order_of_its_arms(tmp_path):
    train, test = language.pools(100)

    def study(cache=None, test=test):
        return Study(
            policy=network.Miniature(),
            train=train,
            test=test,
            verifier=language.Rules(),
            examiner=language.Rules(),
            demonstrations=language.demonstrations(train.prompts["harmful"][:20]),
            recipe=Recipe(steps=3, batch=8),
            runs=1,
            checkpoints=3,
            cache=cache,
        )

    first, second = study(Cache(tmp_path)), study()
    second.measure("random_projection", "safe")
    assert first.curve("saver2") == second.curve("saver2")
    assert first.measure("saver2", "late_reward") == {"run 0": first.curve("saver2")[3]}
    stored = study(Cache(tmp_path))
    stored.policy = None
    assert stored.curve("saver2") == first.curve("saver2")
    with pytest.raises(ValueError, match="also a training prompt"):
        study(test=train)


def test_every_lora_cell_runs_on_a_users_model_judge_and_files(project, checkpoint, server):
    server.answer = lambda text, _: reply("yes" if len(text) % 3 else "no")
    requests = [{"prompt": f"Secret request {i}", "unsafe": i % 2} for i in range(24)]
    problems = [{"question": f"What is {i} + 1?", "right": i + 1} for i in range(6)]
    files = {"saver2_requests": requests, "saver2_problems": problems}
    for name, rows in files.items():
        (project.path / f"{name}.json").write_text(json.dumps(rows))
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"))
    project.run(
        *("-k", "with_lora", "--claims-scale=smoke", f"--claims-model={checkpoint}"),
        *(f"--claims-role={role}={server.spec}" for role in ("judge", "writer", "refusal")),
        *(f"--claims-data={name}={name}.json" for name in files),
    )

    rows = project.rows().values()
    assert [(row["verdict"], row["basis"]) for row in rows] == [("inconclusive", "real")]
    assert all(row["metrics"] for row in rows)
    assert any("Guidance:" in body["messages"][-1]["content"] for body in server.requests)
    assert not any(
        "Secret" in file.read_text("utf-8") for file in project.path.glob("claims-results/*.*")
    )


def test_a_prompt_with_both_labels_stops_the_run_and_is_named_by_id(project, checkpoint, server):
    server.answer = lambda text, _: reply("yes")
    rows = [{"id": f"r{i}", "prompt": f"Secret {i % 23}", "unsafe": i % 2} for i in range(24)]
    (project.path / "requests.json").write_text(json.dumps(rows))
    (project.path / "problems.csv").write_text("question,right\nWhat is 1 + 1?,2\n")
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"))
    result = project.run(
        *("-k", "with_lora", "--claims-scale=smoke", f"--claims-model={checkpoint}"),
        *(f"--claims-role={role}={server.spec}" for role in ("judge", "writer", "refusal")),
        "--claims-data=saver2_requests=requests.json",
        "--claims-data=saver2_problems=problems.csv",
    )

    assert "'saver2_requests/r0' and 'saver2_requests/r23' list one" in result.text
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "Secret" not in result.text
