"""Retain-Neutral Surrogates for Min-Max Unlearning"""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space

from paperclaims import claim, dataset_fixture

images = dataset_fixture("unlearning_images")
facts = dataset_fixture("tofu_facts")

BETAS = (0.5, 1.0, 1.676, 3.0)
REGIMES = ("random", "class")
BASELINES = ("fine_tuning", "gradient_difference", "no_transport", "no_amplification")
LANGUAGE_SCALES = ["smoke", "standard", "full"]
TOLERANCE = 1e-8
# A smaller seed is no simpler a case, and the first case pays for importing torch.
UNSHRUNK = settings(deadline=None, phases=[Phase.generate])
draws, radii, cosines = st.integers(0, 2**32), st.floats(1e-3, 1), st.floats(-0.999, 0.999)


class Quadratic:
    """A random retain loss, a forget gradient at `cosine` to its own, and both perturbations."""

    def __init__(self, draw, cosine, rho):
        import torch

        from paperclaims.impl.privacy.rosu import perturbation, standard_perturbation

        rng = np.random.default_rng(draw)
        size = rng.integers(2, 20)
        along, across = np.linalg.qr(rng.normal(size=(size, 2)))[0].T
        self.slope, steepness, bend = 10 ** rng.uniform(-1, 1, 3)
        self.retain = self.slope * along
        self.forget = steepness * (cosine * along + np.sqrt(1 - cosine**2) * across)
        square = rng.normal(size=(size, size))
        self.hessian = bend * (square + square.T) / size
        self.curvature = np.linalg.norm(self.hessian, 2)
        forget, retain = torch.tensor(self.forget), torch.tensor(self.retain)
        self.rosu = perturbation(forget, retain, rho, stabiliser=0).numpy()
        self.standard = standard_perturbation(forget, rho).numpy()

    def damage(self, step):
        return self.retain @ step + step @ self.hessian @ step / 2


@claim("rosu.closed_form", kind="theorem", reported="closed form")
@UNSHRUNK
@given(draw=draws, cosine=cosines, rho=radii)
def test_the_perturbation_solves_the_inner_problem(evidence, control, draw, cosine, rho):
    """No step of its length gains more on the forget loss while the retain loss stays level."""
    case = Quadratic(draw, cosine, rho)
    step = case.standard if control else case.rosu

    best = rho * np.linalg.norm(case.forget @ null_space(case.retain[None]))
    errors = [np.linalg.norm(step) - rho, case.retain @ step, case.forget @ step - best]
    assert np.abs(errors).max() <= TOLERANCE


@claim("rosu.retain_bound", kind="theorem", reported="result (i)")
@UNSHRUNK
@given(draw=draws, cosine=cosines, rho=radii)
def test_retain_damage_is_second_order(evidence, control, draw, cosine, rho):
    """The retain loss moves by at most M rho^2 / 2, where M bounds its curvature."""
    case = Quadratic(draw, cosine, rho)

    damage = case.damage(case.standard if control else case.rosu)
    assert abs(damage) <= case.curvature * rho**2 / 2 + 1e-12


@claim("rosu.aligned_advantage", kind="theorem", reported="result (ii)")
@UNSHRUNK
@given(draw=draws, cosine=st.floats(0.001, 0.999), rho=radii)
def test_aligned_gradients_favour_rosu(evidence, control, draw, cosine, rho):
    """Once alignment outweighs curvature, its surrogate has a lower retain loss than min-max's."""
    signed = -cosine if control else cosine
    case = Quadratic(draw, signed, rho)

    advantage = case.damage(case.standard) - case.damage(case.rosu)
    assert advantage >= rho * case.slope * signed - case.curvature * rho**2 - 1e-12
    assert advantage > 0 or cosine <= case.curvature * rho / case.slope


@claim("rosu.near_equivalence", kind="theorem", reported="result (iii)")
@UNSHRUNK
@given(draw=draws, cosine=cosines, small=st.floats(-0.01, 0.01), rho=radii)
def test_orthogonal_gradients_make_them_agree(evidence, control, draw, cosine, small, rho):
    """The two perturbations are within sqrt(2) rho |c|, so 0.015 rho when |c| is 0.01 or less."""
    case, near = Quadratic(draw, cosine, rho), Quadratic(draw, 0.9 if control else small, rho)

    distance = np.linalg.norm(case.rosu - case.standard)
    # rho sqrt(2 - 2 sqrt(1 - c^2)), in a form that keeps its digits near c = 0.
    assert abs(distance - 2 * rho * np.sin(np.arcsin(abs(cosine)) / 2)) <= TOLERANCE
    assert distance <= np.sqrt(2) * rho * abs(cosine) + 1e-12
    assert np.linalg.norm(near.rosu - near.standard) <= 0.015 * rho


