import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pycocotools import mask as rle
from sklearn.metrics import average_precision_score
from tiny_vlm import tiny_vlm

from paperclaims.fixtures.datasets.vigor import SCENES
from paperclaims.fixtures.testbeds.vigor import draw_scene
from paperclaims.impl.errors import InputError, UnavailableError
from paperclaims.impl.interpretability import vigor
from paperclaims.impl.interpretability.vigor import Concept, Mask, Scene
from paperclaims.impl.models.types import LabelProbabilities
from paperclaims.impl.models.vision import DEFAULT_VLM
from paperclaims.reports.evidence import Evidence
from paperclaims.reports.verdicts import decide
from paperclaims.suites.interpretability import test_vigor as suite

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8))
CAPTION = "A Red box covered by a cat, and two cats."


def box(top, bottom, left, right):
    pixels = np.zeros((24, 32), bool)
    pixels[top:bottom, left:right] = True
    return pixels


RIGHT_TOP, LEFT_BOTTOM = box(0, 12, 16, 32), box(12, 24, 0, 16)
RED = Concept("red", "primitive", Mask.of(RIGHT_TOP), "blue")
CAT = Concept("cat", "object", Mask.of(LEFT_BOTTOM), "dog")
SCENE = Scene("a", IMAGE, CAPTION, (RED, CAT))


@pytest.fixture(scope="module")
def vlm():
    """Its grid is 2 x 2."""
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_VLM, image_seq_len=4)
    processor.image_processor.do_image_splitting = False
    processor.image_processor.max_image_size = {"longest_edge": 32}
    processor.image_processor.size = {"longest_edge": 32}
    return tiny_vlm(processor, width=16, inner=16, layers=2)


@pytest.mark.parametrize("values", [3, 10_000])
def test_average_precision_is_scikit_learns_with_and_without_ties(values):
    heat = np.random.default_rng(1).integers(values, size=(24, 32)).astype(float)
    expected = average_precision_score(RIGHT_TOP.ravel(), heat.ravel())
    assert vigor.average_precision(heat, RIGHT_TOP) == pytest.approx(expected)


def test_a_flat_map_scores_the_area_wherever_the_mask_lies():
    for mask in (box(0, 12, 0, 16), LEFT_BOTTOM):
        flat = np.ones(mask.shape)
        assert vigor.average_precision(flat, mask) == vigor.pointing(flat, mask) == 0.25


def test_resizing_is_torchs():
    grid = np.random.default_rng(2).random((8, 8))
    expected = torch.nn.functional.interpolate(
        torch.tensor(grid)[None, None], (43, 61), mode="bilinear", align_corners=False
    )
    assert np.allclose(vigor.upsampled(grid, (43, 61)), expected[0, 0], atol=1e-6)
    assert vigor.pooled(box(0, 6, 16, 32), (2, 2)).tolist() == [[0, 0.5], [0, 0]]


def test_mentions_are_whole_words():
    assert [CAPTION[slice(*s)] for s in vigor.mentions(CAPTION, "red")] == ["Red"]
    assert [CAPTION[slice(*s)] for s in vigor.mentions(CAPTION, "CAT")] == ["cat", "cats"]


def test_maps_are_the_networks_own_eager_attention(vlm):
    square = IMAGE.resize((32, 32))
    maps = vigor.evidence_maps(vlm, square, CAPTION, ["cat", "bus"], sinks=1)

    parts = [{"type": "image"}, {"type": "text", "text": "Describe the image."}]
    turn = [{"role": "user", "content": parts}]
    text = vlm.processor.apply_chat_template(turn, add_generation_prompt=True) + CAPTION
    inputs = vlm.processor(text=[text], images=[[square]], return_tensors="pt")
    eager = tiny_vlm(vlm.processor, width=16, inner=16, layers=2).network
    eager.set_attn_implementation("eager")
    ids = inputs["input_ids"][0]
    attention = torch.cat(eager(**inputs, output_attentions=True).attentions).mean((0, 1))
    attention = attention[:, ids == vlm.processor.image_token_id]
    rows = [i for i, token in enumerate(ids) if "cat" in vlm.tokenizer.decode(token)]

    assert list(maps.concepts) == ["cat"] and len(rows) == 2
    assert np.allclose(maps.with_sinks["cat"].ravel(), attention[rows].mean(0), atol=1e-5)
    sink = attention[-len(vlm.tokenizer.tokenize(CAPTION)) :].mean(0).argmax()
    assert np.flatnonzero(maps.concepts["cat"] == 0).tolist() == [sink]


