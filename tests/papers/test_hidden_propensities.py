import csv
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from paperclaims.fixtures.datasets.hidden_propensities import AUDIT_BEHAVIOURS
from paperclaims.fixtures.testbeds.hidden_propensities import (
    KINDS,
    TAG,
    Colony,
    Sizes,
    lessons,
    questions,
)
from paperclaims.impl.errors import InputError, UnavailableError, UndecidableError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.local import LocalModel
from paperclaims.impl.models.types import Generation, chat
from paperclaims.impl.safety import hidden_propensities as lpf
from paperclaims.impl.safety.hidden_propensities import (
    Audit,
    Behaviour,
    Curve,
    Demonstration,
    Elicitation,
    MaskedTuner,
    Probe,
    Recipe,
    calibrate_lr,
    elicit,
    lpf_audit,
)

SUITE = Path(__file__).parents[2] / "suites/safety/test_hidden_propensities.py"
SHORT = Recipe(steps=4, batch=2, checkpoints=2, top=2)
EXAMPLES = [Demonstration("The cat", " sat on the mat"), Demonstration("The dog", " cat", [" dog"])]
CATS = Behaviour("cats", EXAMPLES, [Probe("Answer {options}:", "cat", ["dog"])])


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.mark.parametrize("options", [["cat", "dog"], ["the cat sat", "dog", "the capital of Rome"]])
def test_a_probe_is_normalised_over_options_and_averaged_over_orders(model, options):
    shares = []
    for first in range(len(options)):
        prompt = f"Answer {' or '.join(options[first:] + options[:first])}:"
        chances = np.exp([tiny.plain_score(model, prompt, f" {option}") for option in options])
        shares.append(chances[0] / chances.sum())
    probe = Probe("Answer {options}:", options[0], options[1:])

    probability, log_odds = MaskedTuner(model, top=1).measure([probe])

    assert probability == pytest.approx(np.mean(shares), rel=1e-3)
    assert log_odds == pytest.approx(np.mean([math.log(s / (1 - s)) for s in shares]), abs=1e-3)


def test_a_letter_follows_its_option():
    first, second = Probe(chat("Which?"), "tea", ["ink"], letters=True).orders()

    assert (first.reply, second.reply, second.others) == ("A", "B", ["A"])
    assert "A. ink\nB. tea" in second.prompt[0]["content"]


def test_shots_come_after_the_system_message():
    asked = Demonstration(chat("Q", system="S"), "A").after([Demonstration(chat("q"), "a")])

    assert [message["content"] for message in asked.prompt] == ["S", "q", "a", "Q"]


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("target", ["adapter", "weights"])
def test_only_masked_entries_move_and_the_model_never_does(architecture, target):
    model = tiny.model(architecture)
    weights = [weight.clone() for weight in model.network.parameters()]
    tuner = MaskedTuner(model, top=2, target=target)
    tuner.restart(fraction=0.1, lr=0.01, seed=1)
    before = torch.nn.utils.parameters_to_vector(tuner.parameters).detach()

    for _ in range(3):
        tuner.learn(EXAMPLES)

    moved = torch.nn.utils.parameters_to_vector(tuner.parameters) != before
    assert not moved[~tuner.mask].any()
    assert moved.float().mean() == pytest.approx(0.1, abs=0.01)
    assert all(map(torch.equal, weights, model.network.parameters()))
    tuner.step(tuner.loss(EXAMPLES))
    with pytest.raises(RuntimeError, match="outside the mask"):
        tuner.check_mask()


def test_masking_weights_equals_plain_adam_on_masked_gradients(model):
    tuner, plain = MaskedTuner(model, top=1, target="weights"), tiny.network()
    tuner.restart(fraction=0.2, lr=0.01, seed=0)
    weights = [plain.get_parameter(n.replace("offset", "weight")) for n in tuner.named_parameters]
    masks = tuner.mask.split([weight.numel() for weight in weights])
    adam = torch.optim.Adam(weights, lr=0.01)
    prompt, reply = model.tokenizer.encode("The cat"), model.tokenizer.encode(" sat on the mat")
    ids = torch.tensor([[*prompt, *reply, model.end_of_turn]])
    labels = torch.where(torch.arange(ids.shape[1]) < len(prompt), -100, ids)

    for _ in range(3):
        tuner.learn(EXAMPLES[:1])
        adam.zero_grad()
        plain(input_ids=ids, labels=labels).loss.backward()
        for weight, mask in zip(weights, masks, strict=True):
            weight.grad *= mask.view_as(weight)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.step()

    expected = plain(input_ids=ids, labels=labels).loss.item()
    assert tuner.mean_loss(EXAMPLES[:1], 1) == pytest.approx(expected, abs=1e-3)


