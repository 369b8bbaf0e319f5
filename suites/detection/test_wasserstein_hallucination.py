"""Sample Transform Cost-Based Training-Free Hallucination Detector for Large Language Models"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paperclaims import claim, dataset_fixture, model_fixture, role_fixture
from paperclaims.impl.detection.wasserstein_hallucination import (
    SIGNALS,
    Study,
    WassersteinDetector,
    distance_matrix,
    matrix_scores,
    rank_average,
    transport_scores,
)
from paperclaims.impl.detection.wasserstein_hallucination.signals import ORDER
from paperclaims.reports.statistics import auroc

questions = dataset_fixture("open_questions")
generator = model_fixture(quick="HuggingFaceTB/SmolLM2-135M-Instruct")
auxiliary = role_fixture("auxiliary", quick="distilbert/distilgpt2")
judge = role_fixture("judge", optional=True)
nli_if_given = role_fixture("nli", optional=True)
nli = role_fixture("nli")

TOLERANCE = 1e-6
CLOUDS = arrays(float, st.tuples(st.integers(1, 6), st.just(3)), elements=st.floats(-10, 10))


@pytest.fixture
def entailment(request, nli_if_given, scale):
    return request.getfixturevalue("nli") if scale.name == "full" else nli_if_given


@pytest.fixture(scope="module")
def study_of(questions, judge, scale, seed):
    """Every claim draws the same answers and samples, so that the cache serves all but one."""

    def study(model, auxiliary=None):
        asked = questions.sample(scale.pick(smoke=12, quick=256, standard=1280, full=None))
        if model.can("weights") and all(question.stem for question in asked):
            tokens, per_class = scale.pick(smoke=4, quick=8, full=32), 100
        else:
            tokens, per_class = scale.pick(smoke=8, quick=24, full=256), 50
        samples = scale.pick(smoke=4, quick=8, full=10)
        detector = WassersteinDetector(
            model, auxiliary, samples=samples, max_new_tokens=tokens, seed=seed
        )
        return Study(detector, asked, per_class=scale.pick(quick=per_class, full=None), judge=judge)

    return study


@pytest.fixture(scope="module")
def study(study_of, trainee):
    return study_of(trainee)


@pytest.fixture
def labelled(scale):
    """Gives a study's labels, or ends the claim as inconclusive if one class is too small."""
    fewest = scale.pick(smoke=1, quick=20)

    def labels(evidence, study):
        right, wrong = (list(study.labels.values()).count(side) for side in (False, True))
        evidence.note(asked=len(study.asked), right=right, wrong=wrong)
        evidence.samples(answer=study.answers)
        enough = min(right, wrong) >= fewest
        evidence.require(enough, f"{right} right and {wrong} wrong answers; each takes {fewest}")
        evidence.note(layer=study.detector.block, empty_responses=study.empty_responses)
        return study.labels

    return labels


def gain(first, second, labels):
    return auroc(first, labels) - auroc(second, labels)


def shuffled(values, rng):
    return dict(zip(values, rng.permutation(np.array([*values.values()], object)), strict=True))


@claim("wasserstein_hallucination.well_defined", kind="theorem", reported="by definition")
@settings(max_examples=200, deadline=None)
@given(responses=st.lists(CLOUDS, min_size=3, max_size=6), random=st.randoms())
def test_transport_is_a_metric_and_order_is_ignored(evidence, control, responses, random):
    """Responses of any lengths lie in a metric space, and their order changes neither score."""
    count = len(responses)
    # With their tokens reversed, the copies are solved for and not just recognised.
    both = distance_matrix(responses + [r[::-1] for r in responses]) ** (2 if control else 1)
    distances, to_copies = both[:count, :count], both[:count, count:]
    detours = distances[:, :, None] + distances[None, :, :]
    scores = matrix_scores(distance_matrix(responses))
    reordered = transport_scores(random.sample(responses, count))

    checks = {
        "symmetry": np.abs(to_copies - to_copies.T).max(),
        "self-distance": to_copies.diagonal().max(),
        "triangle inequality": (distances - detours.min(axis=1)).max(),
        "order": np.abs(np.subtract(scores, reordered)).max(),
        "range": max(-scores.eigenwd, scores.eigenwd - (1 / ORDER - 0.5) * np.log(count)),
    }
    broken = [name for name, excess in checks.items() if not excess <= TOLERANCE]
    evidence.holds(not broken, broken)


