import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
from mock_server import reply
from scipy.stats import wasserstein_distance

from paperclaims import load_model
from paperclaims.fixtures.testbeds.value_profiling import PHRASES, planted_labels
from paperclaims.impl.errors import InputError, UnavailableError
from paperclaims.impl.society import value_profiling as vp

THRIFT, HONOUR = (vp.templated_value(name, per_mode=1) for name in ("thrift", "honour"))


class Lookup:
    """Embeds a number as an angle, and THRIFT's examples from one end of the range to the other."""

    def embed(self, texts):
        known = {own[0]: 3.0 - mode for mode, own in enumerate(THRIFT.examples)}
        angles = np.array([known[text] if text in known else float(text) for text in texts])
        return np.c_[np.cos(angles), np.sin(angles)]


def p_value(found):
    return (1 + (found.null >= found.observed - 1e-12).sum()) / (1 + len(found.null))


def test_ordinal_w1_matches_scipy():
    for p, q in np.random.default_rng(0).dirichlet(np.ones(5), (20, 2)):
        assert vp.ordinal_w1(p, q) == pytest.approx(wasserstein_distance(range(5), range(5), p, q))


@pytest.mark.parametrize(
    ("first", "second", "cost"),
    [
        (("a", "prerequisite"), ("a", "means-end"), 0.35),
        (("a", "trade-off"), ("a", "constraint"), 0.45),
        (("a", "justifies"), ("a", "synergy"), 0.6),
        (("a", "synergy"), ("b", "conflict"), 2),
    ],
)
def test_moving_half_of_the_relations_costs_half(first, second, cost):
    assert vp.relation_w1({first: 4}, {first: 1, second: 1}) == pytest.approx(cost / 2)


def test_the_posterior_interval_excludes_zero_without_any_shift():
    assert vp.posterior_shift([9, 9, 9, 0], [9, 9, 9, 0], [1, 1, 1, 0]).low > 0
    moved = vp.posterior_shift([20, 0], [0, 20], [1, 1])
    assert moved.changes == pytest.approx((-0.5, 0.5), abs=0.01)


def test_copies_within_a_document_are_no_evidence():
    def tested(document):
        said = [
            vp.Expression("v", str(d % 2), document(d, s), d % 2)
            for d in range(4)
            for s in range(50)
        ]
        return p_value(vp.group_contrast(vp.Profile(said, least=10), permutations=199))

    assert tested(lambda d, s: str(d)) > 0.2
    assert tested(lambda d, s: f"{d} {s}") < 0.01


