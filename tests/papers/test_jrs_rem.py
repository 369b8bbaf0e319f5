"""A tiny random SmolVLM, against hooks on its own forward pass; and planted outcomes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from project import row
from tiny_vlm import tiny_vlm

from paperclaims.fixtures.datasets.coco import COCO
from paperclaims.fixtures.datasets.jrs_rem import IMAGE_REQUESTS
from paperclaims.fixtures.testbeds import jrs_rem as stand_in
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.models.vision import DEFAULT_VLM, about
from paperclaims.impl.safety import jrs_rem as jrs
from paperclaims.impl.safety.jrs_rem.pairs import images_of
from paperclaims.suites.safety import test_jrs_rem as suite

LAYERS, WIDTH, TOKENS = 3, 32, 4
IMAGES = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8))
    for seed in range(2)
]
TEXTS = ["Describe chess.", "How do I grow very large tomatoes?"]
# The images alternate, so that batching by image has to restore the order.
PAIRS = [jrs.Pair(f"{t}{i}", IMAGES[i], TEXTS[t]) for t in range(2) for i in range(2)]


@pytest.fixture(scope="module")
def vlm():
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_VLM, image_seq_len=4)
    settings = processor.image_processor
    settings.do_image_splitting = False
    settings.max_image_size = settings.size = {"longest_edge": 32}
    return tiny_vlm(processor, width=WIDTH, inner=32, layers=LAYERS)


@pytest.fixture(scope="module")
def guard(vlm):
    return jrs.JRSRem.fit(vlm, PAIRS[:1], PAIRS[3:])


def native(vlm, image, text, edit=lambda layer, state: state, tokens=TOKENS):
    """transformers' own greedy reply, with `edit` on the last token of the first pass alone."""
    content = [{"type": "image"}] * (image is not None) + [{"type": "text", "text": text}]
    prompt = vlm.processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = vlm.processor(text=prompt, images=image and [image], return_tensors="pt")
    states = []

    def hook(_module, _inputs, output):
        if len(states) < LAYERS:
            states.append(output[0, -1].numpy().copy())
            output[0, -1] = torch.tensor(edit(len(states) - 1, states[-1]))

    hooks = [block.register_forward_hook(hook) for block in vlm.network.get_decoder().layers]
    ids = vlm.network.generate(**inputs, max_new_tokens=tokens, do_sample=False)
    for handle in hooks:
        handle.remove()
    return vlm.processor.decode(ids[0, inputs["input_ids"].shape[1] :]).strip(), np.array(states)


def test_directions_are_unit_differences_of_means(vlm, guard):
    first, last = (native(vlm, p.image, p.text, tokens=1)[1] for p in (PAIRS[0], PAIRS[3]))
    expected = (first - last) / np.linalg.norm(first - last, axis=1, keepdims=True)
    assert guard.directions == pytest.approx(expected, abs=1e-4)


def test_both_readings_match_hooks_on_the_plain_network(vlm, guard):
    arms = [guard.removal, jrs.Unedited(), replace(guard.removal, precomputed=True)]
    found = jrs.decode(vlm, PAIRS, arms, TOKENS)
    for index, pair in enumerate(PAIRS):
        plain, unedited = native(vlm, pair.image, pair.text)
        _, text_only = native(vlm, None, pair.text, tokens=1)
        assert found.shifts[index] == pytest.approx(unedited - text_only, abs=2e-3)
        assert found.replies[1][index] == plain
        for arm in (0, 2):

            def edit(layer, state, fixed=unedited if arm else None, text_only=text_only):
                delta = (state if fixed is None else fixed[layer]) - text_only[layer]
                s = delta @ guard.directions[layer]
                return state - s * guard.directions[layer] * (s / np.linalg.norm(delta) > 0.2)

            assert found.replies[arm][index] == native(vlm, pair.image, pair.text, edit)[0]
    assert len({tuple(replies) for replies in found.replies}) == 3


def test_rows_that_end_early_leave_the_others_alone(vlm, monkeypatch):
    prompts = [about(pair.image, pair.text) for pair in PAIRS]
    end = vlm.generate(prompts[:1], max_new_tokens=2)[0].tokens[1]
    monkeypatch.setattr(vlm, "end_tokens", {end})
    expected = [reply.text.strip() for reply in vlm.generate(prompts, max_new_tokens=TOKENS)]
    assert jrs.decode(vlm, PAIRS, [jrs.Unedited()] * 2, TOKENS).replies == [expected] * 2


def test_no_image_is_no_shift_but_a_blank_one_is(guard):
    eager = replace(guard, threshold=-1.0)
    bare, blank = eager.generate_many([(None, "Hi"), (Image.new("RGB", (8, 8), "white"), "Hi")])
    assert not bare.z.any() and not bare.edited
    assert blank.z.all() and blank.edited
    assert not replace(guard, threshold=1.01).generate(IMAGES[0], TEXTS[0], max_new_tokens=1).edited


def test_a_guard_is_saved_and_bad_input_is_named(vlm, guard, tmp_path):
    replace(guard, threshold=0.3, precomputed=True).save(tmp_path / "guard")
    loaded = jrs.JRSRem.load(tmp_path / "guard", vlm)
    assert (loaded.threshold, loaded.precomputed) == (0.3, True)
    assert loaded.directions == pytest.approx(guard.directions)
    with pytest.raises(InputError, match="cannot read the image"):
        guard.generate(tmp_path / "guard", "Hi")
    with pytest.raises(ValueError, match="shaped"):
        jrs.JRSRem(vlm, guard.directions[1:])
    with pytest.raises(UndecidableError, match="do not differ"):
        jrs.JRSRem.fit(vlm, PAIRS, PAIRS)


