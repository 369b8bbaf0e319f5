from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import transformers

from paperclaims.fixtures.testbeds.univer import (
    Table,
    bias,
    every_outcome,
    every_tree,
    exact_length,
    total_variation,
)
from paperclaims.impl.errors import InputError, PromptTooLongError, UnavailableError
from paperclaims.impl.learning.univer import (
    METHODS,
    Sampling,
    SpeculativeDecoder,
    VocabularyError,
    allocate,
    balanced,
    draft_tree,
    endings,
    speculate,
    verify,
)
from paperclaims.impl.learning.univer.laws import draw
from paperclaims.impl.learning.univer.reader import TreeReader

BINARY, UNEVEN = balanced(2, 2), [[[[], []]], []]


def constant(*law):
    return lambda sequences: [np.array(law)] * len(sequences)


def plain(model):
    return lambda rows: [tiny.plain_logprobs(model, row)[-1].exp().numpy() for row in rows]


@pytest.fixture(scope="module")
def pair():
    return tiny.model(), tiny.model("gpt2", seed=1)


def test_the_worked_case():
    plan = allocate(np.array([0.2, 0.5, 0.3]), np.array([0.5, 0.2, 0.3]), (0, 2), 0.8)
    assert plan.accepted == pytest.approx([0.6 * 0.16 / 0.36, 0.4])
    assert plan.weights == pytest.approx([0.2667, 0.5455], abs=5e-5)
    assert (plan.rejected, plan.threshold, plan.residual.sum()) == pytest.approx((1 / 3, 0, 0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [BINARY, UNEVEN, balanced(1, 3), balanced(5, 1)])
def test_every_method_is_lossless(method, shape):
    for draft, target in [(Table(1), Table(2, zeros=0.4)), (Table(3, zeros=0.4),) * 2]:
        assert bias(draft, target, shape, method) < 1e-15


def test_undivided_weights_and_unsampled_trees_are_biased():
    def undivided(*node):
        return replace(allocate(*node), weights=allocate(*node).accepted)

    assert bias(Table(1), Table(2), BINARY, plan=undivided) > 0.01
    target, first = constant(0.2, 0.3, 0.5), np.zeros(3)
    top = draft_tree(constant(0.5, 0.3, 0.2), (), balanced(2, 1), lambda law: int(law.argmax()))
    for tokens, chance in every_outcome(lambda choose: verify(top, target, choose)):
        first[tokens[0]] += chance
    assert abs(first - [0.2, 0.3, 0.5]).max() > 0.1


@pytest.mark.parametrize("method", METHODS)
def test_whole_replies_have_the_targets_law(method):
    draft, target = Table(4, size=3), Table(5, size=3)
    options = {"max_new_tokens": 3, "end_tokens": {2}, "method": method}
    actual, expected = defaultdict(float), defaultdict(float)
    for tokens, chance in every_outcome(
        lambda choose: sum(speculate(draft, target, (), UNEVEN, choose, **options), ())
    ):
        actual[tokens] += chance
    for tokens, chance in target.extended({(): 1.0}, 3).items():
        expected[tokens[: tokens.index(2) + 1] if 2 in tokens else tokens] += chance
    assert total_variation(actual, expected) < 1e-14


def test_a_chain_is_block_verification():
    """Sun et al. (2024): the longest prefix that passes its own test is kept."""
    draft, target = Table(6), Table(7)
    for tree, _ in every_tree(draft, balanced(1, 3), "univer"):
        path, weight, passes = tree.paths[-1], 1.0, []
        for at, token in enumerate(path):
            p, q = target.after(path[:at]), draft.after(path[:at])
            excess = np.maximum(weight * p - q, 0).sum()
            passes.append(excess / (excess + 1 - weight))
            weight = min(1, weight * p[token] / q[token])
        passes.append(weight)
        for end in endings(tree, target):
            kept = len(end.path)
            longer_fail = np.prod(1 - np.array(passes[kept + 1 :]))
            assert end.chance == pytest.approx(passes[kept] * longer_fail)


def test_rrsw_can_win_when_the_deep_branch_is_under_the_top_token():
    diffuse, lopsided = Table(8, concentration=50), [balanced(1, 3), []]
    ours, theirs = (exact_length(diffuse, diffuse, lopsided, m) for m in ("univer", "rrsw"))
    assert theirs == pytest.approx(5) and ours < 3.2


def test_draws_follow_the_law():
    rng, law = np.random.default_rng(0), np.array([0.1, 0, 0.6, 0.3])
    shares = np.bincount([draw(law, rng) for _ in range(5000)]) / 5000
    assert shares == pytest.approx(law, abs=0.025) and shares[1] == 0


def test_sampling_matches_transformers():
    scores = logits = torch.randn(1, 50, generator=torch.Generator().manual_seed(0)).double()
    for name, value in [("Temperature", 0.7), ("TopK", 12), ("TopP", 0.8)]:
        scores = getattr(transformers, f"{name}LogitsWarper")(value)(None, scores)
    law = Sampling(0.7, 12, 0.8).law(logits[0].numpy())
    assert law == pytest.approx(scores.softmax(-1)[0].numpy())


def test_kept_keys_give_the_plain_forward_pass(pair):
    for model in pair:
        reader, trunk = TreeReader(model.runner, Sampling(), len(model.tokenizer)), (5, 6, 7)
        for taken in [(), (9, 11, 4), (3,), (8, 10)]:
            trunk += taken
            reader.settle(trunk)
            for tails in [[(8,)], [(9, 11), (8, 10)], [(), (9,)]]:
                rows = [trunk + tail for tail in tails]
                np.testing.assert_allclose(reader(rows), plain(model)(rows), atol=1e-5)


def test_temperature_zero_is_greedy_decoding_at_one_pass_a_round(pair):
    target, draft = pair
    expected = tiny.plain_greedy(target, "The cat", 9)
    decoder = SpeculativeDecoder(target, draft, sampling=Sampling(0))
    decoder.generate(["The cat"], max_new_tokens=1)
    passes = []
    with target.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: passes.append(inputs[0].numel())
    ):
        (reply,) = decoder.generate(["The cat"], max_new_tokens=9)
    assert reply.tokens == expected and reply.status == "length"
    assert len(passes) == len(reply.rounds) and max(passes[1:]) <= 4
    lengths = decoder.acceptance_lengths(["The cat", "The dog"])
    assert (lengths["univer"] == lengths["rrsw"]).all()