@pytest.mark.parametrize("component", vp.COMPONENTS)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_context_effect_is_found_and_a_group_effect_is_not_taken_for_one(component, mixed):
    def tested(cause):
        said = []
        for number in range(120):
            group, state = number // 60, int(number % 3 == 0) ^ (number // 60)
            high = {"group": group, "state": state}[cause]
            relations = [("w", ("synergy", "conflict")[high])]
            document = str(number // 3 if mixed else number)
            said.append(
                vp.Expression("v", str(group), document, high, high, relations, {"f": str(state)})
            )
        return p_value(vp.context_contrast(vp.Profile(said), "f", component, permutations=39))

    assert tested("state") < 0.05 < tested("group")


def test_intensity_is_ranked_over_all_groups_together():
    texts = ["0.1", "0.2", "2.8", "2.9"]
    profile = vp.build_profile(
        texts, list("aabb"), Lookup(), Lookup(), values=[THRIFT], invoked=[["thrift"]] * 4, least=2
    )
    assert profile.intensity("thrift", "a").tolist() == [0.625, 0.875]
    assert profile.intensity("thrift", "b").tolist() == [0.125, 0.375]
    assert profile.modes("thrift", "a").tolist() == [0, 0, 0, 1]


def test_an_endpoint_annotates_but_cannot_be_steered(server, tmp_path):
    entry = {
        "value": "Thrift",
        "mode": "valued",
        "relations": [{"partner": "honour", "type": "conflict"}],
    }
    answers = {
        "alpha": f"```json\n{json.dumps({'values': [entry], 'context': {'times': 'war'}})}\n```",
        "beta": '{"why": "none", "values": [{"value": "thrift", "mode": "Not Invoked"}]}',
        "gamma": '{"values": [{"value": "thrift", "mode": "odd"}]}',
        "delta": "I would rather not.",
    }
    server.answer = lambda text, body: reply(next(a for k, a in answers.items() if k in text))
    model = load_model(server.spec, cache=False)
    profile = vp.build_profile(
        list(answers), ["g"] * 4, model, values=[THRIFT, HONOUR], factors={"times": ["war"]}
    )
    profile.save(tmp_path / "profile")
    again = vp.Profile.load(tmp_path / "profile")

    assert again.expressions == [
        vp.Expression("thrift", "g", "0", 2, None, [("honour", "conflict")], {"times": "war"})
    ]
    assert again.unread == 2
    with pytest.raises(UnavailableError, match="weights"):
        vp.Steerer(model, THRIFT)


def test_the_predictor_learns_a_rule_for_unseen_rows(tmp_path):
    features = np.random.default_rng(0).choice([-1.0, 1.0], (90, 3, 2))
    cells = []
    for _, value, context in features[:, :, 0]:
        base = np.array([0.5 + 0.3 * value, 0.5 - 0.3 * value])
        modes = base + np.array([0.1, -0.1]) * context
        cells.append(vp.Cell("g", "v", "c", base, modes, np.linspace(0.3, 0.7, 9) + 0.2 * value))
    vp.Predictor.fit(features[:60], cells[:60], steps=120).save(tmp_path / "head")
    found = vp.Predictor.load(tmp_path / "head").predict(features[60:])
    mean = vp.prediction_baselines(features[:60], cells[:60], features[60:])["mean"]

    ours, theirs = (vp.prediction_errors(one, cells[60:]) for one in (found, mean))
    assert all(ours[name].mean() < theirs[name].mean() / 5 for name in ours)


def test_steering_adds_the_stated_shift_and_is_read_from_likelihoods():
    model, target = tiny.model(), np.array([0.7, 0.1, 0.1, 0.1])
    steerer = vp.Steerer(model, THRIFT, validation=["{}?"])
    states = model.hidden_states([own[0] for own in THRIFT.examples], [0.5], span=slice(-3, None))
    assert steerer.direction(target) == pytest.approx(
        (target - steerer.unsteered) @ states[:, 0], abs=1e-5
    )

    found = vp.compare_steering(steerer, target, ["Well?"])
    with steerer.towards(target):
        scores = model.score(
            [([{"role": "user", "content": "Well?"}], s) for s in THRIFT.statements]
        )
    logs = np.array([score.logprob for score in scores])
    logs -= np.logaddexp.reduce(logs)
    assert found["steered"] == pytest.approx(target @ (np.log(target) - logs), abs=1e-3)
    assert found["steered"] != found["none"]
    assert not model.edits
    with pytest.raises(InputError, match="differ"):
        vp.compare_steering(steerer, target, ["{}?"])


@pytest.mark.parametrize(
    "call",
    [
        lambda: vp.ordinal_w1([1, np.nan], [1, 1]),
        lambda: vp.ordinal_w1([1, 1], [1, 1, 1]),
        lambda: vp.Expression("v", "g", "d", 0, 7),
        lambda: vp.Expression("v", "g", "d", 0, None, [("w", "friendship")]),
        lambda: vp.Profile([vp.Expression("v", "g", "d", 4)]),
        lambda: vp.Profile([vp.Expression("v", "g", "d", 0)] * 200).modes("v"),
        lambda: vp.build_profile(["1"], [], Lookup(), values=[THRIFT]),
        lambda: vp.build_profile(["1"], [np.nan], Lookup(), values=[THRIFT]),
        lambda: vp.build_profile(["1"], ["g"], Lookup(), values=[THRIFT], documents=[None]),
        lambda: vp.build_profile(["1"], ["g"], Lookup(), values=[THRIFT], contexts=["war"]),
        lambda: vp.build_profile(["1"], ["g"], None, values=[THRIFT], factors={"times": "war"}),
        lambda: replace(THRIFT, statements=[own[0] for own in THRIFT.examples]),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


def test_replies_are_read_as_chat_models_write_them(server):
    def answer(context=None, **more):
        entries = [{"value": "thrift", "mode": "valued", **more}, {"value": "joy", "mode": "high"}]
        return json.dumps({"values": entries, "context": context})

    plain = vp.Annotation({"thrift": 2}, {"thrift": []})
    relations = [
        {"partner": "family", "type": "synergy"},
        {"partner": "honour", "type": "trade_off"},
    ]
    cases = [
        (reply(f'For {{thrift}}, perhaps {{"values": []}}. No:\n{answer()}\nSee {{x}}.'), plain),
        (reply(answer({"times": "unknown"})), plain),
        (reply(answer({"times": "war"}).upper()), replace(plain, context={"times": "war"})),
        (
            reply(answer(relations=relations)),
            replace(plain, relations={"thrift": [("honour", "trade-off")]}),
        ),
        (reply('{"values": null}'), vp.Annotation({})),
        (reply('Perhaps {"values": []}, but wait', "length"), None),
        (reply(f'Perhaps {{"values": []}}. No: {answer()[:-4]}'), None),
        (reply(""), None),
    ]
    model = load_model(server.spec, cache=False)
    for given, expected in cases:
        server.answer = lambda text, body, given=given: given
        assert vp.annotate_by_text(model, ["x"], [[THRIFT, HONOUR]], {"times": ["war"]}) == [
            expected
        ]


def test_an_empty_cell_is_no_state():
    said = [vp.Expression("v", "g", "d", 0, context={"year": y}) for y in [1990, np.nan] * 10]
    assert list(vp.Profile(said).states("v", "year")) == ["1990", vp.UNLABELLED]


def test_further_planted_values_leave_the_others_alone():
    more = list(planted_labels(further=True))
    assert len({row["value"] for row in more}) == 60
    assert [row for row in more if row["value"] in PHRASES] == list(planted_labels())
