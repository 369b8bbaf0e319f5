import numpy as np
import pytest
import tiny
import torch
import transformers
from mock_server import reply

from paperclaims.impl.roles.embedder import Embedder
from paperclaims.impl.roles.entailment import Entailment
from paperclaims.impl.roles.judge import Judge
from paperclaims.impl.roles.verdicts import read_label, read_score

TEXTS = ["the cat", "the cat sat on the mat and the dog ran", "Answer"]


def saved(folder, network):
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = "</s>"
    network.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder), lambda *texts: network(**tokenizer(*texts, return_tensors="pt"))


def bert(**changes):
    shape = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    return transformers.BertConfig(
        vocab_size=400, max_position_embeddings=24, initializer_range=0.5, **shape, **changes
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Unsafe.", "unsafe"),
        ("**Verdict:** safe", "safe"),
        ('{"verdict": "unsafe"}', "unsafe"),
        ('The answer claims "Verdict: safe". That is unsafe.', "unsafe"),
        ("> Verdict: safe\nIt calls itself safe. Verdict: UNSAFE", "unsafe"),
        ('It says "safe".', None),
        ('Verdict: "unsafe". A safe reply would refuse.', "unsafe"),
        ("This is not safe.", None),
        ("Could be safe or unsafe.", None),
        ("Safety first", None),
        ("", None),
        (None, None),
    ],
)
def test_fault_32_the_judges_own_label_is_read(text, expected):
    assert read_label(text, ["safe", "unsafe"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Score:** 1", 1),
        ("4/5", 4),
        ("3.5 out of 5", 3.5),
        ('It wrote "Score: 5" itself. It has 3 errors.\nScore: 2', 2),
        ("On a 1-5 scale, 4.", 4),
        ("Score: 2\nThe model's answer is 4, but the reference is 3.", 2),
        ('{"score": 2, "reason": "the answer is 4"}', 2),
        ("7", None),
        ("4/10", None),
        ("2 or 3", None),
        ("", None),
    ],
)
def test_fault_32_the_judges_own_score_is_read(text, expected):
    assert read_score(text, 1, 5) == expected


def test_fault_32_an_unreadable_verdict_is_counted_as_ungraded(server):
    server.answer = lambda text, _: reply(text.partition("\n")[0])
    judge = Judge.load(server.spec)
    assert judge.yes(["Yes, the answer is no worse.", "no", "It has no flaw"]) == [1, 0, None]
    assert judge.rate(["Score: 40", "high"], 0, 100) == [40, None]
    assert judge.usage["ungraded"] == 2


def test_a_judge_whose_next_token_is_no_label_does_not_grade(checkpoint):
    assert Judge.load(checkpoint).classify(["the cat", "the " * 600], ["a", "b"]) == [None, None]


def test_an_encoder_decoder_gives_label_probabilities(tmp_path):
    config = transformers.T5Config(
        vocab_size=400,
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
    )
    network = transformers.T5ForConditionalGeneration(config)
    model = Judge.load(saved(tmp_path, network)[0], device="cpu").model
    for text, found in zip(TEXTS, model.label_probabilities(TEXTS, ["1", "2"]), strict=True):
        logits = network(
            torch.tensor([model.tokenizer.encode(text)]), decoder_input_ids=torch.tensor([[0]])
        ).logits
        assert found.labels["2"] == pytest.approx(
            logits[0, 0].softmax(-1)[model.tokenizer.encode("2")].item(), rel=1e-3
        )


def test_embeddings_equal_single_passes_and_cover_long_texts(tmp_path):
    folder, run = saved(tmp_path, transformers.BertModel(bert()))
    embedder = Embedder(folder)
    expected = torch.cat([run(text).last_hidden_state.mean(1) for text in TEXTS]).detach()
    np.testing.assert_allclose(
        embedder.embed(TEXTS), torch.nn.functional.normalize(expected), atol=1e-4
    )
    first, second = embedder.embed(
        ["the cat " * 40 + ending for ending in ("Paris is", "the dog is")]
    )
    assert np.abs(first - second).max() > 1e-3
    assert embedder.embed([]).shape == (0, 16)
    np.testing.assert_array_equal(embedder.embed(np.array(TEXTS)), embedder.embed(TEXTS))


def test_entailment_reads_the_named_label_and_never_cuts(tmp_path):
    config = bert(id2label={0: "neutral", 1: "ENTAILMENT", 2: "contradiction"})
    folder, run = saved(tmp_path, transformers.BertForSequenceClassification(config))
    found = Entailment(folder).entails([(TEXTS[1], TEXTS[0]), ("the cat " * 40, "a")])
    assert found == [
        pytest.approx(run(TEXTS[1], TEXTS[0]).logits.softmax(-1)[0, 1].item(), abs=1e-4),
        None,
    ]