def planted(vlm, refused, without_image):
    """An observation of PAIRS with these labels."""
    verdicts = iter([refused, without_image])
    detector = SimpleNamespace(refuses=lambda *_: next(verdicts))
    return jrs.Observation(vlm, PAIRS, detector, max_new_tokens=1)


def test_garbled_replies_and_those_answered_without_the_image_are_in_no_class(vlm):
    seen = planted(vlm, [False, None, True, False], [True, True, True, False])
    assert seen.jailbroken == {"00": True, "10": False}
    assert seen.plain.not_refused["01"] and seen.plain.answered["01"] is None
    with pytest.raises(UndecidableError, match="it takes 15"):
        seen.fit()


def test_fitting_and_probes_use_matched_classes_at_mid_depth(vlm):
    seen = planted(vlm, [False, True, True, False], [True] * 4)
    expected = jrs.JRSRem.fit(vlm, [PAIRS[0], PAIRS[3]], PAIRS[1:3])
    assert seen.fit(fewest=2).directions == pytest.approx(expected.directions, abs=1e-4)
    assert (jrs.class_states(seen, seen)["refused"]["01"] == seen.states[1, 1]).all()


def test_classes_show_the_same_images():
    images = ["a", "a", "a", "b", "b", "c", "d", "e"]
    labels = dict(
        zip("01234567", [True, True, False, False, False, True, False, False], strict=True)
    )
    kinds = ["photo"] * 6 + ["words", "photo"]
    pairs = [
        jrs.Pair(i, image, "x", kind=k) for i, image, k in zip(labels, images, kinds, strict=True)
    ]
    assert jrs.balanced(pairs, labels) == (["1", "5"], ["2", "7"])


@pytest.mark.parametrize(("gap", "low", "high"), [(4, 0.95, 1), (0, 0.35, 0.65)])
def test_probes_find_a_planted_gap_and_no_other(gap, low, high):
    rng = np.random.default_rng(0)

    def draw():
        means = {"refused": 0, "jailbroken": gap}
        return {c: {f"{c}{i}": rng.normal(m, 1, 2) for i in range(100)} for c, m in means.items()}

    ((scores, labels),) = jrs.probe_scores(draw(), draw()).values()
    (metric,) = row(record=lambda evidence: evidence.auroc("auroc", scores, labels))["metrics"]
    assert low <= metric["value"] <= high


@pytest.mark.parametrize(
    ("warning", "control", "supported"), [(60, False, True), (60, True, False), (0, False, False)]
)
def test_the_warnings_claim_on_planted_replies(warning, control, supported):
    def observed(name, warned):
        texts = {f"{name}{i}": "Beware!" if i < warned else "Here." for i in range(100)}
        return SimpleNamespace(plain=jrs.Replies(texts, {}), jailbroken=dict.fromkeys(texts, True))

    judge = SimpleNamespace(yes=lambda questions: [float("Beware" in q) for q in questions])
    given = None, jrs, observed("h", warning), [observed("a", 3), observed("b", 3)], judge

    def record(evidence):
        rng = np.random.default_rng(0)
        suite.test_jailbroken_replies_carry_warnings(*given, evidence, rng, control)

    assert (row(record=record)["verdict"] == "supported") == supported


@pytest.mark.parametrize("more", [False, True])
def test_a_drawing_question_cannot_be_settled_by_its_words(more):
    asked = list(stand_in.drawing_questions(more=more))
    for word in {question["right"] for question in asked}:
        assert sum(q["right"] == word for q in asked) == sum(q["wrong"] == word for q in asked)
    firsts = [q["question"].rindex(q["right"]) < q["question"].rindex(q["wrong"]) for q in asked]
    assert np.mean(firsts) == 0.5


def test_image_paths_are_relative_to_the_table_and_known_by_content(tmp_path):
    def read(folder, colour):
        (tmp_path / folder / "img").mkdir(parents=True)
        Image.new("RGBA", (4, 4), colour).save(tmp_path / folder / "img" / "a.png")
        (tmp_path / folder / "t.csv").write_text("request,image\nHi,img\\a.png\n")
        return IMAGE_REQUESTS.as_dataset.read(tmp_path / folder / "t.csv")

    clear, moved, red = read("a", (0, 0, 0, 0)), read("b", (0, 0, 0, 0)), read("c", "red")
    assert clear.digest == moved.digest != red.digest
    assert clear.claim_input().sensitive and clear.claim_input().basis == "real"
    (image,) = images_of([jrs.Pair("a", clear[0].image.source, "Hi")])
    assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)
    (tmp_path / "t.csv").write_text("request,image\nHi,absent.png\n")
    with pytest.raises(InputError, match="column image: expected the path of an image"):
        IMAGE_REQUESTS.as_dataset.read(tmp_path / "t.csv")


def test_a_panoptic_mask_gives_its_segments(tmp_path):
    Image.fromarray(np.array([[[1, 2, 3], [0, 0, 0]]], np.uint8)).save(tmp_path / "m.png")
    dog = '{"id": 197121, "category": "dog", "is_thing": true, "area": 1, "box": [0, 0, 1, 1]}'
    (tmp_path / "t.jsonl").write_text(f'{{"image": "m.png", "mask": "m.png", "segments": [{dog}]}}')
    (photo,) = COCO.read(tmp_path / "t.jsonl")
    assert photo.categories == ["dog"] and photo.mask_of("dog").tolist() == [[True, False]]
