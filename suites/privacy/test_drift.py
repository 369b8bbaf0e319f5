"""DRIFT: unlearnable segmentation data without annotations"""

from contextlib import nullcontext
from functools import partial
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from paperclaims import cells, claim, dataset_fixture, role_fixture
from paperclaims.fixtures.datasets.drift import TEXTURE_MOSAICS, train_and_test

MARGIN = 0.05
FILES = st.tuples(
    st.sampled_from(["RGB.jpg", "L.jpg", "RGB.png", "RGBA.png", "LA.png"]),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from([(0, 256), (0, 4), (252, 256)]),
)


def load(*arguments, **options):
    from paperclaims.impl.privacy.drift import Extractor

    return Extractor.load(*arguments, **options)


images = dataset_fixture("segmented_images")
extractor = role_fixture("extractor", load, quick="microsoft/resnet-18")
coco_at_full_scale = cells(
    "images", quick=["texture_mosaics"], full=["texture_mosaics", "coco_regions"]
)


@pytest.fixture
def study(images, extractor, scale, seed, claims_cache):
    from paperclaims.impl.privacy.drift import Recipe, Study

    mosaics = images.name == TEXTURE_MOSAICS.name
    side, batch = (32, 16) if mosaics else scale.pick(quick=(48, 8), full=(128, 16))
    return Study(
        extractor,
        *train_and_test(images, side, scale.pick(smoke=8, quick=256, full=None)),
        recipe=scale.pick(
            smoke=Recipe(1, 1, 2), quick=Recipe(4, 3), standard=Recipe(8, 3), full=Recipe(20, 10)
        ),
        replicates=scale.pick(smoke=2, quick=6, full=10),
        steps=scale.pick(smoke=3, quick=250, full=5000),
        batch=batch,
        seed=seed,
        cache=claims_cache,
    )


def require_a_responsive_testbed(evidence, study, arm, victims=("fcn",)):
    """Victims must learn from clean images, fit the protected ones, and fall for a shortcut."""
    evidence.note(side=study.train[0].shape[1], training_images=len(study.train[0]))
    evidence.note(rounds=study.recipe.rounds)
    half = partial(study.miou, replicates=study.replicates // 2)
    shortcut = evidence.difference("patterns_drop", half("noise"), half("patterns"))
    for victim in victims:
        clean = evidence.mean(f"{victim}_clean_miou", half("clean", victim))
        fit = evidence.mean(f"{victim}_training_miou", study.miou(arm, victim, on="train"))
        evidence.require(clean.value >= 0.5, f"{victim} has an mIoU under 0.5 on clean images")
        evidence.require_for_support(fit.value >= 0.5, f"{victim} did not fit its training data")
    evidence.require(shortcut.value >= MARGIN, "class-wise patterns do not harm the victim")


@claim("drift.label_free_budget", kind="theorem", reported="budget not seen")
@settings(max_examples=15, deadline=None, phases=[Phase.generate])
@given(files=st.lists(FILES, min_size=1, max_size=2), draw=st.integers(0, 2**32))
def test_saved_pixels_stay_within_the_budget(evidence, control, files, draw):
    """Given nothing but a folder of images, it saves copies within 8 levels of them."""
    from torch import nn

    from paperclaims.impl.privacy import drift as library
    from paperclaims.impl.seeding import seeded

    with seeded(draw):
        network = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 2, 2))
    recipe = library.Recipe(rounds=1, steps=6, learner_steps=1, tile=48)
    drift = library.Drift(library.Extractor(network, ("0", "1")), recipe=recipe, seed=draw)
    evidence.holds(list(signature(drift.protect).parameters) == ["images"], "it takes more")

    unbounded = patch.object(library.descent, "project", lambda moved, *_: moved)
    with TemporaryDirectory() as source, TemporaryDirectory() as target:
        for number, (kind, size, shades) in enumerate(files):
            noise = np.random.default_rng(draw).integers(*shades, (*size, 4), dtype=np.uint8)
            Image.fromarray(noise).convert(Path(kind).stem).save(Path(source, f"{number}{kind}"))
        with unbounded if control else nullcontext():
            written = library.protect_folder(source, target, drift)
        for name in (path.relative_to(source) for path in Path(source).iterdir()):
            with Image.open(source / name) as old, Image.open(target / written.images[name]) as new:
                moved = np.abs(np.asarray(new, int) - np.asarray(old, int)).max()
            evidence.holds(moved <= 8, f"{name} moved by {moved} levels")


