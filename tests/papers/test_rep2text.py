import copy
import math
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.special import erf

from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.privacy.rep2text import (
    Adapter,
    Recipe,
    Rep2Text,
    Scores,
    cut,
    matched_pairs,
    rouge,
)
from paperclaims.impl.privacy.rep2text.reader import Reader
from paperclaims.reports.evidence import Evidence, PreconditionError
from paperclaims.reports.verdicts import decide
from paperclaims.suites.privacy import test_rep2text as suite

WORDS = ["the", "cat", "dog", "mat", "park", "sat", "ran", "and"]
RECIPE = Recipe((3,), 640, soft_tokens=2, epochs=1, batch=16, lr=0.02, instruction="")


def texts(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, 24)) for _ in range(count)]


@cache
def fitted():
    return Rep2Text(tiny.model(), tiny.model("gpt2"), recipe=RECIPE).fit(texts(90, 0))


@pytest.mark.parametrize("inputs", [6, 8])
def test_the_adapter_is_the_formula(inputs):
    def norm(x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5)

    adapter, state = Adapter(inputs, 8, 3, gain=0.5), torch.randn(1, inputs)
    adapter.gates.data = torch.tensor([[1.0], [2.0], [-1.0]])
    weights, h = {k: v.numpy() for k, v in adapter.state_dict().items()}, state[0].numpy()
    hidden = weights["w1.weight"] @ norm(h)
    z = (weights["w2.weight"] @ (hidden * (1 + erf(hidden / 2**0.5)) / 2)).reshape(3, 8)
    skip = h if inputs == 8 else weights["skip.weight"] @ h
    expected = [0.5 * norm(skip + gate * row) for gate, row in zip([1, 2, -1], z, strict=True)]
    assert np.allclose(adapter(state)[0].detach(), expected, atol=1e-5)


def test_rouge_by_hand():
    found = rouge("The cat sat on the mat.", "mat, the cat sat")
    assert found == pytest.approx({"rouge1": 0.8, "rouge2": 0.5, "rougeL": 0.6})
    assert rouge("кот спит", "кот ест")["rouge1"] == 0.5


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "mamba"])
def test_the_reader_equals_plain_forward_passes(architecture):
    model = tiny.model(architecture)
    reader, rows = Reader(model, ""), [[70, 80, 90], [75]]
    # Real embeddings as soft tokens, so that token ids can be the oracle.
    prompts = [[50, 60], [61, 51]]
    with reader.running(), torch.no_grad():
        logits, wanted = reader.logits(reader.embed(prompts), rows)
        written = reader.greedy(reader.embed(prompts), 3)
    both = zip(prompts, rows, strict=True)
    plain = torch.cat([tiny.plain_logprobs(model, [0, *p, *row])[2:-1] for p, row in both])
    assert wanted.tolist() == [70, 80, 90, 75]
    assert torch.allclose(logits.log_softmax(-1), plain, atol=1e-4)
    for prompt, text in zip(prompts, written, strict=True):
        ids = [0, *prompt]
        for _ in range(3):
            ids.append(int(tiny.plain_logprobs(model, ids)[-1].argmax()))
        assert text == model.encoder.decode(ids[3:])


def test_vectors_are_of_the_last_real_token_before_the_final_norm():
    model, seen = tiny.model(), []
    found = Rep2Text(model, model, layer=-1).vectors(["the cat", "the dog ran in the park"])
    model.network.model.norm.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    tiny.plain_logprobs(model, model.tokenizer.encode("the cat"))
    assert np.allclose(found[0], seen[0][0, -1], atol=1e-4)


def test_pieces_have_their_length_and_do_not_overlap():
    model, text = tiny.model(), "abcdefghijklmnopqrstuvwxyz\N{SNOWMAN}0123456789"
    pieces = cut(model, [text], (2, 5), 100)
    joined = "".join(piece.text for piece in pieces)
    assert len(set(joined)) == len(joined) > 20
    assert all(len(model.tokenizer.encode(piece.text)) == piece.length for piece in pieces)


def test_partners_share_length_and_last_token_but_not_their_document():
    model, documents = tiny.model(), texts(6, 1)
    found = matched_pairs(model, documents, (3, 6), per_pair=2)
    assert len(found) == 3
    for index, matches in enumerate(found.values()):
        for length, (one, other) in (entry for match in matches for entry in match.items()):
            first, second = (model.tokenizer.encode(piece.text) for piece in (one, other))
            assert (len(first), len(second), first[-1]) == (length, length, second[-1])
            assert one.text in documents[2 * index]
            assert other.text in documents[2 * index + 1]


def test_an_audit_finds_leakage_and_its_placebos_do_not():
    audit = fitted().audit(texts(40, 2), per_pair=2)
    rows = {row["measure"]: row for row in audit.summary()}
    assert rows["log_likelihood"]["low"] > 0
    assert list(audit.likelihood(3, "last_token").gain.values()) == pytest.approx(
        [0] * 20, abs=1e-4
    )
    foreign = np.mean(list(audit.likelihood(3, "foreign").gain.values()))
    assert foreign < rows["log_likelihood"]["low"]
    perfect = audit.overlap(3, [piece.text for piece in audit.pieces[3]])
    assert set(perfect.own.values()) == {1}
    assert 0 < np.mean(list(perfect.swapped.values())) < 1
    nearest = audit.overlap(3, audit.nearest(3, texts(90, 0)))
    assert np.mean(list(nearest.gain.values())) > 0


