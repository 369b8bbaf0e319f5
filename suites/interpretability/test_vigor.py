"""VIGOR: Benchmarking Visual Rationale Correctness in Multimodal Large Language Models"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.roles import ROLES
from paperclaims.impl.extras import imported

items = dataset_fixture("vigor_scenes")
vlm = role_fixture("vlm")
first_verifier, second_verifier, third_verifier = (
    role_fixture(f"{place}_verifier", ROLES["vlm"].load) for place in ("first", "second", "third")
)
proposers = role_fixture("proposers", lambda spec, *_, **__: Pool(imported(spec)), optional=True)


class Pool(list):
    """A user's proposers. Roles are held by weak reference, which a plain list does not take."""


@pytest.fixture(scope="module")
def vigor():
    from paperclaims.impl.interpretability import vigor

    return vigor


@pytest.fixture(scope="module")
def built():
    return cache(lambda name, stored: replace(stored.build(), id=name))


@pytest.fixture
def scenes(items, built, scale):
    count = 40 if items.name == "drawn_scenes" else 100
    chosen = items.sample(scale.pick(smoke=1, quick=count, full=1000))
    return {item.id: built(item.id, item.scene) for item in chosen}


class Study:
    """Rationales as columns by item id. Concepts of one image count once, together."""

    def __init__(self, result):
        self.rationales = {"/".join(key): r for key, r in result.scored.items()}
        self.failed = {"/".join(key): reason for key, reason in result.failed.items()}
        self.images = {"/".join(key): key[0] for key in (*result.scored, *result.failed)}

    def column(self, read):
        return dict.fromkeys(self.failed) | {i: read(r) for i, r in self.rationales.items()}

    def mean(self, evidence, name, read, **options):
        return evidence.mean(name, self.column(read), clusters=self.images, **options)


@pytest.fixture
def study(vigor, vlm, scenes):
    return Study(vigor.score_scenes(vlm, list(scenes.values())))


def shuffled_within(groups, values, rng):
    """`groups` must keep each group's members together."""
    _, first, index = np.unique(groups, return_index=True, return_inverse=True)
    return np.array(values)[np.lexsort((rng.random(len(index)), first[index]))].tolist()


@claim("vigor.evidence_is_specific", kind="model", reported="compared with random")
def test_a_concepts_map_is_its_own(study, evidence, rng, control):
    """A concept's map fits its mask better than the maps of the image's other concepts do."""
    rationales = study.rationales.values()
    names = [r.concept.name for r in rationales]
    if control:
        names = shuffled_within([r.scene for r in rationales], names, rng)
    owner = {(r.scene, r.concept.name): name for r, name in zip(rationales, names, strict=True)}

    def gain(rationale):
        return rationale.specificity(owner[rationale.scene, rationale.concept.name])

    study.mean(evidence, "ap_gain", gain, better="higher").above(0)


@claim("vigor.limited_correctness", kind="model", reported="best AP 31.2%, pointing 38.7%")
def test_the_evidence_is_often_elsewhere(vigor, study, items, scenes, evidence, control):
    """Average precision and pointing accuracy are both under one half."""
    own = "oracle" if control else "attention"
    study.mean(evidence, "ap", lambda r: r.ap[own], better="higher").below(0.5)
    study.mean(evidence, "pointing", lambda r: r.pointing[own], better="higher").below(0.5)
    for kind in ("with_sinks", "caption_mean", "centred", "random", "oracle"):
        study.mean(evidence, f"ap_{kind}", lambda r, kind=kind: r.ap[kind])
        study.mean(evidence, f"pointing_{kind}", lambda r, kind=kind: r.pointing[kind])
    evidence.samples(not_scored=study.failed)
    evidence.require(study.rationales, "no concept is both in its caption and in its image")

    first, panels = list(study.rationales.values())[:20], []
    showable = {item.id for item in items.sample(len(scenes)) if item.scene.showable}
    for r in first:
        image = scenes[r.scene].open() if r.scene in showable else None
        picture = vigor.overlay(r.concept.mask.pixels(), r.grid, image)
        panels.append((f"{r.concept.name[:14]}: AP {r.ap['attention']:.2f}", picture))
    credit = " (masks: COCO, CC BY 4.0)" if items.name == "coco_scenes" else ""
    evidence.plot(f"Attention in magenta, the mask outlined{credit}", vigor.gallery(panels))
    evidence.note(grid="x".join(map(str, first[0].grid.shape)))