def structure_losses(layers, centres, targets):
    """Each layer's positions against the centres of their `targets`, by the formulas."""
    affinity, correspondence = [], []
    for features, means, target in zip(layers, centres, targets, strict=True):
        seen, wanted = (cdist(rows, rows, "cosine") for rows in (features, means[target]))
        affinity.append(np.square(seen - wanted))
        chances = log_softmax(-cdist(features, means, "cosine") / 0.1, axis=1)
        correspondence.append(-chances[np.arange(len(target)), target])
    return {"affinity": np.mean(affinity), "correspondence": np.mean(correspondence)}


@claim("drift.objective", kind="theorem", basis="exact")
def test_protection_descends_the_stated_losses(evidence, rng, control):
    """Ours: regions and losses match their formulas, and each loss alone falls under `protect`."""
    import torch
    from torch import nn

    from paperclaims.impl.privacy.drift import Drift, Extractor, Recipe
    from paperclaims.impl.privacy.drift.networks import pixel_loss
    from paperclaims.impl.seeding import seeded

    def check(name, weight, draw):
        with seeded(draw):
            network = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.Conv2d(6, 6, 2, 2))
        weights = {"affinity": 0, "correspondence": 0, "ease": 0} | {name: weight}
        drift = Drift(Extractor(network, ("0", "1")), recipe=Recipe(1, 4, 2, **weights), seed=draw)
        clean = rng.integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
        both = torch.tensor(np.vstack([clean, drift.protect(clean)])).permute(0, 3, 1, 2) / 255
        maps, structure = drift.extractor(both), drift.structure
        layers = np.stack([one.flatten(1, 2).numpy() for one in maps], axis=1)
        before, after = layers - layers[0].mean(axis=1, keepdims=True)
        directions = np.hstack(before / np.linalg.norm(before, axis=-1, keepdims=True))
        distances = cdist(directions, structure.centres)
        regions = torch.tensor(drift.regions(clean)[:, ::4, ::4]).long()
        own = regions.flatten().numpy()
        excess = distances[np.arange(len(own)), own] - distances.min(axis=1)
        evidence.holds(excess.max() < 1e-4, "a position's region is not its nearest centre")
        decoys = structure.decoys.numpy()
        evidence.holds((np.sort(decoys) == range(8)).all(), f"two regions share a decoy: {decoys}")
        distinct = all(len({*column}) == 3 for column in np.vstack([range(8), decoys]).T)
        evidence.holds(distinct, f"a region's decoys are not two others: {decoys}")

        if name == "ease":
            labels, learner = torch.tensor(drift.regions(clean)), drift.learners[-1]
            old, new = (pixel_loss(learner, image[None], labels).item() for image in both)
        else:
            rest = (
                np.hsplit(structure.centres.numpy(), 2),
                [own, own] if control else decoys[:, own],
            )
            old, new = (structure_losses(side, *rest)[name] for side in (before, after))
            found = structure.loss([one[:1] for one in maps], regions, drift.recipe, rng).item()
            evidence.holds(np.isclose(found, weight * old, rtol=1e-3), f"{name} is {found}")
        evidence.holds(new < old, f"{name} went from {old:.4g} to {new:.4g}")

    for name in ("affinity", "correspondence", "ease"):
        for weight in (0.1, 1):
            check(name, weight, int(rng.integers(2**32)))


