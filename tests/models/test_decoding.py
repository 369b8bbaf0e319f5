import numpy as np
import pytest
import tiny
import torch
from scipy import stats

from paperclaims.impl.errors import UnavailableError
from paperclaims.impl.models.engine import runner
from paperclaims.impl.models.engine.linear import fast_linears, few_rows
from paperclaims.impl.models.engine.sampling import next_tokens
from paperclaims.impl.models.local import LocalModel
from paperclaims.impl.models.types import Decoding


def draws(logits, count, **settings):
    streams = [np.random.default_rng(seed) for seed in range(count)]
    tokens = next_tokens(logits.expand(count, -1), Decoding(1, **settings), streams)
    return np.bincount(tokens, minlength=len(logits))


def test_fault_8_sampling_follows_the_whole_distribution():
    logits = -torch.arange(70.0) / 20
    counts = draws(logits, 8000, temperature=1.0)
    expected = logits.double().softmax(-1).numpy() * 8000
    assert counts[50:].min() > 0
    assert stats.chisquare(counts, expected).pvalue > 0.001


def test_top_p_keeps_the_smallest_set_that_reaches_it():
    counts = draws(torch.tensor([0.1, 0.5, 0.05, 0.35]).log(), 500, temperature=1.0, top_p=0.8)
    assert (counts > 0).tolist() == [False, True, False, True]


def test_fault_9_a_stop_string_may_span_tokens_and_stand_in_the_prompt():
    model = tiny.model()
    prompt = "the cat sat on"
    replies = model.generate([prompt] * 40, max_new_tokens=12, temperature=1)
    index, free = next(
        (i, r) for i, r in enumerate(replies) if r.status == "length" and r.text[:8].isascii()
    )
    boundary = len(model.tokenizer.decode(free.tokens[:2]))
    stop = free.text[boundary - 1 : boundary + 1]
    stopped = model.generate([prompt] * 40, max_new_tokens=12, temperature=1, stop=[stop, prompt])[
        index
    ]
    assert (stopped.text, stopped.status) == (free.text[: free.text.index(stop)], "stop")
    assert len(stopped.tokens) <= 3


def test_fault_9_every_declared_end_token_counts():
    network = tiny.network()
    network.generation_config.eos_token_id = [3, 7]
    assert LocalModel(network, tiny.tokenizer()).end_tokens == {1, 3, 7}
    assert tiny.model().end_tokens == {1, tiny.tokenizer().convert_tokens_to_ids("<|im_end|>")}


def test_fault_7_a_huge_vocabulary_is_read_in_bounded_float32_pieces():
    model = LocalModel(tiny.network(vocab_size=250_000).to(torch.bfloat16), tiny.tokenizer())
    text, sizes = " the cat sat" * 60, []
    with model.runner.anatomy.head.register_forward_hook(
        lambda _, __, out: sizes.append(out.numel())
    ):
        (score,) = model.score([("Answer", text)])
    assert max(sizes) <= runner._LOGITS_AT_ONCE
    assert score.logprob == pytest.approx(tiny.plain_score(model, "Answer", text), rel=1e-3)
    assert score.logprob != torch.tensor(score.logprob).bfloat16().item()
    assert model.describe()["dtype"] == "bfloat16"


@pytest.mark.parametrize("backend", ["eager", "sdpa"])
def test_fault_15_a_sibling_branch_is_invisible_under_either_backend(backend):
    model = tiny.model()
    model.network.set_attn_implementation(backend)
    first, second = (
        model.score([("the cat", " sat"), (f"the {word}", " sat")])[0] for word in ("dog", "mat")
    )
    assert first.logprob == pytest.approx(second.logprob, abs=1e-5)
    assert model.network.config._attn_implementation == backend


def test_candidates_rollback_and_dropped_rows_equal_plain_passes():
    model, prompts = tiny.model(), ["the cat", "Answer the question", "the dog ran in the"]
    rows = [model.tokenizer.encode(prompt) for prompt in prompts]
    decoder = model.decoder(prompts, room=8)

    def check():
        expected = torch.stack([tiny.plain_logprobs(model, rows[row])[-1] for row in decoder.rows])
        torch.testing.assert_close(decoder.logits().log_softmax(-1), expected, atol=1e-3, rtol=0)

    for choices in ([2, 0, 1], [1, 1, 0]):
        candidates = torch.tensor([[10, 11, 12], [20, 21, 22], [30, 31, 32]])
        decoder.propose(candidates)
        decoder.accept(choices)
        rows = [
            [*row, int(options[c])]
            for row, options, c in zip(rows, candidates, choices, strict=True)
        ]
        check()
    decoder.rollback([0, 2, 1])
    rows = [rows[0], rows[1][:-2], rows[2][:-1]]
    check()
    decoder.keep([False, True, True])
    decoder.propose(torch.tensor([[40], [40]]))
    decoder.accept()
    rows = [[*row, 40] for row in rows]
    check()
    with pytest.raises(ValueError, match="roll back"):
        decoder.rollback(3)


def test_step_wise_decoding_declines_a_recurrent_model():
    with pytest.raises(UnavailableError, match="step by step"):
        tiny.model("mamba").decoder(["the cat"], room=4)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("size", [1e-5, 0.05, 1e4])
def test_fast_linear_layers_lose_no_precision(stored, size):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 96), torch.randn(2, 5, 256, requires_grad=True)
    layer.weight.data = (size * torch.randn(96, 256)).to(stored).float()
    layer.bias.data *= size
    fast = fast_linears(layer).get(layer, layer)(inputs)
    exact = torch.nn.functional.linear(inputs.double(), layer.weight.double(), layer.bias.double())
    torch.testing.assert_close(fast, exact.float(), rtol=0, atol=1e-4 * size)
    with few_rows():
        decoded = fast_linears(layer).get(layer, layer)(inputs.detach())
    torch.testing.assert_close(decoded, exact.float(), rtol=0, atol=1e-4 * size)
    gradients = [torch.autograd.grad(result.sum(), inputs)[0] for result in (fast, exact)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4 * size)


def test_capture_stops_at_the_last_layer_needed():
    model, ran = tiny.model(), []
    model.hidden_states(["the"], [0])
    with model.runner.anatomy.blocks[2].register_forward_pre_hook(lambda *_: ran.append(1)):
        model.hidden_states(["the cat"], [0, 1])
    assert not ran


def test_running_out_of_memory_halves_the_budget_and_changes_no_result():
    model = tiny.model()
    prompts = [f"{index} the cat sat on the mat" for index in range(20)]
    requests = [(prompt, " and") for prompt in prompts]
    scores, replies = (
        model.score(requests),
        model.generate(prompts, max_new_tokens=4, temperature=1),
    )

    def limited(_module, inputs):
        if inputs[0].numel() > 40:
            raise torch.OutOfMemoryError

    with model.network.get_input_embeddings().register_forward_pre_hook(limited):
        assert model.generate(prompts, max_new_tokens=4, temperature=1) == replies
        assert [s.logprob for s in model.score(requests)] == pytest.approx(
            [s.logprob for s in scores], abs=1e-4
        )
    assert model.runner.budget <= 40


def test_empty_lists_give_empty_results():
    model = tiny.model()
    assert model.score([]) == model.generate([]) == model.token_states([], [0]) == []
    assert model.hidden_states([], [0]).shape == (0, 1, 32)
