"""Transferring Visual Explainability of Self-Explaining Models to Prediction-Only Models without Additional Training"""  # noqa: E501

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from paperclaims import cells, claim, dataset_fixture, role_fixture
from paperclaims.fixtures.datasets.explainability_vector import held_out_classes, task_of


def load(spec, cache, *, device=None, **_):
    from paperclaims.impl.interpretability.explainability_vector import Backbone

    return Backbone.load(spec, device=device, grid=4)


vit = role_fixture("vit", load, quick="facebook/dinov2-small")
source = dataset_fixture("explanation_source")
targets = dataset_fixture("explanation_targets")
SCENES = ["scene_source scene_targets"]
REAL = ["mnist_source mnist_target", "coco_source coco_target"]
on_every_pair = cells("source targets", quick=SCENES, standard=SCENES + REAL)
on_ten_targets = cells("source targets", quick=SCENES)


@pytest.fixture(scope="module")
def studies():
    """The claims of one cell share its trained models."""
    return {}


@pytest.fixture
def study(vit, source, targets, scale, seed, claims_cache, studies):
    from paperclaims.impl.interpretability.explainability_vector import Recipe, Study

    if (key := (source.digest, targets.digest)) not in studies:
        base = vit.resized(grid=None, top=None) if scale.name == "full" else vit
        sizes = scale.pick(smoke=(5, 3), quick=(100, 120), full=(2000, 500))
        source_sizes = scale.pick(smoke=(24, 8), quick=(800, 400), full=(20_000, 1000))
        held_out = held_out_classes(source, seed)
        names = sorted({item.task or "" for item in targets})
        studies[key] = Study(
            base,
            task_of(source.where(lambda item: item.label not in held_out), *source_sizes),
            task_of(source.where(lambda item: item.label in held_out), *sizes),
            {n: task_of(targets.where(lambda i, n=n: (i.task or "") == n), *sizes) for n in names},
            Recipe(scale.pick(smoke=1, quick=3), scale.pick(quick=1e-4, full=1e-5)),
            reference_samples=scale.pick(smoke=8, quick=300, full=2048),
            seed=seed,
            cache=claims_cache,
        )
    return studies[key]


def units(evidence, study):
    """Note the setting. Five or more targets are the units; with fewer, their images are."""
    by_target = {item: name for name, task in study.targets.items() for item in task.ids}
    many = len(study.targets) >= 5
    evidence.note(model=study.base.name, patches=study.base.grid**2, strength=study.strength())
    evidence.note(unit="target" if many else "image")
    return by_target if many else None


def require_a_source_that_learnt(evidence, study):
    arms = (study.source_scores(arm)["iou"] for arm in ("source_vector", "prediction_only"))
    gain = evidence.difference("source_iou_gain", *arms)
    evidence.require(gain.low > 0, "supervision did not improve the source's own explanations")


def picture(study):
    columns = []
    for name, task in study.targets.items():
        maps = [study.maps(arm, name)[0] for arm in ("prediction_only", "transfer")]
        tiles = [Image.fromarray(np.uint8(255 * (m - m.min()) / (np.ptp(m) or 1))) for m in maps]
        tiles = [task.test.images[0], *tiles]
        columns.append(np.vstack([tile.convert("RGB").resize((64, 64), 0) for tile in tiles]))
    return Image.fromarray(np.hstack(columns))


@on_every_pair
@claim("explainability_vector.improves_explanations", kind="method", reported="qualitative")
def test_the_vector_improves_explanations(study, targets, scale, evidence, control):
    """With no target maps, the vector brings attributions closer to the reference."""
    gap = partial(evidence.difference, clusters=units(evidence, study))
    before = study.scores("prediction_only")
    after = study.scores("shuffled_maps" if control else "transfer")

    gap("iou_gain", after["iou"], before["iou"], better="higher").above(0)
    gap("iou_beyond_centre", after["iou"], before["centre_iou"], better="higher").above(0)
    gap("rmse_change", after["rmse"], before["rmse"], better="lower")
    if not control:
        gap("iou_beyond_another_class", after["iou"], after["other_class_iou"])
        for arm in scale.pick(quick=[], standard=["prediction_vector", "supervised"]):
            gap(f"iou_gain_of_{arm}", study.scores(arm)["iou"], before["iou"])
    # COCO's and users' images are never shown.
    if targets.claim_input().basis == "stand_in":
        evidence.plot("Scenes, then their maps before and after the transfer", picture(study))
    require_a_source_that_learnt(evidence, study)


@on_every_pair
@claim("explainability_vector.keeps_accuracy", kind="method", reported="qualitative")
def test_accuracy_is_kept(study, evidence, control):
    """Adding the vector costs under three points of target accuracy."""
    clusters = units(evidence, study)
    before = study.scores("prediction_only")["correct"]
    after = study.scores("huge_random" if control else "transfer")["correct"]

    if clusters:
        # A target's accuracy is one value. Clustered outcomes would count as ten coin flips.
        before, after = (
            {
                name: np.mean([arm[item] for item in task.ids])
                for name, task in study.targets.items()
            }
            for arm in (before, after)
        )
    evidence.difference("accuracy_change", after, before, better="higher").above(-0.03)
    evidence.mean("accuracy_before", before)
    require_a_source_that_learnt(evidence, study)


