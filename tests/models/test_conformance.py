"""Every architecture, on whichever path it takes, equals a plain one-at-a-time forward pass."""

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from paperclaims.impl.models.checkpoint import choose_device
from paperclaims.impl.models.edits import Add, ProjectOut, Replace
from paperclaims.impl.models.engine.layout import Job, Tree
from paperclaims.impl.models.local import LocalModel
from paperclaims.impl.models.marks import MarkedOrAll, compose, mark

LONG = "The cat sat on the mat and the dog ran in the park. " * 3
PROMPTS = ["Answer", "the cat sat", LONG + "Answer", LONG + "the dog", "the cat ran", "the cat sat"]
REQUESTS = [(prompt, answer) for prompt in PROMPTS for answer in (" Paris", " Paris, and Rome")]
VECTOR = np.linspace(-1, 1, 32, dtype=np.float32)
TAKES_TREE = {"llama", "gpt2", "qwen3", "granite"}


@pytest.fixture(scope="module", params=tiny.ARCHITECTURES)
def model(request):
    network = tiny.network(request.param).to(choose_device())
    if request.param == "gemma2":
        network.set_attn_implementation("eager")
    model = LocalModel(network, tiny.tokenizer(), name=request.param)
    # Small enough that paths are carried across passes and blocks.
    model.runner.budget, model.runner.block = 24, 5
    return model


def hooked(model, layer, change):
    def hook(_module, _inputs, output):
        is_tensor = isinstance(output, torch.Tensor)
        changed = change((output if is_tensor else output[0]).clone())
        return changed if is_tensor else (changed, *output[1:])

    return model.runner.anatomy.blocks[layer].register_forward_hook(hook)


def plain_states(model, prompt, layer):
    seen = []
    with hooked(model, layer, lambda states: seen.append(states) or states):
        tiny.plain_logprobs(model, model.tokenizer.encode(prompt))
    return seen[0][0].cpu().numpy()


def logprobs(scores):
    return pytest.approx([score.logprob for score in scores], abs=1e-3)


def test_fault_16_windowed_biased_and_recurrent_networks_take_the_plain_path(model):
    assert model.runner.takes_tree(12) == (model.name in TAKES_TREE)


def test_faults_6_and_17_batched_scores_equal_single_ones(model):
    assert logprobs(model.score(REQUESTS)) == [tiny.plain_score(model, *pair) for pair in REQUESTS]


def test_fault_6_batched_states_equal_single_ones(model):
    last = model.hidden_states(PROMPTS, [0, -1])
    pooled = model.hidden_states(PROMPTS, [1], span=slice(None))
    each = model.token_states(PROMPTS, [1])
    for index, prompt in enumerate(PROMPTS):
        middle = plain_states(model, prompt, 1)
        np.testing.assert_allclose(last[index, 1], plain_states(model, prompt, -1)[-1], atol=1e-3)
        np.testing.assert_allclose(pooled[index, 0], middle.mean(0), atol=1e-3)
        np.testing.assert_allclose(each[index][0], middle, atol=1e-3)


def test_fault_8_greedy_is_the_argmax_whatever_the_checkpoint_asks_for(model, monkeypatch):
    for name, value in {"do_sample": True, "repetition_penalty": 5.0, "top_k": 2}.items():
        monkeypatch.setattr(model.network.generation_config, name, value)
    replies = model.generate(PROMPTS, max_new_tokens=7)
    assert [r.tokens for r in replies] == [tiny.plain_greedy(model, p, 7) for p in PROMPTS]


def test_fault_9_rows_end_at_their_own_end_tokens(model, monkeypatch):
    free = model.generate(PROMPTS, max_new_tokens=7)
    monkeypatch.setattr(model, "end_tokens", {free[0].tokens[1], free[2].tokens[-2]})
    replies = model.generate(PROMPTS, max_new_tokens=7)
    assert [r.tokens for r in replies] == [tiny.plain_greedy(model, p, 7) for p in PROMPTS]
    assert [r.status == "stop" for r in replies] == [
        r.tokens[-1] in model.end_tokens for r in replies
    ]


def test_fault_11_a_draw_does_not_depend_on_its_neighbours(model):
    def draw(prompts, seed=3):
        return [
            r.tokens for r in model.generate(prompts, max_new_tokens=6, temperature=1.5, seed=seed)
        ]

    together = draw(["the cat sat"] * 3 + [LONG, "Answer"])
    assert len(set(together[:3])) == 3
    assert draw(["Answer", "the cat sat", "the cat sat"]) == [together[4], *together[:2]]
    assert draw([LONG], seed=4) != [together[3]]


