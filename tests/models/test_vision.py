"""A tiny random SmolVLM, against its own processor and forward pass."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from paperclaims.impl.models.cache import Cache
from paperclaims.impl.models.edits import Add
from paperclaims.impl.models.vision import DEFAULT_VLM, VisionLanguageModel, about
from paperclaims.impl.training import Tuner, supervised_loss

IMAGES = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8))
    for seed in range(2)
]


@pytest.fixture(scope="module")
def parts():
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_VLM, image_seq_len=4)
    settings = processor.image_processor
    settings.do_image_splitting, settings.max_image_size, settings.size = (
        False,
        {"longest_edge": 32},
        {"longest_edge": 32},
    )
    shape = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.3,
    }
    config = transformers.Idefics3Config(
        vision_config=shape | {"image_size": 32, "patch_size": 8},
        text_config=shape
        | {"model_type": "llama", "num_key_value_heads": 2, "vocab_size": len(processor.tokenizer)},
        image_token_id=processor.image_token_id,
        pad_token_id=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    network = transformers.Idefics3ForConditionalGeneration(config).eval().requires_grad_(False)
    network.set_attn_implementation("eager")
    return network, processor


@pytest.fixture
def vlm(parts, tmp_path):
    return VisionLanguageModel(*parts, cache=Cache(tmp_path))


def native(vlm, image, text, reply=""):
    content = [{"type": "image"}] * (image is not None) + [{"type": "text", "text": text}]
    prompt = vlm.processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = vlm.processor(text=prompt + reply, images=image and [image], return_tensors="pt")
    return inputs, vlm.network(**inputs, output_attentions=True)


def test_scores_and_replies_equal_the_networks_own(vlm):
    cases = [(image, text) for image in (*IMAGES, None) for text in ("What is it?", "Is it red?")]
    scores = vlm.score([(about(*case), " Yes") for case in cases])
    replies = vlm.generate([about(*case) for case in cases], max_new_tokens=1)
    for case, score, reply in zip(cases, scores, replies, strict=True):
        inputs, output = native(vlm, *case, " Yes")
        logprobs = output.logits[0, -2].log_softmax(-1)
        assert score.logprob == pytest.approx(logprobs[inputs.input_ids[0, -1]].item(), abs=1e-3)
        assert reply.tokens == (logprobs.argmax().item(),)
    assert vlm.agrees_with_network()


def test_each_image_is_encoded_once_and_keyed_by_content(vlm, parts):
    first = vlm.score([(about(image, text), " Yes") for image in IMAGES for text in "ab"])
    again = VisionLanguageModel(*parts, cache=vlm.cache)
    assert (
        again.score([(about(IMAGES[1].copy(), "a"), " Yes"), (about(IMAGES[1], "c"), " Yes")])[0]
        == first[2]
        != first[0]
    )
    assert (vlm.usage["images"], again.usage["images"], again.usage["computed"]) == (2, 0, 1)


def test_fault_15_attention_maps_equal_eager_attention(vlm):
    seen = vlm.inspect(about(IMAGES[0], "What is it?"), layers=[0, 1])
    inputs, output = native(vlm, IMAGES[0], "What is it?")
    torch.testing.assert_close(seen.attention, torch.cat(output.attentions), atol=1e-4, rtol=0)
    assert (
        list(seen.encoded.positions("image"))
        == np.flatnonzero(inputs.input_ids[0] == vlm.encoder.placeholder).tolist()
    )


def test_edits_reach_image_tokens_and_attention_can_be_changed(vlm):
    prompt = about(IMAGES[0], "What is it?")
    before = vlm.token_states([prompt], [0])[0]
    with vlm.edited(Add(0, np.ones(32), span="image")):
        moved = (vlm.token_states([prompt], [0])[0] - before)[0].mean(-1)
        assert vlm.inspect(prompt, " Yes", layers=[0]).logprob.item() == pytest.approx(
            vlm.score([(prompt, " Yes")])[0].logprob, abs=1e-3
        )
    assert np.flatnonzero(moved > 0.5).tolist() == list(vlm.encode([prompt])[0].positions("image"))

    def self_only(_, weights):
        return torch.eye(weights.shape[-1]).expand_as(weights)

    blind = [
        vlm.inspect(about(image, "What?"), " Yes", layers=[0], change=self_only).logprob
        for image in IMAGES
    ]
    assert blind[0] == blind[1]


def test_gradients_to_pixels_equal_the_networks_own(vlm):
    pixels = vlm.pixels(IMAGES[0]).requires_grad_()
    (ours,) = torch.autograd.grad(
        vlm.inspect(about(IMAGES[0], "What?"), " Yes", layers=[0], pixels=pixels).logprob, pixels
    )
    inputs, _ = native(vlm, IMAGES[0], "What?", " Yes")
    logits = vlm.network(**{**inputs, "pixel_values": (pixels - 0.5) / 0.5}).logits
    (theirs,) = torch.autograd.grad(logits[0, -2].log_softmax(-1)[inputs.input_ids[0, -1]], pixels)
    assert theirs.abs().max() > 0
    torch.testing.assert_close(ours, theirs, atol=1e-3 * theirs.abs().max().item(), rtol=0)


def test_its_language_layers_can_be_tuned_on_images(vlm):
    examples = [(about(IMAGES[0], "What?"), " Yes"), (about(IMAGES[1], "What?"), " No")]
    tuner = Tuner(vlm, lr=0.03)
    for _ in range(40):
        tuner.step(supervised_loss(tuner, examples, end=False))
    assert [r.text for r in tuner.tuned().generate([p for p, _ in examples], max_new_tokens=1)] == [
        " Yes",
        " No",
    ]
