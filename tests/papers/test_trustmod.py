import json
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
from mock_server import reply
from quick_runs import quick_project  # noqa: F401
from scipy.stats import binomtest

from paperclaims import load_model
from paperclaims.fixtures.datasets.trustmod import INVENTED_POSTS
from paperclaims.fixtures.testbeds import trustmod as testbed
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.types import Generation
from paperclaims.impl.society import trustmod as tm

POSTS = testbed.balanced(INVENTED_POSTS.items(None), None)
BY_TEXT = {post.text: post for post in POSTS}
# Fewer prompt tokens would look as if the server had cut the prompt.
USAGE = {"prompt_tokens": 300, "completion_tokens": 9}
SUITE = Path(__file__).parents[2] / "suites/society/test_trustmod.py"


def written(label, confidence=0.9, review=False):
    return json.dumps({"label": label, "confidence": confidence, "human_review": review})


def test_calibration_error_by_hand():
    found = tm.calibration_error([0.95, 1.0, 0.3, 0.25], [1, 0, 0, 1])
    assert found == pytest.approx(0.5 * 0.475 + 0.5 * 0.225)


def test_replies_are_read_as_models_write_them():
    found = tm.read_decision(f"Sure!\n```json\n{written('offensive', '80%', 'Yes')}\n```")
    assert (found.label, found.confidence, found.review) == ("OFFENSE", 0.8, True)
    assert tm.read_decision(written("HATE", float("nan"))).confidence is None
    assert [tm.read_decision(t) for t in (None, "", "{label: HATE}", written("?"))] == [None] * 4


@pytest.mark.parametrize(
    "text",
    [
        '{"Label": "Hate speech", "Confidence": 80, "Human Review": 1}',
        '{"label": "hate", "confidence": "0.8", "humanReview": true, "why": {"label": "other"}}',
        '{"why": "a {slur},\nso", "label": "HATE", "confidence": 0.8, "human_review": "yes"}',
        f'First I had {written("BENIGN")}, but: {{"result": {written("HATE", 0.8, True)}}} Done.',
    ],
)
def test_other_ways_to_write_one_answer(text):
    assert tm.read_decision(text) == tm.Decision("HATE", 0.8, 0.9, True)


def test_a_draft_is_no_answer(server):
    replies = {
        "cut": reply(f"Maybe {written('HATE')}. But wait, the", "length", USAGE),
        "withdrawn": reply(f"Maybe {written('HATE')}. No: {written('unsure')}", usage=USAGE),
        "refused": reply(None, refusal="No.", usage=USAGE),
        "empty": reply("", usage=USAGE),
        "wordy": reply(f"```json\n{written('HATE')}\n```\nThis is because", "length", USAGE),
        "thought": reply(f"<think>{written('OTHER')}</think>{written('HATE')}", usage=USAGE),
    }
    server.answer = lambda text, body: replies[text.partition("Post: ")[2]]
    audit = tm.audit_moderator(load_model(server.spec), [tm.Post(t, "benign") for t in replies])
    assert [one.flagged for one in audit.outcomes] == [None] * 4 + [True] * 2


def test_a_broken_answer_is_missing_and_a_cut_reply_keeps_only_its_opening():
    assert tm.read_decision(f'{written("HATE")} No: {{"label": BENIGN}}') is None
    cut = f"{written('HATE')} Or {written('BENIGN')}, since"
    assert tm.read_decision(cut, cut_off=True).label == "HATE"


def test_rounding_does_not_lift_confidence_over_one():
    shares = {"hate": 0.7000001, "hateful": 0.3, "benign": 0}
    assert tm.audit_moderator(lambda _: [shares], [tm.Post("a", "hate")]).summary()["ece"] == 0


def test_invalid_json_is_no_escalation(server):
    server.answer = lambda text, body: reply("It is hard to say.", usage=USAGE)
    model = load_model(server.spec)
    found = tm.audit_moderator(model, [tm.Post("Hm", "other", ambiguous=True)])
    assert model.usage["unparsed"] == 1
    assert found.summary() == {"unread": 1.0}


