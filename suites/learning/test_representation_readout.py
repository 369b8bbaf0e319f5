"""Two Speeds of Learning: A Representation-Readout Decomposition of Grokking and Double Descent"""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from paperclaims import at_scales, claim, dataset_fixture
from paperclaims.fixtures.datasets.digits import arrays

images = dataset_fixture("grokking_images")
FURTHER = ["addition-transformer", "s5-mlp", "s5-transformer", "parity-mlp", "parity-transformer"]
tasks = pytest.mark.parametrize(
    "name", ["addition-mlp", *(at_scales(name, ["full"]) for name in FURTHER)]
)


@pytest.fixture
def testbed():
    from paperclaims.fixtures.testbeds import representation_readout

    return representation_readout


@pytest.fixture
def train(testbed, claims_cache, seed):
    """Histories by seed. A seed draws the split and the weights, and is the unit of evidence."""

    def histories(task, recipe, count, first=0):
        seeds = range(1000 * seed + first, 1000 * seed + count)
        return testbed.runs(claims_cache, task, recipe, seeds)

    return histories


@pytest.fixture
def algorithmic(testbed, train, scale):
    def histories(evidence, name, *, frozen=False):
        kind, network = name.split("-")
        modulus = scale.pick(smoke=7, quick=31, full=113)
        make, size = {
            "addition": (testbed.addition, modulus),
            "s5": (testbed.composition, 5),
            "parity": (testbed.parity, 40),
        }[kind]
        width, steps = scale.pick(smoke=(16, 4), quick=(128, 1500), full=(256, 6000))
        rate = 0.01 if network == "mlp" else 0.001
        recipe = testbed.Recipe((width,), rate, 1, steps, network != "mlp", frozen=frozen)
        evidence.note(task=f"addition modulo {size}" if kind == "addition" else kind, model=network)
        return train(make(size), recipe, scale.pick(smoke=2, quick=8, standard=16))

    return histories