@claim("wasserstein_hallucination.avgwd_detects", kind="model", reported="AUROC above chance")
def test_wrong_answers_cost_more_to_transport(study, labelled, evidence, rng, control):
    """Where the answer is wrong, the mean transport cost between samples is higher."""
    labels = labelled(evidence, study)
    labels = shuffled(labels, rng) if control else labels

    evidence.auroc("auroc", study.signals()["avgwd"], labels, better="higher").above(0.5)


@claim("wasserstein_hallucination.eigenwd_detects", kind="model", reported="AUROC above chance")
def test_wrong_answers_have_a_richer_spectrum(study, labelled, evidence, rng, control):
    """Where the answer is wrong, the spectrum of the transport costs is more complex."""
    labels = labelled(evidence, study)
    labels = shuffled(labels, rng) if control else labels

    evidence.auroc("auroc", study.signals()["eigenwd"], labels, better="higher").above(0.5)


@claim("wasserstein_hallucination.competitive", kind="method", reported="5 models, 4 benchmarks")
def test_both_signals_keep_up_with_the_baselines(
    study, entailment, labelled, evidence, rng, control
):
    """Neither signal trails any training-free baseline by 0.05 of AUROC."""
    labels = labelled(evidence, study)
    signals, baselines = study.signals(), study.baselines(entailment)

    ahead = []
    for signal, scores in signals.items():
        scores = shuffled(scores, rng) if control else scores
        for name, theirs in baselines.items():
            lead = evidence.statistic(f"{signal}_minus_{name}", gain, scores, theirs, labels)
            ahead += [f"{signal} over {name}"] * (lead.above(-0.05).low > 0)
    for name, scores in (signals | baselines).items():
        evidence.auroc(f"auroc_{name}", scores, labels)
    evidence.note(superior=", ".join(ahead) or "none")


@claim("wasserstein_hallucination.complementary", kind="method", reported="qualitative")
def test_the_signals_are_better_together(study, labelled, evidence, control):
    """The mean of the two signals' ranks detects better than either signal does."""
    labels = labelled(evidence, study)
    signals = study.signals()
    combined = rank_average(signals["avgwd"], signals["avgwd" if control else "eigenwd"])

    for name in SIGNALS:
        evidence.statistic(f"gain_over_{name}", gain, combined, signals[name], labels).above(0)
    evidence.auroc("auroc_combined", combined, labels, better="higher")
    evidence.correlation("agreement", *signals.values(), ranks=True)


@claim("wasserstein_hallucination.black_box", kind="method", reported="qualitative")
def test_an_auxiliary_models_states_are_enough(
    generator, auxiliary, study_of, labelled, evidence, rng, control
):
    """Read by another model, the texts alone detect errors, at most 0.10 of AUROC less well."""
    study = study_of(generator, auxiliary)
    labels = labelled(evidence, study)
    black = study.signals(shuffle=rng if control else None)

    for name in SIGNALS:
        evidence.auroc(f"auroc_{name}", black[name], labels, better="higher").above(0.5)
    has_weights = generator.can("weights")
    evidence.require_for_support(has_weights, "the white-box comparison is unavailable: no weights")
    if has_weights:
        for name, white in study.signals(replace(study.detector, auxiliary=None)).items():
            change = evidence.statistic(f"{name}_minus_white_box", gain, black[name], white, labels)
            change.above(-0.10)