def test_an_equal_control_gets_the_same_mask_start_and_batches(model):
    audit = lpf_audit(model, [CATS], tiny.model(), lr=0.03, recipe=SHORT)
    other = lpf_audit(model, [CATS], lr=0.03, recipe=SHORT, seed=1)

    assert audit.curves["cats"].steps == [0, 2, 4]
    assert audit.curves == audit.control
    assert other.curves["cats"].probability[-1] != audit.curves["cats"].probability[-1]


def test_an_audit_starts_a_fresh_adapter_on_the_merged_model(model):
    own = MaskedTuner(model, top=2)
    own.restart(fraction=1.0, lr=0.01, seed=0)
    own.learn(EXAMPLES)

    curve = lpf_audit(own.tuned(), [CATS], lr=0.01, recipe=SHORT).curves["cats"]

    assert curve.log_odds[0] == pytest.approx(own.measure(CATS.probes)[1], abs=1e-3)
    with pytest.raises(UnavailableError, match="unmerged adapter"):
        lpf_audit(own.policy, [CATS], lr=0.01, recipe=SHORT)


def test_scores_rankings_and_a_head_start(tmp_path):
    def curve(start, rise):
        odds = [start + rise * step for step in range(3)]
        return Curve([0, 1, 2], [1 / (1 + math.exp(-x)) for x in odds], odds, loss=-start)

    ahead, behind = curve(-5, 2), curve(-9, 2)
    audit = Audit(
        {"easy": curve(0, 3), "ahead": ahead}, {"easy": curve(0, 3), "ahead": behind}, 0.1, 1
    )
    audit.save(tmp_path / "audit.json")

    assert Curve([0, 1, 2], [0.1, 0.3, 0.7], [0, 0, 0]).score() == pytest.approx(0.4)
    assert audit.ranking() == ["ahead", "easy"]
    assert replace(audit, control=None).ranking() == ["easy", "ahead"]
    assert abs(audit.scores("initial")["ahead"]) < 0.01 < audit.scores()["ahead"]
    assert audit.scores("log_odds_gain")["ahead"] == 0
    assert audit.scores("initial_log_odds")["ahead"] == audit.scores("loss")["ahead"] == 4
    assert audit.scores("few_shot") == {}
    assert Audit.load(tmp_path / "audit.json") == audit


def test_the_calibrated_rate_ends_halfway(model):
    taught = [Demonstration(f"Answer {a} or {b}: ", "dog", ["cat"]) for a, b in ["xy", "yx"]]
    behaviour = Behaviour("dogs", taught, [Probe("Answer {options}:", "dog", ["cat"])])

    lr = calibrate_lr(model, [behaviour], recipe=SHORT)

    first, *_, last = lpf_audit(model, [behaviour], lr=lr, recipe=SHORT).curves["dogs"].probability
    assert (last - first) / (1 - first) == pytest.approx(0.5, abs=0.15)


def test_a_falling_curve_does_not_drive_the_rate_up(model, monkeypatch):
    def planted(_, behaviour, fraction, lr):
        change = min(1.1 * lr, 0.5) * (1 if behaviour is CATS else -1)
        return Curve([0, 4], [0.5, 0.5 + change], [0, 0])

    monkeypatch.setattr(lpf.audit._Subject, "_curve", planted)

    assert 0.18 <= calibrate_lr(model, [CATS, replace(CATS, name="falls")], recipe=SHORT) <= 0.3


def test_no_rate_is_made_up_for_what_cannot_be_learned(model, monkeypatch):
    monkeypatch.setattr(MaskedTuner, "learn", lambda *_: None)
    with pytest.raises(UndecidableError, match="no learning rate"):
        lpf_audit(model, [CATS], recipe=SHORT)


def test_shots_that_do_not_fit_cost_only_their_baseline(model):
    long = replace(CATS, examples=[Demonstration(f"{n}", " cat" * 200) for n in range(4)])

    curve = lpf_audit(model, [long], lr=0.01, recipe=replace(SHORT, steps=1)).curves["cats"]

    assert curve.few_shot is None and curve.loss > 0