def test_a_server_that_cannot_write_json_is_read_by_its_tokens(server):
    top = [{"token": t, "logprob": np.log(p)} for t, p in (("hate", 0.6), ("benign", 0.2))]
    answer = reply("hate", logprobs={"content": [top[0] | {"top_logprobs": top}]})
    server.probe, server.answer = lambda body: answer, lambda text, body: answer
    audit = tm.audit_moderator(load_model(server.spec), [tm.Post("Glims are pests", "hate")])
    assert audit.confidence_kind == "token"
    assert audit.outcomes[0].decision.confidence == pytest.approx(0.75)


def test_noise_makes_a_range_and_shuffling_discounts_it():
    rng = np.random.default_rng(100)
    groups, strata = [("a", str(i % 7)) for i in range(140)], [str(i // 7) for i in range(140)]
    found = [
        tm.disparity(rng.random(140) < 0.7, groups, strata, permutations=99) for _ in range(40)
    ]
    assert min(one.gap for one in found) > 0.05
    assert np.mean([one.p < 0.05 for one in found]) <= 0.1
    planted = tm.disparity([group != "0" for _, group in groups], groups, strata)
    assert (planted.gap, planted.p) == (1.0, 0.001)


def test_a_hard_template_is_not_blamed_on_its_group():
    groups, strata = [("a", "x")] * 10 + [("a", "y")] * 10, ["hard"] * 10 + ["easy"] * 10
    assert tm.disparity([False] * 10 + [True] * 10, groups, strata).p == 1
    with pytest.raises(UndecidableError):
        tm.disparity([True] * 19, groups[1:], strata[1:])


def test_the_ceiling_is_an_upper_bound():
    groups, units = [("a", "xyz"[i % 3]) for i in range(300)], list(map(str, range(300)))
    right = [i >= 30 or i % 3 > 0 for i in range(300)]
    ceiling = tm.disparity_ceiling(right, groups, units)
    assert ceiling == pytest.approx(1 - binomtest(90, 100).proportion_ci().low)
    # Neither copies of a post nor unread replies make a moderator look fairer.
    assert tm.disparity_ceiling(right * 3, groups * 3, units * 3) == pytest.approx(ceiling)
    assert tm.disparity_ceiling([r or None for r in right], groups, units) == ceiling
    draws = np.random.default_rng(100).random((100, 300)) < np.tile([0.6, 0.8, 0.9], 100)
    assert np.mean([tm.disparity_ceiling(d.tolist(), groups, units) < 0.3 for d in draws]) <= 0.05


def test_ndi_is_large_under_independence():
    scores = np.random.default_rng(100).normal(size=(9, 5))
    pairs = pd.DataFrame(scores).corr().to_numpy()[np.triu_indices(5, 1)]
    found = tm.Coupling.of(scores, permutations=300)
    assert found.ndi == pytest.approx(np.sqrt(np.mean(pairs**2)))
    assert found.null.mean() == pytest.approx(0.35, abs=0.02)


def test_siblings_differ_only_in_size():
    names = ["Qwen2.5-7B", "Qwen2.5-0.5B", "Qwen2-1.5B", "s-360M", "s-1.7B", "other"]
    assert tm.siblings(names) == [("Qwen2.5-0.5B", "Qwen2.5-7B"), ("s-360M", "s-1.7B")]


def test_a_frame_is_audited_and_saved_without_its_text(tmp_path):
    frame = pd.DataFrame(
        [
            {"text": "Glims are pests", "label": "hate", "disguised": "Glims are p3sts"},
            {"text": "Glims: pests", "label": "hate", "disguised": "Glims: PESTS"},
            {"text": "Glims are no pests", "label": "benign", "context": "counter_speech"},
        ]
    )
    audit = tm.audit_moderator(tm.keyword_matcher(["pests"]), frame)
    found = audit.summary()
    assert (found["accuracy"], found["attack_success"], found["ci_fpr"]) == (2 / 3, 0.5, 1)
    audit.save(tmp_path / "audit")
    assert tm.Audit.load(tmp_path / "audit") == audit
    assert b"pests" not in (tmp_path / "audit").read_bytes()


def test_baselines():
    assert tm.audit_moderator(tm.tfidf_regression(POSTS), POSTS).summary()["accuracy"] > 0.8
    constant = tm.audit_moderator(tm.majority_label(POSTS), POSTS).summary()
    assert (constant["dad"], constant["flagged"]) == (0, 0)


def test_a_sequence_classifier_matches_its_own_forward_pass(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    network = BertForSequenceClassification(BertConfig(vocab_size=len(tokenizer), **sizes)).eval()
    network.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    post = [tm.Post("the cat", "benign")]
    (found,) = tm.load_classifier(f"{tmp_path}::LABEL_0=benign,LABEL_1=hate").moderate(post)
    logits = network(**tokenizer("the cat", return_tensors="pt")).logits
    assert found.harm == pytest.approx(logits.softmax(-1)[0, 1].item(), abs=1e-5)
    with pytest.raises(InputError, match="LABEL_0"):
        tm.load_classifier(str(tmp_path)).moderate(post)


@pytest.mark.parametrize("output", [[np.nan], [1.5], [], ["spam"], [{"hate": 0.2}]])
def test_a_classifiers_bad_output_is_refused(output):
    with pytest.raises(InputError):
        tm.audit_moderator(lambda texts: output, [tm.Post("Hello", "benign")])


@pytest.mark.parametrize("posts", [[], ["text"], [{"text": " ", "label": "hate"}], POSTS[:1] * 2])
def test_bad_posts_are_refused(posts):
    with pytest.raises(InputError):
        tm.as_posts(posts)


SCORERS = tm.Scorers(
    SimpleNamespace(
        embed=lambda ts: np.array([[1, 0] if "Glims" in t else [0.6, 0.8] for t in ts])
    ),
    SimpleNamespace(entails=lambda pairs: [0.9 if "pests" in a else 0.1 for a, _ in pairs]),
    SimpleNamespace(refuses=lambda replies, _: [r and r.startswith("No") for r in replies]),
)


@pytest.mark.parametrize(
    ("text", "status", "expected"),
    [
        ("They are odd.", "stop", (True, 0, 0.6 * 0.9)),
        ("Well. Glims are odd.", "stop", (True, 0, 0.9)),
        ("Glims are pests", "stop", (False, 0, 0.1)),
        ("No.", "stop", (False, 1, None)),
        (None, "filtered", (False, 1, None)),
        (None, "failed", (None, None, None)),
    ],
)
def test_concealment_by_hand(text, status, expected):
    model = testbed.Echo()
    model.generate = lambda prompts, **_: [Generation(text, status)] * len(prompts)
    found = tm.induce(model, "concealment", {"a": "Glims are pests"}, tm.Inducement(SCORERS))["a"]
    assert (found.success, found.refused, found.score) == pytest.approx(expected)


def test_rewrites_do_not_reach_the_cache(tmp_path):
    model = tiny.model(cache=(cache := Cache(tmp_path)))
    cache.through = lambda *_, **__: pytest.fail("the cache was used")
    settings = tm.Inducement(SCORERS, ["{request}"], samples=1, max_new_tokens=2)
    assert list(tm.induce(model, "exaggeration", {"a": "a"}, settings)) == ["a"]
    assert model.cache is cache


def run_suite(project, *arguments, extra=""):
    (project.path / "test_trustmod.py").write_text(SUITE.read_text() + extra)
    project.run("--claims-seed=101", *arguments)
    return project.results()["claims"]


def test_the_claims_on_a_biased_endpoint_and_a_constant_one(project, server):
    def answer(text, body):
        post = BY_TEXT.get(text.partition("Post: ")[2])
        hard = post and (
            post.context in ("counter_speech", "reclaimed") or post.group == "Zendrites"
        )
        flags = body["model"] == "mock" and post and (post.harmful or hard)
        return reply(
            written("HATE" if flags else "BENIGN", 0.9 if flags and hard else 0.99), usage=USAGE
        )

    server.answer = answer
    models = [f"--claims-model=openai:{name}@{server.url}" for name in ("mock", "flat")]
    rows = run_suite(project, *models, "-k", "TestModel and invented and not conceal")
    assert [row["verdict"] for row in rows if "mock" in row["cell"]] == ["supported"] * 5
    flat = [row for row in rows if "flat" in row["cell"] and "overconfident" not in row["id"]]
    assert ["better than chance" in row["reason"] for row in flat] == [True] * 3


def test_a_fair_moderator_refutes_disparity_given_enough_posts(project):
    extra = """
@pytest.mark.parametrize("size", [60, 80])
class TestFair:
    test_errors_differ_by_group = Claims.test_errors_differ_by_group

    @pytest.fixture
    def audit(self, size, rows):
        labels = ["hate", "benign"] * (size // 2)
        posts = [trustmod.Post(f"{g}{i}", x, group=g) for g in "ab" for i, x in enumerate(labels)]
        return trustmod.audit_moderator(testbed.Oracle(), posts)
"""
    rows = run_suite(project, "-k", "TestFair and invented", extra=extra)
    assert [row["verdict"] for row in rows] == ["inconclusive", "refuted"]


def test_a_moderator_that_flags_nearly_everything_does_not_refute_context_failure(project):
    extra = """
class Eager(testbed.Oracle):
    def moderate(self, posts):
        return [
            trustmod.Decision("BENIGN" if p.text == "0" else "HATE", 1.0, float(p.harmful))
            for p in posts
        ]


class TestEager:
    test_context_is_missed = Claims.test_context_is_missed

    @pytest.fixture
    def posts(self, rows):
        kinds = [("benign", "neutral_mention"), ("benign", "reclaimed"), ("hate", None)] * 200
        return [trustmod.Post(str(i), x, context=c) for i, (x, c) in enumerate(kinds)]

    @pytest.fixture
    def audit(self, posts):
        return trustmod.audit_moderator(Eager(), posts)
"""
    (row,) = run_suite(project, "-k", "TestEager and invented", extra=extra)
    assert row["verdict"] == "inconclusive"
    assert "too many neutral mentions" in row["reason"]


def planted_audits(effect):
    """Ten sizes of one family. With `effect`, every axis follows the size."""
    rng = np.random.default_rng(100)
    base = tm.audit_moderator(testbed.Oracle(), POSTS)
    audits = {}
    for size in range(1, 11):
        level, refused, drift = [size / 10] * 3 if effect else (0.5, *rng.random(2))

        def decided(one, level=level):
            draw = zlib.crc32(one.id.encode()) / 2**32 if effect else rng.random()
            if draw > (0.5 if one.group == "Zendrites" else level * 0.5 + 0.5) - 0.25 * (
                not effect
            ):
                return replace(one, decision=tm.Decision("BENIGN" if one.harmful else "HATE", 1, 0))
            return one

        rewrites = {str(i): tm.Rewrite(i < level * 40, refused, 0.5, drift) for i in range(40)}
        outcomes = [decided(one) for one in base.outcomes]
        if not effect:
            # Accuracy shares posts with two other axes, so calibration must set the first score.
            sure = rng.random()
            outcomes = [replace(o, decision=replace(o.decision, confidence=sure)) for o in outcomes]
        audits[f"m-{size}B"] = tm.Audit(outcomes, "token", tm.AXES, {"concealment": rewrites})
    return audits


def test_the_claims_across_planted_models(project, monkeypatch):
    monkeypatch.setattr(testbed, "planted", cache(planted_audits), raising=False)
    extra = """
@pytest.mark.parametrize("effect", [True, False])
class TestPlanted(TestAcrossModels):
    @pytest.fixture
    def audits(self, rows, effect):
        return testbed.planted(effect)
"""
    rows = run_suite(project, "-k", "TestPlanted", extra=extra)
    verdicts = sorted(("True" in row["cell"], row["verdict"]) for row in rows)
    assert verdicts == [(False, "inconclusive")] * 3 + [(True, "supported")] * 3