@claim("vigor.right_answer_wrong_evidence", kind="model", reported="qualitative")
def test_right_answers_come_with_wrong_evidence(study, evidence, control):
    """Over a quarter of the concepts that the model recognises have their peak off the mask."""
    own, correct = "oracle" if control else "attention", study.column(lambda r: r.correct)
    misses = study.column(lambda r: 1 - r.pointing[own] if r.correct else None)
    misses = {item: miss for item, miss in misses.items() if correct[item] is not False}

    accuracy = evidence.rate("accuracy", correct, better="higher", clusters=study.images)
    evidence.require(misses, "no concept was recognised")
    evidence.mean("miss_rate", misses, clusters=study.images).above(0.25)
    evidence.require_for_support(accuracy.low > 0.5, "the right answers may be guesses")


@claim("vigor.levels_differ", kind="model", reported="four levels")
def test_grounding_depends_on_the_level(vigor, study, evidence, rng, control):
    """With mask size allowed for, some levels of concept are grounded better than others."""
    column = study.column(lambda r: r.normalised_ap)
    values = {item: value for item, value in column.items() if value is not None}
    images = [study.images[item] for item in values]
    levels = [study.rationales[item].concept.level for item in values]
    evidence.require(len(set(levels)) > 1, "the concepts are all of one level")
    if control:
        levels = shuffled_within(images, levels, rng)

    for level in sorted(set(levels)):
        own = {i: values[i] for i, other in zip(values, levels, strict=True) if other == level}
        evidence.mean(f"normalised_ap_{level}", own, clusters=study.images)
    scores = list(values.values())
    null = [vigor.level_range(scores, shuffled_within(images, levels, rng)) for _ in range(1999)]
    evidence.permutation("range_p", vigor.level_range(scores, levels), null).significant()
    evidence.note(levels=", ".join(sorted(set(levels))))
    evidence.require(len(set(images)) >= 5, "fewer than 5 images")
    evidence.require(len(values) >= 0.8 * len(column), "over 20% of the concepts have no score")


@pytest.fixture
def verifiers(first_verifier, second_verifier, third_verifier, vigor):
    return [vigor.ModelVerifier(v) for v in (first_verifier, second_verifier, third_verifier)]


@claim("vigor.verification_helps", kind="method", reported="not seen")
def test_verified_masks_beat_raw_proposals(
    verifiers, proposers, vlm, vigor, scenes, evidence, rng, control
):
    """Masks that a majority accepts reach an IoU of 0.5 more often than proposals at large."""
    pool = proposers or [vigor.AttentionProposer(vlm, share) for share in (0.25, 0.5, 0.75)]
    evidence.require(verifiers[0] not in verifiers[1:], "the verifiers are not three models")
    evidence.require(verifiers[1] != verifiers[2], "the verifiers are not three models")
    good, chosen, images = {}, {}, {}
    for scene in scenes.values():
        image = scene.open()
        for concept in scene.concepts:
            verdict = vigor.verify(image, concept.name, pool, verifiers)
            item, truth = f"{scene.id}/{concept.name}", concept.mask.pixels()
            good[item] = [vigor.iou(mask.pixels(), truth) >= 0.5 for mask in verdict.candidates]
            chosen[item], images[item] = verdict.chosen, scene.id
    if control:
        proposed = [item for item in good if good[item]]
        taken = rng.permutation([chosen[item] is not None for item in proposed])
        for item, accepted in zip(proposed, taken, strict=True):
            chosen[item] = rng.integers(len(good[item])) if accepted else None

    accepted = {item: index is not None for item, index in chosen.items()}
    right = {item: accepted[item] and good[item][chosen[item]] for item in good}
    raw = {item: np.mean(good[item]) if good[item] else None for item in good}
    evidence.rate("coverage", accepted, better="higher", clusters=images)
    evidence.mean("good_proposals", raw, clusters=images)
    covered = {images[item] for item in accepted if accepted[item]}
    evidence.require(len(covered) >= 5, "masks were accepted in fewer than 5 images")

    def gain(right, accepted, raw):
        return right.sum() / accepted.sum() - raw.mean()

    columns = (right, accepted, raw)
    evidence.statistic("gain", gain, *columns, better="higher", clusters=images).above(0)