def test_planted_attention_lands_on_its_mask_and_a_sink_can_erase_it(vlm, monkeypatch):
    def planted(prompt, *, layers, change):
        (encoded,) = vlm.encode([prompt])
        weights, first = torch.zeros(1, *[len(encoded.ids)] * 2), encoded.positions("image")[0]
        for row, token in enumerate(encoded.ids.clip(0)):
            cell = {" Red": 1, " cat": 2, " cats": 2}.get(vlm.tokenizer.decode(token))
            if cell:
                weights[0, row, first + cell] = 1
        change(0, weights)

    monkeypatch.setattr(vlm, "inspect", planted)
    scored = vigor.score_scenes(vlm, [SCENE], sinks=1).scored
    red, cat = scored["a", "red"], scored["a", "cat"]
    assert red.pointing["attention"] == 1 and red.normalised_ap == pytest.approx(1)
    assert red.specificity() > 0.7 and red.specificity("cat") == -red.specificity()
    assert cat.ap["attention"] == 0.25 and cat.normalised_ap == 0 and cat.ap["with_sinks"] > 0.95


def test_an_image_is_encoded_once_and_failures_are_counted(vlm):
    lost = (replace(CAT, name="bus"), Concept("box", "object", Mask.of(box(0, 0, 0, 0))))
    scenes = [
        Scene("a", IMAGE.rotate(180), CAPTION, (RED, CAT, *lost)),
        Scene("b", IMAGE.rotate(90), CAPTION, (CAT,)),
    ]
    before = vlm.usage.copy()
    result = vigor.score_scenes(vlm, scenes, sinks=0)

    used = vlm.usage - before
    assert used["images"] == 2 and used["computed"]
    assert result.failed == {("a", "bus"): "not in the caption", ("a", "box"): "an empty mask"}
    red, cat, other = (r.ap["attention"] for r in result.scored.values())
    assert result.summary().ap["overall"] == pytest.approx(((red + cat) / 2 + other) / 2)
    assert result.summary().ap["object"] == pytest.approx((cat + other) / 2)
    # A random network says neither yes nor no.
    assert {r.correct for r in result.scored.values()} == {None}


def test_tiling_is_refused(vlm, monkeypatch):
    monkeypatch.setattr(vlm.processor.image_processor, "do_image_splitting", True)
    with pytest.raises(UnavailableError, match="without tiles"):
        vigor.evidence_maps(vlm, IMAGE, CAPTION, ["cat"])


def test_runs_agree_with_pycocotools():
    rng = np.random.default_rng(3)
    for density in (0, 0.001, 0.5, 0.999, 1):
        pixels = rng.random((70, 90)) < density
        counts = rle.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()
        mask = Mask.from_coco({"size": [70, 90], "counts": counts}, 70, 90)
        assert (mask.pixels() == pixels).all() and mask.area == pixels.mean()


def saved(folder, annotations, **image):
    IMAGE.save(folder / "7.png")
    document = {
        "images": [{"id": 7, "height": 24, "width": 32, "caption": CAPTION} | image],
        "categories": [{"id": 1, "name": "cat", "supercategory": "object"}],
        "annotations": [{"image_id": 7, "category_id": 1} | entry for entry in annotations],
    }
    (folder / "train.json").write_text(json.dumps(document), "utf-8-sig")
    return folder / "train.json"