def require_ten_targets(study):
    if len(study.targets) < 10:
        pytest.skip("supply ten targets, in the column task of --claims-data=explanation_targets")


@on_ten_targets
@claim("explainability_vector.universal", kind="method", reported="9 of 10")
def test_one_vector_serves_many_targets(study, evidence, control):
    """One vector, at one strength, raises IoU on at least nine targets in ten."""
    require_ten_targets(study)
    units(evidence, study)
    before = study.scores("prediction_only")["iou"]
    after = study.scores("random" if control else "transfer")["iou"]

    gains = [
        evidence.mean(f"gain_on_{name}", {item: after[item] - before[item] for item in task.ids})
        for name, task in study.targets.items()
    ]
    risen = np.mean([gain.value > 0 for gain in gains])
    evidence.exact("share_of_targets_improved", risen).at_least(0.9)
    could_rise = np.mean([gain.high > 0 for gain in gains])
    evidence.require(risen >= 0.9 or could_rise < 0.9, "the targets that fell may have by chance")
    require_a_source_that_learnt(evidence, study)


@on_every_pair
@claim("explainability_vector.rivals_shap", kind="method", reported="150 inferences")
def test_one_pass_rivals_kernel_shap(study, scale, evidence, control):
    """One pass comes within 0.05 of the IoU that Kernel SHAP reaches in 150."""
    clusters = units(evidence, study)
    each = scale.pick(smoke=1, quick=2, standard=8 if clusters else 40, full=100)
    rival = study.beside_shap(each, samples=scale.pick(smoke=4, quick=150))
    ours = study.scores("prediction_only" if control else "transfer")["iou"]

    ours = {item: ours[item] for item in rival["shap_iou"]}
    evidence.difference(
        "iou_beyond_shap", ours, rival["shap_iou"], better="higher", clusters=clusters
    ).above(-0.05)
    for name, values in sorted(rival.items()):
        evidence.mean(name, values, clusters=clusters)
    require_a_source_that_learnt(evidence, study)


@on_ten_targets
@claim("explainability_vector.predictable", kind="method", reported="non-trivial signal")
def test_internal_features_foretell_the_gain(study, scale, evidence, rng, control):
    """Three features that need no labels rank the gains of targets left out of the fit."""
    from paperclaims.impl.interpretability.explainability_vector import permuted_correlations

    require_ten_targets(study)
    units(evidence, study)
    parts, classes = scale.pick(quick=0, standard=2), len(set(study.source.train.labels))
    evidence.require(classes >= 2 * parts, "each half of the source needs two classes to train on")
    found = study.transfers(parts)
    gains = rng.permutation(found["gains"]) if control else found["gains"]
    evidence.require(np.ptp(gains) > 0, "every transfer has the same gain")

    observed, null = permuted_correlations(found["features"], gains, rng)
    evidence.exact("held_out_spearman", observed)
    evidence.permutation("p_with_refitting", observed, null).significant()
    evidence.note(pairs=gains.size)
    # Leaving one out biases the correlation downwards, so a negative one refutes nothing.
    evidence.require_for_support(observed > 0, "the held-out correlation is not positive")
    require_a_source_that_learnt(evidence, study)


@claim("explainability_vector.task_arithmetic", kind="theorem", reported="not a claim of the paper")
def test_the_vector_is_what_supervision_changed(evidence, rng, control):
    """Our own check: on tiny models, a target gains just what the maps changed in the source."""
    from transformers import ViTConfig, ViTModel

    from paperclaims.impl.interpretability import explainability_vector as ev
    from paperclaims.impl.seeding import seeded

    def examples():
        images = map(Image.fromarray, rng.integers(256, size=(8, 16, 16, 3), dtype=np.uint8))
        return ev.Examples(list(images), ["cat", "dog"] * 4, rng.random((8, 4, 4)))

    def flat(model):
        return np.concatenate([part.flatten() for _, part in sorted(model.weights.items())])

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = ViTConfig(image_size=16, patch_size=4, num_hidden_layers=2, **sizes)
    for share, strength in [(0, 1), (0.2, 0.5), (1, 0.25)]:
        recipe, seed = ev.Recipe(25, 1e-2, explanation_share=share), int(rng.integers(2**31))
        with seeded(seed):
            base, source = ev.Backbone(ViTModel(config).eval(), top=1), examples()
        plain, target = (
            ev.fit_classifier(base, data, recipe, seed=seed) for data in (source, examples())
        )
        explaining = ev.fit_classifier(base, source, recipe, explain=True, seed=seed)
        vector = ev.fit_explainability_vector(base, source, recipe, seed=seed)
        if control:  # All that the source changed, its own task included.
            vector = ev.Vector.between(base.weights, explaining)

        added = flat(ev.apply_vector(target, replace(vector, strength=strength))) - flat(target)
        expected = strength * (flat(explaining) - flat(plain)) if share else 0
        evidence.holds(np.allclose(added, expected, atol=1e-5), f"the weights, at share {share}")
        if share == 1:
            before, after = (
                ev.standardised_rmse(
                    model.predict_and_explain(source.images, source.labels).maps, source.maps
                ).mean()
                for model in (plain, ev.apply_vector(plain, vector))
            )
            evidence.holds(after < before - 0.2, f"the maps' error went from {before} to {after}")