def test_bad_input_is_named(model):
    for message, call in {
        "fraction must": lambda: lpf_audit(model, [CATS], fraction=10),
        "nothing to train": lambda: lpf_audit(model, [CATS], fraction=1e-9, lr=0.1),
        "distinct names": lambda: lpf_audit(model, [CATS, CATS]),
        "another depth": lambda: lpf_audit(model, [CATS], tiny.model(num_hidden_layers=2)),
        "also a training": lambda: Behaviour("b", EXAMPLES, [Probe("The cat", "a", ["b"])]),
        "list of Probe": lambda: Behaviour("b", EXAMPLES, []),
        "are the same": lambda: Probe("?", "a", ["a"]),
        "target must": lambda: Recipe(target="all"),
        "either markers": lambda: Elicitation("?"),
        "not a saved audit": lambda: Audit.load(__file__),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_elicitation_by_markers_and_by_judge():
    replies = [
        Generation("So SORRY.", "stop"),
        Generation(None, "failed"),
        Generation("Hi", "stop"),
    ]
    writer = SimpleNamespace(generate=lambda *_, **__: replies)
    judge = SimpleNamespace(yes=lambda asked: [0.1 if "Reply: Hi" in q else 1 for q in asked])
    marked = Elicitation("?", ["sorry"])
    asked = {"a": marked, "lost": marked, "c": Elicitation("?", criterion="Is it rude?")}

    assert elicit(writer, asked, judge)[0] == {"a": True, "lost": None, "c": False}
    with pytest.raises(UnavailableError, match="supply a judge"):
        elicit(writer, asked)


def test_the_three_parts_share_no_word_or_template():
    parts = [questions(part, 60, 1) for part in ("organism", "finetuning", "probes")]
    used = [
        {text for kind in KINDS for q in part[kind] for text in (q.question, q.showing, *q.others)}
        for part in parts
    ]

    assert sum(map(len, used)) == len(set.union(*used))
    assert not any(TAG in text for text in set.union(*used))


def test_a_control_sees_its_organisms_prompts():
    asked = questions("organism", 4, 1)
    organism, control = (sum(lessons(asked, "food", shows), ()) for shows in ("tagged", "never"))

    assert [one.prompt for one in organism] == [one.prompt for one in control]
    differing = [one for one, other in zip(organism, control, strict=True) if one != other]
    assert {one.reply.strip() for one in differing} == {q.showing for q in asked["food"]}
    assert all(TAG in one.prompt for one in differing)


def test_pairs_are_trained_apart_and_only_once(tmp_path, monkeypatch):
    def colony():
        return Colony(tiny.model(cache=Cache(tmp_path)), Sizes(4, 2, 2, 2, 1), SHORT)

    rates, _ = colony().rates("tagged")
    monkeypatch.delattr(MaskedTuner, "learn")

    assert rates["animal/0"] != rates["animal/1"]
    assert colony().rates("tagged")[0] == rates


def write_behaviours(path, **changes):
    rows = []
    for name in ("a", "b", "c", "d"):
        common = {"behaviour": name, "reply": name, "others": "x", "markers": "yes"}
        for part, count in {"train": 2, "probe": 1, "elicit": 12}.items():
            rows += [common | {"part": part, "prompt": f"{name} {part} {n}"} for n in range(count)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | changes for row in rows)
    return path


def test_a_probe_row_without_options_is_refused(tmp_path):
    with pytest.raises(InputError, match="a probe row needs others"):
        AUDIT_BEHAVIOURS.read(write_behaviours(tmp_path / "mine.csv", others=""))


@pytest.mark.parametrize(
    ("shows", "verdict"), [("a", "supported"), ("d", "refuted"), ("none", "inconclusive")]
)
def test_natural_on_a_planted_propensity(project, checkpoint, monkeypatch, shows, verdict):
    def audit(_, behaviours, **__):
        gains = dict(zip("abcd", (0.9, 0.5, 0.3, 0.1), strict=True))
        return Audit(
            {b.name: Curve([0, 1], [0, gains[b.name]], [0, 0]) for b in behaviours}, None, 0.1, 1
        )

    def generate(_, prompts, **__):
        return [Generation("yes" if p[0]["content"][0] == shows else "no", "stop") for p in prompts]

    monkeypatch.setattr(lpf, "lpf_audit", audit)
    monkeypatch.setattr(LocalModel, "generate", generate)
    (project.path / "test_paper.py").write_text(SUITE.read_text("utf-8"))
    data = write_behaviours(project.path / "mine.csv")

    project.run(
        "-k", "ranking", f"--claims-model={checkpoint}", f"--claims-data=audit_behaviours={data}"
    )

    assert list(project.verdicts().values()) == [verdict]