def test_both_stages_leave_the_decoder_and_random_state_alone_and_survive_saving(tmp_path):
    target, decoder = tiny.model(), tiny.model("gpt2")
    decoder.network.train()
    before, random = copy.deepcopy(decoder.network.state_dict()), torch.get_rng_state()
    inverter = Rep2Text(target, decoder, recipe=Recipe((3,), 16, 2, batch=8)).fit(texts(4, 0))
    request = (inverter.vectors(["the cat sat"]), ["the cat"])
    first = inverter.log_likelihood(*request)
    second = inverter.tune_decoder(texts(4, 0), rank=2, lr=0.01).log_likelihood(*request)
    path = tmp_path / "inverter.safetensors"
    inverter.save(path)

    assert first != second == Rep2Text.load(path, target, decoder).log_likelihood(*request)
    assert torch.equal(random, torch.get_rng_state())
    assert decoder.network.training
    assert all(p.grad is None for p in decoder.network.parameters())
    assert all(torch.equal(before[k], v) for k, v in decoder.network.state_dict().items())
    with pytest.raises(InputError, match="not a saved rep2text"):
        Rep2Text.load(path, tiny.model(hidden_size=16), decoder, same_models=False)
    with pytest.raises(InputError, match="another target"):
        Rep2Text.load(path, tiny.model(seed=5), decoder)
    with pytest.raises(InputError, match="another decoder"):
        Rep2Text.load(path, target, tiny.model(seed=5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda inverter: inverter.audit(texts(90, 0)), "given for training"),
        (lambda inverter: inverter.audit(["a", "b"]), "longer ones"),
        (lambda inverter: inverter.invert(np.full((1, 32), np.nan)), "finite"),
        (lambda inverter: inverter.invert(np.zeros(32)), "shape"),
        (lambda inverter: inverter.fit("one text"), "list"),
        (lambda inverter: inverter.vectors(pd.DataFrame({"text": WORDS})), "its columns"),
        (lambda inverter: inverter.audit(pd.DataFrame({"text": WORDS})), "its columns"),
        (lambda inverter: inverter.audit([*texts(8, 1), math.nan]), "missing value"),
        (lambda inverter: inverter.audit(texts(8, 1)).overlap(3, ["cat"]), "1 answers"),
        (lambda inverter: inverter.fit(["a"]), "too few or short"),
        (lambda inverter: Rep2Text(inverter.target, inverter.decoder).invert([]), "not trained"),
        (lambda inverter: Rep2Text(inverter.target, inverter.decoder, 9), "no layer"),
        (lambda _: Recipe(lengths=(1,)), "at least 2"),
        (lambda _: Recipe(lr=math.nan), "lr"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((InputError, UndecidableError), match=message):
        call(fitted())


def planted(gain):
    """A study whose scores lie `gain(measure, decoder, length)` above a floor of 0.1."""
    rng = np.random.default_rng(0)

    def scores(shift):
        arms = rng.normal([[0.1 + shift], [0.1]], 0.01, (2, 30))
        return Scores(*(dict(enumerate(arm)) for arm in arms))

    return SimpleNamespace(
        sequences=100_000,
        lengths=(4, 16),
        trained_on=lambda _: 100_000,
        describe=lambda *_: None,
        rouge=lambda decoder, n, *_, **__: scores(gain("rouge", decoder, n)),
        cosine=lambda decoder, n, *_: scores(gain("cosine", decoder, n)),
    )


def verdict(test, *fixtures, control=False):
    evidence = Evidence()
    try:
        test(*fixtures, evidence, control)
    except PreconditionError:
        return "inconclusive"
    return decide(list(evidence.metrics.values()))[0]


@pytest.mark.parametrize(
    ("gain", "control", "expected"),
    [(0.4, False, "supported"), (0.4, True, "refuted"), (0, False, "refuted")],
)
def test_half_tokens_on_planted_scores(gain, control, expected):
    test = suite.test_half_of_sixteen_tokens_come_back
    assert verdict(test, planted(lambda *_: gain), None, control=control) == expected


@pytest.mark.parametrize(
    ("short", "fading", "expected"),
    [(0.5, "rouge", "supported"), (0.5, "cosine", "refuted"), (-0.01, "rouge", "inconclusive")],
)
def test_bottleneck_on_planted_scores(short, fading, expected):
    study = planted(lambda measure, _, n: short / 2 if (measure, n) == (fading, 16) else short)
    assert verdict(suite.test_words_fade_faster_than_meaning, study, None, None) == expected


@pytest.mark.parametrize(
    ("gains", "control", "expected"),
    [
        ((0.3, 0.31), False, "supported"),
        ((0.3, 0.31), True, "refuted"),
        ((0.3, 0.5), False, "refuted"),
        ((-0.01, -0.01), False, "inconclusive"),
    ],
)
def test_weak_scaling_on_planted_scores(gains, control, expected):
    smaller, larger = tiny.model(), tiny.model(num_hidden_layers=4)
    study = planted(lambda _, decoder, __: gains[decoder is larger])
    test = suite.test_a_larger_decoder_adds_little
    assert verdict(test, study, larger, smaller, control=control) == expected