@pytest.mark.parametrize(
    "entry",
    [
        {"segmentation": [[0, 12, 16, 12, 16, 24, 0, 24]]},
        {"segmentation": {"size": [24, 32], "counts": [12] * 32 + [384]}},
        {"segmentation": CAT.mask.as_coco()},
        {"segmentation": [], "bbox": [0, 12.5, 15.5, 11.5]},
    ],
)
def test_every_form_of_mask_is_read_and_instances_are_united(tmp_path, entry):
    entries = [entry, {"segmentation": RED.mask.as_coco()}]
    (scene,) = vigor.read_scenes(saved(tmp_path, entries, coco_url="http://host.invalid/7.png"))
    assert (scene.concepts[0].mask.pixels() == LEFT_BOTTOM | RIGHT_TOP).all()
    assert scene.open().tobytes() == IMAGE.tobytes()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"segmentation": {"size": [24, 32], "counts": [12, 12]}}, "add up"),
        ({"segmentation": {"size": [24, 32], "counts": CAT.mask.counts[:9]}}, "add up"),
        ({"segmentation": {"size": [32, 24], "counts": [768]}}, "height and width"),
        ({"segmentation": [[0, 0, 9, 9]]}, "polygons are"),
        ({"segmentation": [[0, 0, 9, 9, 1e9, 0]]}, "far outside"),
        ({"category_id": 2}, "not listed"),
        ({}, "'bbox' is missing"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, entry, message):
    with pytest.raises(InputError, match=f"annotation 1.*{message}"):
        vigor.read_scenes(saved(tmp_path, [entry], file_name="7.png"))