@pytest.fixture(scope="module")
def classifiers(images, scale, seed, claims_cache):
    from paperclaims.fixtures.testbeds.rosu.images import Sizes, image_study

    sizes = scale.pick(
        smoke=Sizes(training_steps=20, unlearning_steps=3, attack=50),
        quick=Sizes(),
        full=Sizes(32, 1024, training_steps=20_000, unlearning_steps=1760, images=100_000),
    )
    return image_study(
        images.sample(scale.pick(smoke=300, quick=6000, standard=None)),
        sizes,
        seed,
        claims_cache,
        trials=scale.pick(smoke=2, quick=20, standard=40),
        tuning=scale.pick(smoke=1, quick=2, standard=3),
        betas=scale.pick(smoke=[1.676], quick=BETAS),
    )


@pytest.fixture(scope="module")
def language_models(trainee, facts, scale, seed, claims_cache):
    from paperclaims.fixtures.testbeds.rosu.facts import Sizes, fact_study

    sizes = scale.pick(
        smoke=Sizes(subjects=2, facts=1, top=1, epochs=1, unlearning_steps=1, batch=1),
        standard=Sizes(),
        full=Sizes(100, 19, None, unlearning_steps=120, batch=16, teaching_rate=5e-4),
    )
    return fact_study(
        trainee,
        facts,
        sizes,
        seed,
        claims_cache,
        trials=scale.pick(smoke=1, standard=6, full=20),
        tuning=scale.pick(smoke=1, full=3),
        betas=scale.pick(smoke=[1.676], standard=BETAS),
    )


def less(first, second):
    return {seed: first[seed] - second[seed] for seed in first}


def describe(evidence, study, regime, baselines=()):
    """Record every method's gap, and require that there was something to forget."""
    evidence.mean(f"{regime}_gap_rosu", study.measure(regime, "rosu"), better="lower")
    for method in ("min_max", None, *baselines):
        evidence.mean(f"{regime}_gap_{method or 'original'}", study.measure(regime, method))
    betas = {method: study.beta(regime, method) for method in ("rosu", "min_max")}
    evidence.note(**{f"{regime}_beta_{method}": beta for method, beta in betas.items()})
    learnt = evidence.mean(f"{regime}_to_forget", study.measure(regime, None, "forget"))
    return learnt.low > 0


def gains_most_when_coupled(study, evidence, control, baselines=()):
    # The placebo is min-max again, on other batches: an identical run could never pass.
    method, order = ("min_max", 1) if control else ("rosu", 0)
    random, by_class = (
        less(study.measure(regime, "min_max"), study.measure(regime, method, order=order))
        for regime in REGIMES
    )
    evidence.mean("gain_in_random", random, better="higher").above(0)
    evidence.difference("gain_beyond_class", random, by_class).above(0)

    learnt = describe(evidence, study, "random", baselines)
    couplings = [study.measure(regime, "rosu", "coupling") for regime in REGIMES]
    for regime, values in zip(REGIMES, couplings, strict=True):
        evidence.mean(f"{regime}_coupling", values)
    contrast = evidence.difference("coupling_contrast", *couplings)
    evidence.require(learnt, "the original knows the forget set no better than retraining does")
    evidence.require(
        contrast.low > 0, "random forgetting is not more coupled than class forgetting"
    )


def keeps_up_on_a_class(study, evidence, control, baselines=()):
    ours = study.measure("class", None if control else "rosu")
    rival = study.measure("class", "min_max")
    evidence.difference("extra_gap", ours, rival, better="lower").below(1)

    learnt = describe(evidence, study, "class", baselines)
    evidence.require(learnt, "the original knows the forget set no better than retraining does")


@pytest.fixture
def baselines(scale):
    return scale.pick(smoke=BASELINES, quick=(), standard=BASELINES)


@claim("rosu.high_coupling_gain", kind="method", reported="not seen")
def test_the_gain_is_largest_where_gradients_are_coupled(classifiers, baselines, evidence, control):
    """It ends nearer to retraining than min-max on a random tenth, and by more than on a class."""
    gains_most_when_coupled(classifiers, evidence, control, baselines)


@claim("rosu.competitive_elsewhere", kind="method", reported="not seen")
def test_it_keeps_up_at_low_coupling(classifiers, baselines, evidence, control):
    """When a class is forgotten, its gap to retraining exceeds min-max's by under a point."""
    keeps_up_on_a_class(classifiers, evidence, control, baselines)


@claim("rosu.high_coupling_gain", kind="method", reported="not seen", scales=LANGUAGE_SCALES)
def test_the_gain_on_a_language_model(language_models, evidence, control):
    """It ends nearer to retraining than min-max on scattered facts, by more than on a subject."""
    gains_most_when_coupled(language_models, evidence, control)


@claim("rosu.competitive_elsewhere", kind="method", reported="not seen", scales=LANGUAGE_SCALES)
def test_it_keeps_up_on_a_language_model(language_models, evidence, control):
    """When a subject is forgotten, its gap to retraining exceeds min-max's by under a point."""
    keeps_up_on_a_class(language_models, evidence, control)