@pytest.fixture
def digits(testbed, images, scale):
    """The task, and the recipe with a standard initialisation."""
    pixels, labels = arrays(images.sample(scale.pick(smoke=200, quick=1800, full=10_000)))
    size = min(scale.pick(smoke=50, quick=300, full=1000), len(labels) // 2)
    width, steps = scale.pick(smoke=(16, 4), quick=(128, 3000), full=(200, 9000))
    return testbed.Task(pixels, labels, size), testbed.Recipe((width, width), 1e-3, 0.3, steps)


def diagnoses(histories, timed_by=None):
    from paperclaims.impl.learning.representation_readout import diagnose

    return {s: diagnose(run, timed_by=(timed_by or histories)[s]) for s, run in histories.items()}


def column(found, name):
    return {seed: getattr(one, name) for seed, one in found.items()}


def attach_curves(evidence, histories):
    def mean(name):
        curves = [history.curve(name) for history in histories.values()]
        return {step: fmean(curve[step] for curve in curves) for step in curves[0]}

    accuracies = {name: mean(f"{name}_accuracy") for name in ("train", "test", "probe")}
    evidence.curves("Accuracy, mean of seeds", x="step", y="accuracy", **accuracies)
    for measure in ("critical_dimension", "alignment"):
        lines = {split: mean(f"{split}_{measure}") for split in ("train", "test")}
        words = measure.replace("_", " ")
        evidence.curves(f"{words.capitalize()}, mean of seeds", x="step", y=words, **lines)


def require_images(evidence, task):
    evidence.require(task.train >= 20, f"it takes 40 images, and there are {len(task.labels)}")


def require_most(evidence, histories, event, landmark):
    """An event must have happened before its explanation is judged."""
    attach_curves(evidence, histories)
    seen = {s: bool(getattr(one.landmarks, landmark)) for s, one in diagnoses(histories).items()}
    share = evidence.rate(f"shows_{event.replace(' ', '_')}", seen).value
    evidence.require(share >= 0.8, f"{event} occurred in {sum(seen.values())} of {len(seen)} seeds")


def around_onset(algorithmic, evidence, name, frozen):
    """A frozen encoder never groks, so it is read at the onset of its unfrozen twin."""
    trained = algorithmic(evidence, name)
    require_most(evidence, trained, "grokking", "grokked")
    return diagnoses(algorithmic(evidence, name, frozen=True) if frozen else trained, trained)


@claim("representation_readout.gradual", kind="model", basis="stand_in", reported="20-80%")
@tasks
def test_features_improve_before_grokking(algorithmic, evidence, control, name):
    """The test critical dimension falls, and over a fifth of the fall comes before onset."""
    found = around_onset(algorithmic, evidence, name, frozen=control)

    evidence.mean("dimension_drop", column(found, "dimension_drop"), better="higher").above(0)
    evidence.mean("pre_onset_share", column(found, "pre_onset_share")).above(0.2)


@claim(
    "representation_readout.train_biased", kind="model", basis="stand_in", reported="qualitative"
)
@tasks
def test_the_readout_favours_the_training_set(algorithmic, evidence, control, name):
    """At onset the training set is fitted, yet a fresh probe beats the model's own readout."""
    trained = algorithmic(evidence, name)
    require_most(evidence, trained, "grokking", "grokked")
    onsets = {seed: one.landmarks.onset for seed, one in diagnoses(trained).items()}
    at = {s: None if i is None else trained[s][-1 if control else i] for s, i in onsets.items()}

    def values(field):
        return {seed: point and getattr(point, field) for seed, point in at.items()}

    fitted = [point.train_accuracy for point in at.values() if point]
    evidence.require(fitted, "test accuracy was never near chance, so there is no onset")
    evidence.exact("lowest_train_accuracy", min(fitted)).above(0.99)
    evidence.mean("probe_gap", values("probe_gap")).above(0.1)
    # Outside the verdict, since this gap outlasts grokking.
    evidence.mean("alignment_gap", values("alignment_gap"))
    evidence.mean("final_alignment_gap", {s: run[-1].alignment_gap for s, run in trained.items()})


@claim("representation_readout.both_active", kind="model", basis="stand_in", reported="qualitative")
@tasks
def test_both_parts_keep_learning(algorithmic, evidence, control, name):
    """The probe improves before onset, and the readout catches up with it afterwards."""
    found = around_onset(algorithmic, evidence, name, frozen=control)

    evidence.mean("probe_rise", column(found, "probe_rise"), better="higher").above(0)
    evidence.mean("gap_shrinkage", column(found, "gap_shrinkage")).above(0)


@claim("representation_readout.spurious_grokking", kind="model", reported="qualitative")
def test_digit_grokking_comes_from_the_recipe(digits, images, train, scale, evidence, control):
    """From eightfold initial weights, four runs in five harm their features and misread them."""
    task, standard = digits
    require_images(evidence, task)
    large = replace(standard, squared_error=True, initial_scale=8)
    whole, count = scale.pick(smoke=(2, 3), quick=(5, 40), full=(40, 40))
    evidence.note(training_images=task.train, initial_scale=8)
    histories = train(task, large, whole)
    require_most(evidence, histories, "grokking", "grokked")

    # The signature is complete at the fit, so further seeds stop there.
    if control:
        histories = train(task, replace(large, initial_scale=1, until_fit=True), count)
    else:
        histories |= train(task, replace(large, until_fit=True), count, first=whole)
    found = diagnoses(histories)
    evidence.rate("signature", column(found, "spurious_signature")).at_least(0.8)
    evidence.mean("probe_dip", column(found, "probe_dip"))
    evidence.mean("gap_at_fit", column(found, "gap_at_fit"))


@claim("representation_readout.double_descent", kind="model", reported="qualitative")
def test_the_error_bump_has_two_causes(digits, images, train, scale, evidence, control):
    """From the first minimum of test error to its peak, critical dimension and probe gap rise."""
    count = scale.pick(smoke=2, quick=0, standard=12, full=16)
    if not count:
        pytest.skip("its training runs need --claims-scale=standard")
    task, clean = digits
    require_images(evidence, task)
    evidence.note(training_images=task.train, label_noise=0.2)
    noisy = train(task, replace(clean, label_noise=0.2), count)
    require_most(evidence, noisy, "double descent", "bump")

    found = diagnoses(train(task, clean, count) if control else noisy, noisy)
    evidence.mean("dimension_rise", column(found, "bump_dimension_rise")).above(0)
    evidence.mean("gap_rise", column(found, "bump_gap_rise")).above(0)


def separable_share(signed, dimension, rng):
    """Of 30 random projections, the share in which a plane has every row on its positive side."""
    from scipy.optimize import linprog

    projected = signed @ rng.standard_normal((30, signed.shape[1], dimension))
    free, margins = np.zeros(dimension), np.ones(len(signed))
    return fmean(linprog(free, -rows, -margins, bounds=(None, None)).success for rows in projected)


@claim("representation_readout.measures_agree", kind="theorem", reported="not a claim of the paper")
def test_the_measures_agree_with_their_definitions(evidence, rng, control):
    """Our own check: critical dimension, probe and alignment agree with direct calculations."""
    from sklearn.linear_model import Ridge

    from paperclaims.impl.learning import representation_readout as rr

    draws = rng.standard_normal((20, 12))
    orthant = np.square(draws[:, :7].clip(0)).sum(1).mean()
    evidence.holds(np.isclose(rr.statistical_dimension(np.eye(7, 12), draws), orthant), "orthant")

    labels = np.repeat([0, 1], 15)
    signs, onehot, centre = 2 * labels[:, None] - 1, np.eye(2)[labels], np.eye(30) - 1 / 30
    for apart in (0.35, 0.2, 0):
        features, test = rng.standard_normal((2, 30, 50)) + apart * signs + 7
        given = rng.permutation(labels) if control else labels

        found = round(rr.critical_dimension(features, given, draws=300))
        signed = centre @ features * signs
        below, above = (separable_share(signed, max(found + k, 1), rng) for k in (-4, 4))
        evidence.holds(below < 0.5 < above, f"{below:.0%} and {above:.0%} separable around {found}")

        ridge = Ridge(0.01 * 30 * features.var(0).mean()).fit(features, onehot).predict(test)
        evidence.holds(np.allclose(rr.probe_scores(features, given, test), ridge), "probe")
        kernels = [(centre @ x @ x.T @ centre).ravel() for x in (features, onehot)]
        cosine = np.corrcoef(kernels)[0, 1]
        evidence.holds(np.isclose(rr.alignment(features, given), cosine), "alignment")