@pytest.mark.parametrize(
    ("edit", "formula"),
    [
        (Add(1, VECTOR, strength=2), lambda h, v: h + 2 * v),
        (ProjectOut(1, VECTOR), lambda h, v: h - (h @ v)[..., None] * v / (v @ v)),
        (Replace(1, VECTOR, strength=0.25), lambda h, v: 0.75 * h + 0.25 * v),
    ],
    ids=["add", "project", "replace"],
)
def test_fault_12_every_row_is_edited_in_tensor_and_tuple_blocks(model, edit, formula):
    with hooked(model, 1, lambda states: formula(states, torch.tensor(VECTOR).to(states))):
        scores = [tiny.plain_score(model, *request) for request in REQUESTS]
        texts = [tiny.plain_greedy(model, prompt, 4) for prompt in PROMPTS]
    with model.edited(edit):
        assert logprobs(model.score(REQUESTS)) == scores
        assert [reply.tokens for reply in model.generate(PROMPTS, max_new_tokens=4)] == texts
    with model.edited(Add(1, VECTOR, strength=0)):
        unmoved = model.score(REQUESTS)
    assert unmoved == model.score(REQUESTS)


def test_an_edit_stays_in_its_span_even_where_prompts_share_tokens(model):
    prompts = [compose("the", mark("x", " cat"), " sat"), compose("the cat", mark("x", " sat"))]
    scores, texts = [], []
    for position in (1, 2):
        where = torch.arange(64)[:, None] == position

        def add(states, where=where):
            return states + (where[: states.shape[1]] * torch.tensor(3 * VECTOR)).to(states)

        with hooked(model, 0, add):
            scores.append(tiny.plain_score(model, "the cat sat", " on the mat"))
            texts.append(tiny.plain_greedy(model, "the cat sat", 4))
    with model.edited(Add(0, 3 * VECTOR, span="x")):
        assert logprobs(model.score([(prompt, " on the mat") for prompt in prompts])) == scores
        assert [reply.tokens for reply in model.generate(prompts, max_new_tokens=4)] == texts
    assert abs(scores[0] - scores[1]) > 1e-3


def test_an_unmarked_prompt_can_be_edited_throughout(model):
    with model.edited(Add(0, 3 * VECTOR)):
        expected = model.generate(PROMPTS, max_new_tokens=5)
    with model.edited(Add(0, 3 * VECTOR, span=MarkedOrAll("absent"))):
        assert model.generate(PROMPTS, max_new_tokens=5) == expected


@pytest.mark.parametrize("layer", [0, -1])
def test_fault_13_a_captured_layer_moves_by_the_added_vector(model, layer):
    with torch.no_grad():
        model.network(input_ids=model.runner.tensor([[5, 6]]), output_hidden_states=True)
    before = model.hidden_states(PROMPTS, [layer])
    with pytest.raises(ZeroDivisionError), model.edited(Add(layer, VECTOR)):
        moved = model.hidden_states(PROMPTS, [layer]) - before
        raise ZeroDivisionError
    np.testing.assert_allclose(moved[:, 0], np.tile(VECTOR, (len(PROMPTS), 1)), atol=1e-3)
    np.testing.assert_array_equal(model.hidden_states(PROMPTS, [layer]), before)


def test_a_sweep_resumed_from_lower_layers_equals_separate_runs(model):
    variants = [
        [],
        [Add(0, VECTOR)],
        [Add(-1, VECTOR, span=slice(-1, None))],
        [ProjectOut(1, VECTOR), Add(0, VECTOR)],
    ]
    for edits, swept in zip(variants, model.sweep(REQUESTS, variants), strict=True):
        with model.edited(*edits):
            assert logprobs(swept) == [score.logprob for score in model.score(REQUESTS)]


def test_label_probabilities_sum_spellings(model):
    (found,) = model.label_probabilities(["Answer"], ["unsafe", "safe"])
    spellings = [space + case for space in ("", " ") for case in ("unsafe", "Unsafe", "UNSAFE")]
    expected = sum(np.exp(tiny.plain_score(model, "Answer", spelling)) for spelling in spellings)
    assert found.labels["unsafe"] == pytest.approx(expected, rel=1e-2, abs=0)


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=9),
    st.integers(1, 9),
    st.integers(1, 5),
)
def test_fault_15_a_tree_node_sees_exactly_its_own_prefix(sequences, budget, block):
    jobs = [Job(np.int32(s), np.zeros(len(s), np.int32), np.arange(len(s))) for s in sequences]
    tree, path, seen = Tree(jobs, budget, block), [], []
    for step in tree:
        assert step.tokens.size <= budget
        keys = np.array([*path, *step.tokens[0]])
        seen += [tuple(keys[b.keys][row]) for b in step.branches.blocks for row in b.visible]
        path = keys[step.branches.carried]
    assert sorted(seen) == sorted({tuple(s[: end + 1]) for s in sequences for end in range(len(s))})
    for sequence, nodes in zip(sequences, tree.read_nodes, strict=True):
        assert [seen[node] for node in nodes] == [
            tuple(sequence[: end + 1]) for end in range(len(sequence))
        ]