@claim("drift.degrades", kind="method", reported="four datasets")
def test_protected_images_teach_less(study, images, scale, evidence, control):
    """Trained on protected images, a network scores 5 points of mIoU less than on noisy ones."""
    from paperclaims.impl.privacy.drift import COUNTERMEASURES

    arm = "noise_again" if control else "drift"
    drop = evidence.difference("miou_drop", study.miou("noise"), study.miou(arm), better="higher")
    drop.at_least(MARGIN)
    evidence.mean("protected_miou", study.miou(arm))
    evidence.mean("region_purity", study.purity())
    runs = 0 if control else scale.pick(smoke=1, quick=0, standard=3, full=10)
    for change in COUNTERMEASURES if runs else ():
        scores = (study.miou(one, after=change, replicates=runs) for one in ("noise", arm))
        evidence.difference(f"drop_after_{change}", *scores)
    # COCO's photographs and users' are never shown.
    if images.claim_input().basis == "stand_in":
        clean, protected = study.train[0][:8], study.protected(arm, 0)["images"][:8]
        change = (128 + 15 * (protected.astype(int) - clean)).astype(np.uint8)
        sheet = np.vstack([np.hstack(row) for row in (clean, protected, change)])
        picture = Image.fromarray(sheet.repeat(3, 0).repeat(3, 1))
        evidence.plot("Clean, protected, and the change magnified 15 times", picture)
    require_a_responsive_testbed(evidence, study, arm)


@coco_at_full_scale
@claim("drift.across_architectures", kind="method", reported="several")
def test_other_architectures_are_harmed(study, scale, evidence, control):
    """Networks that are built unlike the auxiliary learner lose 5 points too."""
    arm = "noise_again" if control else "drift"
    victims = ["unet"] if scale.name == "quick" else ["unet", "dilated"]
    runs = scale.pick(smoke=2, quick=10)
    for victim in victims:
        noisy, protected = (study.miou(one, victim, replicates=runs) for one in ("noise", arm))
        evidence.difference(f"{victim}_drop", noisy, protected, better="higher").at_least(MARGIN)
        lowered = {run: score - MARGIN for run, score in noisy.items()}
        evidence.sign_flip(f"{victim}_p", lowered, protected).significant()
    require_a_responsive_testbed(evidence, study, arm, victims)


@coco_at_full_scale
@claim("drift.competitive", kind="method", reported="competitive")
def test_it_approaches_supervised_protection(study, evidence, control):
    """Without masks it causes at least 0.7 of the drop that noise made with masks causes."""
    arm = "noise" if control else "drift"
    clean, ours, supervised = map(study.miou, ("clean", arm, "supervised"))

    # The ratio's test in linear form, which stays valid when its denominator is small.
    surplus = {run: clean[run] - ours[run] - 0.7 * (clean[run] - supervised[run]) for run in clean}
    evidence.mean("drop_beyond_0.7_of_supervised", surplus, better="higher").at_least(0)
    evidence.difference("drift_drop", clean, ours)
    rival = evidence.difference("supervised_drop", clean, supervised)
    require_a_responsive_testbed(evidence, study, arm)
    evidence.require(rival.low > 0, "the supervised baseline is not shown to protect")


@coco_at_full_scale
@claim("drift.components", kind="method", reported="design claim")
def test_every_loss_contributes(study, scale, evidence, control):
    """Leaving out either structure loss, or the learner, raises the victim's mIoU."""
    if scale.name == "quick":
        pytest.skip("three more protections a replicate need --claims-scale=standard or full")
    require_a_responsive_testbed(evidence, study, "drift")
    whole = study.miou("drift")
    for arm in ("no_affinity", "no_correspondence", "no_learner"):
        without = study.miou("drift_again" if control else arm)
        evidence.difference(f"{arm}_rise", without, whole).above(0)
        evidence.sign_flip(f"{arm}_p", without, whole).significant()
    if scale.name != "standard":
        evidence.difference("learner_only_rise", study.miou("learner_only"), whole)