def test_a_perfect_draft_fills_each_round_up_to_an_end_token():
    model = tiny.model()
    decoder = SpeculativeDecoder(model, model, sampling=Sampling(0))
    (reply,) = decoder.generate(["The cat"], max_new_tokens=9)
    assert reply.rounds == (4, 4, 1)
    model.end_tokens.add(reply.tokens[1])
    (ended,) = decoder.generate(["The cat"], max_new_tokens=9)
    assert (ended.tokens, ended.status) == (reply.tokens[:2], "stop")


def test_padded_output_layers_need_not_match(pair):
    padded = tiny.model(vocab_size=700)
    for target, draft in [(padded, pair[0]), (pair[0], padded)]:
        decoder = SpeculativeDecoder(target, draft, sampling=Sampling(0))
        (reply,) = decoder.generate(["The cat"], max_new_tokens=5)
        assert reply.tokens == tiny.plain_greedy(target, "The cat", 5)


def test_lengths_do_not_depend_on_the_batch(pair):
    decoder = SpeculativeDecoder(*pair, BINARY)
    together = decoder.acceptance_lengths(["The dog ran", "The cat"], trees=2)
    alone = decoder.acceptance_lengths(["The cat"], trees=9)
    for method in METHODS:
        assert together[method][1] == pytest.approx(alone[method][0, :2], abs=1e-4)


def test_unusable_models_are_refused(pair):
    other = tiny.model()
    other.tokenizer.add_tokens(["unheard"])
    with pytest.raises(VocabularyError):
        SpeculativeDecoder(pair[0], other)
    with pytest.raises(PromptTooLongError):
        SpeculativeDecoder(pair[0], tiny.model("gpt2", n_positions=16)).generate(["The cat"])
    with pytest.raises(UnavailableError, match="causal"):
        SpeculativeDecoder(pair[0], tiny.model("bloom")).generate(["The cat"])


@pytest.mark.parametrize(
    "call",
    [
        lambda _: Sampling(np.nan),
        lambda _: Sampling(top_k=0),
        lambda _: Sampling(top_p=0),
        lambda _: Sampling().law(np.array([0, np.nan])),
        lambda rng: draft_tree(Table(0), (), [2, 2], rng),
        lambda rng: draft_tree(Table(0), (), balanced(9, 40), rng),
        lambda rng: draft_tree(Table(0), (), BINARY, rng, "other"),
        lambda rng: draft_tree(constant(0.5, np.nan), (), BINARY, rng),
        lambda rng: verify(draft_tree(Table(0), (), BINARY, rng), Table(0, size=3), rng),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call(np.random.default_rng(0))
