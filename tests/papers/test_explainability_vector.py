from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import normalize

from paperclaims.fixtures.testbeds import explainability_vector as testbed
from paperclaims.impl.errors import InputError
from paperclaims.impl.interpretability import explainability_vector as ev
from paperclaims.impl.seeding import seeded

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
VISION = SIZES | {"image_size": 16, "patch_size": 4}
RECIPE = ev.Recipe(epochs=1, lr=1e-3)


def network(kind, seed=0):
    with seeded(seed):
        if kind == "clip":
            text = SIZES | {
                "vocab_size": 6,
                "bos_token_id": 0,
                "pad_token_id": 0,
                "eos_token_id": 5,
            }
            config = hf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=8)
        else:
            config = hf.AutoConfig.for_model(kind, **VISION)
        return hf.AutoModel.from_config(config).eval()


def tokenizer():
    words = {"?": 0, "photo": 1, "a": 2, "cat": 3, "dog": 4, "end": 5}
    inner = Tokenizer(models.WordLevel(words, "?"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing("$A end", special_tokens=[("end", 5)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="?")


def examples(seed=0):
    rng = np.random.default_rng(seed)
    images = [Image.fromarray(a) for a in rng.integers(256, size=(8, 16, 16, 3), dtype=np.uint8)]
    return ev.Examples(images, ["cat", "dog"] * 4, rng.random((8, 4, 4)))


@pytest.fixture(scope="module")
def base():
    return ev.Backbone(network("vit"), top=1)


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_the_cut_model_matches_transformers(kind):
    whole = network(kind)
    base = ev.Backbone(whole, top=1)
    pixels = base.pixels(examples().images)
    expected = normalize(whole(pixels).last_hidden_state, dim=-1)
    torch.testing.assert_close(base.upper(base.lower(pixels), base.weights), expected)


def test_clip_predicts_with_its_text_embeddings(tmp_path):
    clip, data = network("clip"), examples()
    clip.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    base = ev.Backbone.load(str(tmp_path), top=None, device="cpu")
    own = ev.Classifier.adopt(base, base, ["cat", "dog"])
    text = tokenizer()(["a photo of a cat", "a photo of a dog"], return_tensors="pt")
    output = clip(text["input_ids"], base.pixels(data.images))
    expected = (output.image_embeds @ output.text_embeds.T / 0.05).softmax(-1).detach()

    before = own.predict_and_explain(data.images)
    np.testing.assert_allclose(before.probabilities, expected, atol=1e-5)
    moved = ev.apply_vector(own, ev.fit_explainability_vector(base, data, RECIPE))
    assert not np.allclose(moved.predict_and_explain(data.images).maps, before.maps)


def test_fitting_leaves_the_caller_alone(base):
    data, state = examples(), torch.get_rng_state()
    weights = {key: w.clone() for key, w in base.weights.items()}
    plain = ev.fit_classifier(base, data, RECIPE)
    ev.apply_vector(plain, ev.fit_explainability_vector(base, data, RECIPE, plain=plain))
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(base.weights, weights, rtol=0, atol=0)


def test_saved_files_return_and_refuse_another_base(base, tmp_path):
    data, other = examples(), ev.Backbone(network("vit", seed=1), top=1)
    vector = replace(ev.fit_explainability_vector(base, data, RECIPE), strength=0.5)
    vector.save(tmp_path / "vector")
    (model := ev.fit_classifier(base, data, RECIPE)).save(tmp_path / "model")
    loaded = ev.Classifier.load(tmp_path / "model", base), ev.Vector.load(tmp_path / "vector")
    expected = {key: w + 0.5 * vector.change[key] for key, w in model.weights.items()}
    torch.testing.assert_close(ev.apply_vector(*loaded).weights, expected)
    with pytest.raises(InputError, match="different base"):
        ev.apply_vector(ev.fit_classifier(other, data, RECIPE), vector)
    with pytest.raises(InputError, match="another model"):
        ev.Classifier.load(tmp_path / "model", other)


def test_target_maps_never_reach_the_transfer(base):
    def task(seed, flip=1):
        parts = (replace(e, maps=flip * e.maps) for e in (examples(seed), examples(seed + 1)))
        return ev.Task(*parts, list("abcdefgh"))

    one, two = (ev.Study(base, task(0), task(2), {"t": task(4, f)}, RECIPE) for f in (1, -1))
    np.testing.assert_array_equal(one.maps("transfer", "t"), two.maps("transfer", "t"))
    assert not np.array_equal(one.maps("supervised", "t"), two.maps("supervised", "t"))


def test_masking_hides_pixels_from_the_whole_encoder(base):
    data, kept = examples(), np.arange(16)[None] < 8
    model, pixels = ev.fit_classifier(base, data, RECIPE), np.array(data.images[0])
    pixels[8:] = 0
    pair = data.images[0], Image.fromarray(pixels)
    assert len({model.masked_probability(image, "cat", kept)[0] for image in pair}) == 1
    assert len({model.masked_probability(image, "cat", ~kept)[0] for image in pair}) == 2


def test_kernel_shap_matches_the_definition():
    rng = np.random.default_rng(0)
    table, exact = rng.random(32), np.zeros(5)
    for order in map(np.array, permutations(range(5))):
        exact[order] += np.diff(table[np.cumsum([0, *2**order])]) / 120
    found = ev.kernel_shap(lambda kept: table[kept @ 2 ** np.arange(5)], 5, 32, rng)
    np.testing.assert_allclose(found, exact)


def test_sampled_shap_recovers_an_additive_game_within_its_budget():
    rng, calls = np.random.default_rng(0), []
    worth = rng.normal(size=16)
    found = ev.kernel_shap(lambda kept: calls.append(len(kept)) or kept @ worth + 3, 16, 150, rng)
    np.testing.assert_allclose(found, worth)
    assert calls == [150]


def test_iou_by_hand_and_with_ties():
    ramp = np.arange(16.0).reshape(1, 4, 4)
    assert ev.iou_at_k(ramp, ramp.transpose(0, 2, 1)) == pytest.approx(1 / 7)
    assert ev.iou_at_k(ramp, ramp) == 1
    assert ev.iou_at_k(ramp, 0 * ramp) == ev.iou_at_k(-ramp, 0 * ramp) == pytest.approx(1 / 7)


def test_the_predictor_matches_scikit_learn_and_finds_only_planted_signal():
    rng = np.random.default_rng(0)
    features, noise = rng.normal(size=(12, 1, 3)), rng.normal(size=(12, 1))
    ridge = make_pipeline(StandardScaler(), Ridge())
    expected = cross_val_predict(ridge, features[:, 0], noise[:, 0], cv=LeaveOneOut())
    np.testing.assert_allclose(ev.held_out_predictions(features, noise)[:, 0], expected)
    for gains, planted in [(features[..., 0] + 0.1 * noise, True), (noise, False)]:
        observed, null = ev.permuted_correlations(features, gains, rng, 39)
        assert (observed > max(null)) == planted


def test_a_scene_has_a_distractor_outside_its_mask():
    block = Image.new("L", (28, 28), 255)
    scene, mask = map(np.array, testbed.arrange(block, block, np.random.default_rng(0), plain=True))
    assert (scene[..., 0] > 0).sum() == 2 * (mask > 0).sum() == 2 * 28**2


@pytest.mark.parametrize(
    "call",
    [
        lambda _: ev.Examples([], []),
        lambda _: ev.Recipe(lr=float("nan")),
        lambda _: ev.Recipe(epochs=1.5),
        lambda _: ev.GainPredictor(np.ones(1), 0).predict([[np.nan]]),
        lambda _: ev.Backbone(network("clip")),
        lambda base: ev.fit_classifier(base, examples().first(1)),
        lambda base: ev.fit_explainability_vector(base, examples().without_maps()),
        lambda _: replace(examples(), maps=np.full((8, 4, 4), np.nan)).patch_maps(4),
    ],
)
def test_bad_input_is_refused(base, call):
    with pytest.raises(InputError):
        call(base)


def test_a_shuffled_data_frame_keeps_its_rows_together(base):
    plain, index = examples(), range(7, -1, -1)
    parts = (plain.images, plain.labels, plain.maps)
    columns = [pd.Series(dict(zip(index, part, strict=True))) for part in parts]
    ours, theirs = (ev.fit_classifier(base, e, RECIPE) for e in (ev.Examples(*columns), plain))
    assert np.array_equal(
        ours.predict_and_explain(columns[0]).maps, theirs.predict_and_explain(plain.images).maps
    )


def test_labels_may_be_numbers_but_not_missing(base):
    images, labels = examples().images, torch.tensor([0, 7] * 4)
    classifier = ev.fit_classifier(base, ev.Examples(images, labels), RECIPE)
    assert classifier.classes == ["0", "7"]
    assert len(classifier.predict_and_explain(images, labels.tolist()).maps) == 8
    with pytest.raises(InputError, match="missing"):
        ev.Examples(images[:2], ["cat", np.nan])
    with pytest.raises(InputError, match="list of one or more"):
        classifier.predict_and_explain(images[0])
    with pytest.raises(InputError, match="wrap each model"):
        ev.Classifier.adopt(base, base.network, ["cat", "dog"], classifier.head)