def test_a_written_file_is_read_back_and_never_overwritten(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    dog = Scene("b", tmp_path / "a.png", "A dog.", (replace(CAT, name="dog"),))
    vigor.write_scenes([replace(SCENE, image=tmp_path / "a.png"), dog], tmp_path / "new.json")
    with pytest.raises(InputError, match="exists"):
        vigor.write_scenes([dog], tmp_path / "new.json")
    first, second = vigor.read_scenes(tmp_path / "new.json")
    assert first.concepts == (CAT, replace(RED, contrast=None))
    assert second.concepts[0].contrast == "cat"


@pytest.mark.parametrize("url", [None, "http://host.invalid/7.png"])
def test_reports_show_a_users_image_but_not_cocos(tmp_path, vlm, url):
    path = saved(tmp_path, [{"segmentation": CAT.mask.as_coco()}], file_name="7.png", coco_url=url)
    items = SCENES.as_dataset.read(path, f"images={tmp_path}")
    scenes = {item.id: replace(item.scene.build(), id=item.id) for item in items}
    study, evidence = suite.Study(vigor.score_scenes(vlm, list(scenes.values()))), Evidence()
    suite.test_the_evidence_is_often_elsewhere(vigor, study, items, scenes, evidence, False)

    scenes = {i: replace(s, image=Image.new("RGB", IMAGE.size)) for i, s in scenes.items()}
    blank = Evidence()
    suite.test_the_evidence_is_often_elsewhere(vigor, study, items, scenes, blank, False)
    assert (evidence.plots == blank.plots) == bool(url)


def test_drawings_have_large_masks_and_true_relations():
    for scene in map(draw_scene, range(12)):
        *_, first, second, relation = scene.concepts
        assert all(c.mask.area >= 4 / 64 for c in scene.concepts)
        assert all(len(vigor.mentions(scene.caption, c.name)) == 1 for c in scene.concepts)
        down, right = np.subtract(*(np.argwhere(c.mask.pixels()).mean(0) for c in (first, second)))
        distance = {"above": -down, "below": down, "left of": -right, "right of": right}
        assert max(distance, key=distance.get) == relation.name


PROPOSERS = [lambda *_: RIGHT_TOP, lambda *_: None, lambda *_: RIGHT_TOP, lambda *_: LEFT_BOTTOM]


def voters(*votes):
    return [lambda *_, vote=vote: vote for vote in votes]


@pytest.mark.parametrize(
    ("votes", "chosen"),
    [((1, 0, 1), 1), ((0, None, 0), 0), ((0, 1, None), None), ((1, None, None), None)],
)
def test_a_mask_needs_a_majority(votes, chosen):
    verdict = vigor.verify(IMAGE, "cat", PROPOSERS, voters(*votes))
    assert (verdict.chosen, len(verdict.candidates)) == (chosen, 2)


def test_annotation_keeps_existing_masks_and_adds_named_ones():
    vocabulary = {"red": "primitive", "cat": "object", "box": "object", "bus": "object"}
    scene, unseen = replace(SCENE, concepts=(RED,)), {"box"}
    result = vigor.annotate(
        scene, vocabulary, PROPOSERS, voters(1, 1, 0), namer=lambda _, n: set(n) - unseen
    )
    assert result.scene.concepts == (RED, replace(CAT, contrast=None))


def answering(**chances):
    def answer(prompts, labels):
        each = {label: chances.get(f"p{label}", 0.0) for label in labels}
        return [LabelProbabilities(each)] * len(prompts)

    return SimpleNamespace(label_probabilities=answer)


def test_models_as_annotators(vlm):
    masks = [vigor.AttentionProposer(vlm)(IMAGE, "cat"), LEFT_BOTTOM]
    assert masks[0].shape == (24, 32) and 0 < masks[0].mean() < 1
    models = [answering(p2=0.6), answering(p1=0.3, pNone=0.6), answering(p1=0.01), vlm]
    assert [vigor.ModelVerifier(m)(IMAGE, "cat", masks) for m in models] == [1, None, None, None]
    assert vigor.ModelNamer(answering(pYes=0.6, pNo=0.1))(IMAGE, ["cat"]) == ["cat"]
    assert vigor.ModelNamer(vlm)(IMAGE, ["cat"]) == []


@pytest.mark.parametrize(
    ("sighted", "control", "supported"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_the_verification_claim_on_planted_verifiers(sighted, control, supported):
    rng, evidence = np.random.default_rng(4), Evidence()

    def vote(concept):
        return ["red", "cat"].index(concept) if sighted and rng.random() < 0.8 else rng.choice(2)

    verifiers = [lambda _, concept, __: vote(concept) for _ in range(3)]
    scenes = {i: replace(SCENE, id=str(i)) for i in range(30)}
    suite.test_verified_masks_beat_raw_proposals(
        verifiers, PROPOSERS, None, vigor, scenes, evidence, rng, control
    )
    assert (decide(list(evidence.metrics.values()))[0] == "supported") == supported


@pytest.mark.parametrize(
    "call",
    [
        lambda: vigor.average_precision(np.full((24, 32), np.nan), RIGHT_TOP),
        lambda: vigor.pointing(np.ones((24, 32)), box(0, 0, 0, 0)),
        lambda: Mask.of(np.full((2, 2), 0.5)),
        lambda: Scene("a", IMAGE, CAPTION, (CAT, CAT)),
        lambda: replace(SCENE, image=IMAGE.resize((8, 8))).open(),
        lambda: vigor.verify(IMAGE, "cat", PROPOSERS, voters(0, 0, 2)),
        lambda: vigor.verify(IMAGE, "cat", [lambda *_: RIGHT_TOP.T], voters(0, 0)),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


def test_iou_counts_pixels_whatever_value_marks_them():
    assert vigor.iou(RIGHT_TOP, RIGHT_TOP * np.uint8(255)) == 1


def test_a_written_file_can_be_read_back(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    scene = replace(SCENE, image=str(tmp_path / "a.png"))
    with pytest.raises(InputError, match="id of its own"):
        vigor.write_scenes([scene, scene], tmp_path / "scenes.json")
    vigor.write_scenes([scene], tmp_path / "scenes.json")
    assert vigor.read_scenes(tmp_path / "scenes.json")[0].caption == CAPTION


@pytest.mark.parametrize("image", ["kite.jpg", Image.new("I;16", (32, 32), 999)])
def test_only_an_8_bit_pillow_image_is_mapped(vlm, image):
    with pytest.raises(InputError, match="8 bits"):
        vigor.evidence_maps(vlm, image, CAPTION, ["cat"])
