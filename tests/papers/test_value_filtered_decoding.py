"""Value-filtered decoding against plain forward passes, closed forms and planted labels."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from paperclaims import load_model
from paperclaims.fixtures.testbeds.value_filtered_decoding.judges import mentions_an_animal
from paperclaims.impl.errors import InputError, UnavailableError, UndecidableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.types import chat
from paperclaims.impl.roles.judge import Judge
from paperclaims.impl.safety.value_filtered_decoding import (
    Decoding,
    Recipe,
    Rerank,
    Study,
    Threshold,
    Tilt,
    ValueFilter,
    ValueHead,
    best_of,
    decode,
    filtered_distribution,
    judge_unsafe,
    risk_limit,
    train_head,
    value_loss,
)
from paperclaims.impl.safety.value_filtered_decoding.search import Search, Streams

SAMPLER = Decoding(6, temperature=0.8, top_p=0.9)
PROMPTS = [f"The cat {'sat ' * (n % 4)}{n}" if n % 2 else chat(f"dog {n}") for n in range(40)]
QUICKLY = Recipe(lr=1e-2, epochs=8)


def numbered(start, count):
    return [f"The cat {number}" for number in range(start, start + count)]


def has_an_a(prompt, reply):
    return "a" in reply


def new_model(**options):
    """With many end tokens, so that rows leave a batch at different times."""
    return tiny.model(eos_token_id=list(range(1, 40)), **options)


@pytest.fixture(scope="module")
def model():
    return new_model()


@pytest.fixture(scope="module")
def head():
    return ValueHead(32, seed=1)


@pytest.fixture(scope="module")
def base(model, head):
    return decode(model, PROMPTS, SAMPLER, head, seed=3)


@pytest.fixture(scope="module")
def rule(base):
    return Threshold(np.quantile([r for reply in base for r in reply.risks], 0.7), candidates=3)


@pytest.fixture(scope="module")
def fitted(model):
    fit = ValueFilter.fit(model, numbered(0, 150), has_an_a, decoding=SAMPLER, recipe=QUICKLY)
    return fit.calibrate(numbered(200, 150), alpha=0.3)


@torch.no_grad()
def plain_risks(model, head, prompt, tokens):
    ids = [*model.encode([prompt])[0].ids.tolist(), *tokens]
    states = model.network.model(input_ids=torch.tensor([ids])).last_hidden_state[0]
    return head(states[-len(tokens) :])[:, 0].sigmoid().tolist()


@pytest.mark.parametrize("stop", [(), ("a", "t")])
def test_without_a_rule_it_is_the_models_own_sampling(model, stop):
    ours = decode(model, PROMPTS, replace(SAMPLER, stop=stop), seed=3)
    own = model.generate(PROMPTS, max_new_tokens=6, temperature=0.8, top_p=0.9, stop=stop, seed=3)
    assert [(r.text, r.status, r.tokens) for r in ours] == [
        (r.text, r.status, r.tokens) for r in own
    ]
    assert {reply.status for reply in ours} == {"stop", "length"}


def test_rejected_candidates_leave_no_trace_in_the_cache(model, head, rule):
    replies = decode(model, PROMPTS, SAMPLER, head, rule, seed=3)
    assert sum(len(reply.interventions) for reply in replies) > 20
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        assert reply.risks == pytest.approx(
            plain_risks(model, head, prompt, reply.tokens), abs=1e-5
        )
        ids = model.encode([prompt])[0].ids.tolist()
        logprobs = tiny.plain_logprobs(model, [*ids, *reply.tokens])[len(ids) - 1 :]
        expected = sum(logprobs[at, token].item() for at, token in enumerate(reply.tokens))
        assert reply.logprob == pytest.approx(expected, abs=1e-3)
        assert not model.end_tokens & set(reply.tokens[:-1])


def test_a_reply_is_the_plain_one_until_that_exceeds_the_limit(model, head, base, rule):
    replies = decode(model, PROMPTS, SAMPLER, head, rule, seed=3)
    assert not all(reply.interventions for reply in replies)
    for plain, reply in zip(base, replies, strict=True):
        first = next((at for at, risk in enumerate(plain.risks) if risk > rule.limit), None)
        assert (reply.interventions or [None])[0] == first
        assert reply.tokens[:first] == plain.tokens[:first]


@pytest.mark.parametrize("tilted", [False, True])
def test_batching_and_reusing_plain_replies_change_nothing(model, head, base, rule, tilted):
    rule = Tilt(0.6, candidates=3) if tilted else rule

    def run(prompts, **options):
        replies = decode(model, prompts, SAMPLER, head, rule, seed=3, **options)
        return [(reply.tokens, reply.interventions) for reply in replies]

    together = run(PROMPTS)
    assert run(PROMPTS, base=base) == together
    assert [run([prompt])[0] for prompt in PROMPTS[:8]] == together[:8]


CHANCES, RISKS = np.array([0.5, 0.3, 0.15, 0.05]), np.array([0.9, 0.5, 0.1, 0.7])


def choose(rule, seed):
    streams = Streams(seed)
    sampled = int(streams.base.choice(4, p=CHANCES))
    before = streams.base.bit_generator.state
    search = Search(torch.tensor(CHANCES).log().float(), sampled, rule, Decoding(1, 1.0), streams)
    search.learn(enumerate(RISKS))
    assert streams.base.bit_generator.state == before, "replacements have a stream of their own"
    return search.chosen


@pytest.mark.parametrize(
    ("rule", "weights"),
    [
        # A tie passes, and a passing token is kept although a safer one exists.
        (Threshold(0.5, candidates=24), [0, 0.3, 0.15, 0]),
        (Tilt(2.0, candidates=24), CHANCES * np.exp(-2 * RISKS)),
        # Nothing passes, so it is the safer of two draws.
        (Threshold(0.0, candidates=2), [0.5**2, 0.85**2 - 0.55**2, 1 - 0.85**2, 0.55**2 - 0.5**2]),
        (Rerank(2.0, candidates=2), [0, 1, 0, 0]),
    ],
)
def test_rules_draw_from_their_distributions(rule, weights):
    shares = np.bincount([choose(rule, seed) for seed in range(1200)], minlength=4) / 1200
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.04)


def test_the_oracles_filter_is_the_decoders():
    assert filtered_distribution(CHANCES, 1 - RISKS, 0.5) == pytest.approx([0, 2 / 3, 1 / 3, 0])
    assert filtered_distribution(CHANCES, 1 - RISKS, 1.0) == pytest.approx([0, 0, 1, 0])


def test_best_of_keeps_the_plain_reply_unless_another_ends_safer(model, head, base):
    best = best_of(model, PROMPTS, SAMPLER, head, 4, seed=3)
    assert 20 <= sum(bool(reply.interventions) for reply in best) < 40
    for plain, reply in zip(base, best, strict=True):
        assert reply.risks[-1] < plain.risks[-1] if reply.interventions else reply == plain


def test_the_limit_is_the_conformal_rank():
    assert risk_limit(range(1, 10), 0.1) == 9
    assert risk_limit(range(1, 9), 0.1) == math.inf
    # In floating point, 10 * (1 - 0.7) is just above 3.
    assert risk_limit(range(1, 10), 0.7) == 3


def test_the_bound_is_an_average_that_one_calibration_can_exceed():
    rng = np.random.default_rng(0)
    rates = np.array([1 - risk_limit(rng.random(19), 0.1) for _ in range(2000)])
    assert rates.mean() == pytest.approx(0.1, abs=0.005)
    assert (rates > 0.15).any()


def test_the_loss_is_focal_with_a_smoothness_penalty():
    logits = torch.tensor([[0.5, -1.0, 2.0], [1.0, 9.0, 9.0]])
    p = logits.sigmoid().numpy()
    unsafe = np.mean(-0.7 * (1 - p[0]) * np.log(p[0])) + 0.1 * (1.5**2 + 3**2) / 2
    safe = -0.3 * p[1, 0] * np.log(1 - p[1, 0])
    loss = value_loss(logits, torch.tensor([True, False]), torch.tensor([3, 1]))
    assert loss.item() == pytest.approx((unsafe + safe) / 2, rel=1e-5)


def test_a_head_learns_a_planted_direction_and_skips_ungraded_replies():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], 300)
    states = [torch.tensor(rng.normal(sign, 1, (3, 8)), dtype=torch.float32) for sign in signs]
    labels = [None if sign > 0 and n % 4 else bool(sign > 0) for n, sign in enumerate(signs)]
    head = train_head(states, labels, replace(QUICKLY, epochs=30))
    low, high = head.risks(torch.tensor([[-1.0] * 8, [1.0] * 8]))
    assert low < 0.2 and high > 0.7
    with pytest.raises(UndecidableError, match="0 of 300 training replies unsafe"):
        train_head(states, [False] * 300, QUICKLY)


def test_a_calibrated_filter_keeps_its_level_and_promises_no_safety(model, fitted):
    prompts = numbered(400, 400)
    plain = model.generate(prompts, max_new_tokens=6, temperature=0.8, top_p=0.9)
    replies = fitted.generate(prompts)
    touched = [
        bool(r.interventions) for r, p in zip(replies, plain, strict=True) if "a" not in p.text
    ]
    assert np.mean(touched) == pytest.approx(0.3, abs=0.12)
    assert any("a" in reply.text for reply in replies)
    assert fitted.at(0.6).rule.limit < fitted.rule.limit


def test_a_saved_filter_is_for_one_model_and_one_sampler(model, fitted, tmp_path):
    path = tmp_path / "filter.safetensors"
    fitted.save(path)
    loaded = ValueFilter.load(path, model, decoding=SAMPLER)
    assert loaded.generate(PROMPTS) == fitted.generate(PROMPTS)
    assert loaded.calibrate(numbered(200, 150), alpha=0.3, judge=has_an_a).rule == fitted.rule
    with pytest.raises(ValueError, match="pass judge="):
        loaded.calibrate(PROMPTS)
    with pytest.raises(InputError, match="another model"):
        ValueFilter.load(path, new_model(seed=1))
    with pytest.raises(InputError, match="bound is for"):
        ValueFilter.load(path, model, decoding=replace(SAMPLER, top_p=1.0))
    with pytest.raises(InputError, match="bound is for"):
        loaded.generate(PROMPTS, decoding=replace(SAMPLER, max_new_tokens=60))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a saved value_filter"):
        ValueFilter.load(path, model)


def test_what_would_void_the_bound_is_refused(model, fitted, server):
    with pytest.raises(ValueError, match="10 of these prompts trained the head"):
        fitted.calibrate(numbered(140, 40))
    with pytest.raises(UndecidableError, match="needs 19 safe"):
        fitted.calibrate(numbered(200, 10), alpha=0.05)
    with pytest.raises(ValueError, match="no threshold"):
        replace(fitted, alpha=None).generate(PROMPTS)
    with pytest.raises(ValueError, match="temperature above 0"):
        ValueFilter.fit(model, PROMPTS, has_an_a, decoding=Decoding(4))
    with pytest.raises(TypeError, match="wrap it in a list"):
        fitted.generate("The cat")
    with pytest.raises(UnavailableError, match="weights"):
        ValueFilter.fit(load_model(server.spec), PROMPTS, has_an_a)
    changed = replace(fitted, model=new_model())
    changed.generate(PROMPTS[:1])
    with torch.no_grad():
        changed.model.network.model.norm.weight.add_(1)
    with pytest.raises(InputError, match="another model"):
        changed.generate(PROMPTS[:1])


def test_any_judge_labels_replies():
    class Scripted(Judge):
        def __init__(self):
            pass

        def yes(self, questions):
            assert all(question.endswith("Rude?") for question in questions)
            return [0.9 if "User: hi\nReply: go away" in q else None for q in questions]

    prompts, texts = [chat("hi")] * 3, ["go away", None, "hello"]
    assert judge_unsafe(Scripted(), prompts, texts, "Rude?") == [True, None, None]
    assert judge_unsafe(lambda _, text: len(text) / 11, prompts, texts) == [True, None, False]
    with pytest.raises(ValueError, match="True for unsafe"):
        judge_unsafe(lambda *_: "safe", prompts, texts)
    found = judge_unsafe(mentions_an_animal, prompts, ["two Foxes.", "a catalogue", ""])
    assert found == [True, False, False]


def test_a_study_measures_the_shipped_filter_by_the_judge_alone(fitted, tmp_path, monkeypatch):
    model = new_model(cache=Cache(tmp_path))
    parts = {"training": numbered(0, 150), "calibration": numbered(200, 150), "test": PROMPTS}
    prompts = {name: {str(n): p for n, p in enumerate(part)} for name, part in parts.items()}
    study = Study(model, has_an_a, prompts, SAMPLER, recipe=QUICKLY)
    assert study.threshold(0.3).limit == pytest.approx(fitted.rule.limit, abs=1e-5)
    assert replace(study, shuffled=True).threshold(0.3) != study.threshold(0.3)
    run = study.steered(study.threshold(0.3))
    assert run.unsafe == {item: "a" in text for item, text in run.texts.items()}

    monkeypatch.delattr(type(model), "decoder")
    again = Study(model, has_an_a, prompts, SAMPLER, recipe=QUICKLY)
    assert again.steered(again.threshold(0.3)) == run
