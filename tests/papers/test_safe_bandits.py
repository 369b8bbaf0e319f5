import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from paperclaims.fixtures.testbeds.safe_bandits import random_instance, square, worst_excess
from paperclaims.impl.control.safe_bandits import (
    Box,
    EpochSLUCB,
    Learner,
    Problem,
    Rule,
    SafeLUCB,
    Trial,
    simulate,
    zero_gap_lower_bound,
)
from paperclaims.impl.control.safe_bandits.ridge import Ridge
from paperclaims.impl.control.safe_bandits.rules import opens_an_epoch
from paperclaims.impl.errors import InputError
from paperclaims.reports.evidence import Evidence
from paperclaims.suites.control import test_safe_bandits as suite

SQUARE, EPOCHS = square(), Rule(epochs=True)
UNIT, B = SQUARE.problem.actions, SQUARE.problem.B


def drive(learner, mu, noise):
    played = []
    for error in noise:
        played.append(x := learner.select())
        learner.update(x, mu @ x + error)
    return np.array(played)


def test_the_lower_bound_has_its_known_constant_and_slope():
    horizons = np.logspace(3, 7, 5)
    floors = np.array([zero_gap_lower_bound(horizon) for horizon in horizons])
    assert floors / horizons ** (2 / 3) == pytest.approx(0.19, abs=0.01)
    assert np.polyfit(np.log(horizons), np.log(floors), 1)[0] == pytest.approx(0.670, abs=0.001)


def test_the_lower_bound_matches_a_search_over_both_variables():
    eps, n = np.linspace(0.001, 0.5, 500)[:, None], np.linspace(0, 1000**0.5, 3000) ** 2
    regret = n / 2 + 1000 * eps / (1 + 2 * eps) * np.maximum(0, 0.95 - eps * np.sqrt(n) / 0.2)
    assert zero_gap_lower_bound(1000) == pytest.approx(regret.min(1).max(), rel=1e-3)


def test_known_regrets_at_a_short_horizon_where_safe_lucb_wins():
    trials = {
        "epochs": Trial(EPOCHS, 2**13, 20),
        "once": Trial(Rule.safe_lucb(2**13), 2**13, 20),
        "never": Trial(Rule(), 2**13, 20),
        "tight": Trial(EPOCHS, 2**13, 20, c=0.25),
        "reckless": Trial(Rule(constrained=False), 64, 20, c=0.25),
    }
    epochs, once, never, tight, reckless = simulate(
        SQUARE.problem, SQUARE.mu, trials, seed=101
    ).values()
    assert epochs.regret[2**13].mean() == pytest.approx(675, rel=0.1)
    assert once.regret[2**13].mean() == pytest.approx(431, rel=0.1)
    assert never.regret[2**13].mean() / never.regret[2**12].mean() == pytest.approx(2, rel=0.05)
    assert [*epochs.best, epochs.gap] == pytest.approx([1, 0, 0.1])
    assert [*tight.best, tight.gap] == pytest.approx([0.5, 0, 0])
    assert reckless.unsafe.all()
    assert not any(outcome.unsafe.any() for outcome in (epochs, once, never, tight))


def test_each_epoch_opens_with_the_root_of_its_length():
    for k in range(12):
        explored = [turn for turn in range(2**k, 2 ** (k + 1)) if opens_an_epoch(turn)]
        assert explored == list(range(2**k, 2**k + math.ceil(2 ** (k / 2))))


@pytest.mark.parametrize("box", [True, False])
def test_the_optimistic_step_matches_brute_force(box):
    rng = np.random.default_rng(101)
    case = SQUARE if box else random_instance(rng, 3, 0.1)
    p, learner = case.problem, Learner(case.problem, Rule())
    xs = rng.random((60, p.dimension))
    losses = xs @ case.mu + rng.normal(0, 0.1, 60)
    for x, loss in zip(xs, losses, strict=True):
        learner.update(x, loss)
    inverse = np.linalg.inv(0.1 * np.eye(p.dimension) + xs.T @ xs)
    mean = inverse @ xs.T @ losses
    radius = 0.1 * np.sqrt(-np.log(np.linalg.det(0.1 * inverse) * 0.05**2)) + 0.1**0.5 * 1.5

    def bound(v, sign):
        return v @ mean + sign * radius * np.sqrt((v @ inverse * v).sum(-1))

    points = np.mgrid[0:1:2001j, 0:1:21j].reshape(2, -1).T if box else p.actions.points
    v = points @ p.B.T
    certified = points[(bound(v, 1) <= p.c) | (np.linalg.norm(v, axis=1) <= p.c / p.S)]
    assert learner.estimate == pytest.approx(mean)
    assert bound(learner.select(), -1) == pytest.approx(bound(certified, -1).min(), abs=1e-3)


def test_a_driven_learner_is_one_run_of_a_batch():
    case = random_instance(np.random.default_rng(101), 3, 0.1, box=True)
    trials = {"long": Trial(EPOCHS, 300, 4, c=0.3), "short": Trial(Rule(), 20, 3)}
    together = simulate(case.problem, case.mu, trials, seed=101)
    alone = simulate(case.problem, case.mu, {"long": Trial(EPOCHS, 300, 1, c=0.3)}, seed=101)
    assert together["long"].regret[300][0] == pytest.approx(alone["long"].regret[300][0])

    noise = np.random.default_rng((101, 2)).spawn(2)[0].normal(0, 0.1, 20)
    played = drive(Learner(case.problem, Rule()), case.mu, noise)
    regret = ((played - together["short"].best) @ case.mu).sum()
    assert together["short"].regret[20][2] == pytest.approx(regret)


def test_a_large_box_is_searched_without_listing_its_corners():
    mu = np.resize([0.25, -0.25, -0.25], 12)
    problem = Problem(Box([-1] * 12, [1] * 12), np.eye(12)[::-1], c=5, S=1, sigma=0.01)
    played = drive(Learner(problem, EPOCHS), mu, np.zeros(400))
    assert played[-1] == pytest.approx(-np.sign(mu))
    assert np.abs(played).max() <= 1


def test_a_known_gap_ends_exploration():
    learner = SafeLUCB(Problem(UNIT, B, c=1.0, S=1.5, sigma=0.1), gap=0.5)
    played = drive(learner, SQUARE.mu, np.zeros(200))
    assert played[:20, 0].max() <= 1 / 1.5
    assert played[-1] == pytest.approx([1, 0])


def test_a_shrunken_radius_loses_the_certificate(monkeypatch):
    problem, radius = Problem(UNIT, B, 0.25, 1.5, 0.1), Ridge.radius
    rng = np.random.default_rng(101)
    assert worst_excess(Learner(problem, EPOCHS), SQUARE.mu, 100, rng) < 1e-9
    monkeypatch.setattr(Ridge, "radius", lambda self: radius(self) / 20)
    assert worst_excess(Learner(problem, EPOCHS), SQUARE.mu, 100, rng) > 0.01
    assert simulate(problem, SQUARE.mu, {"a": Trial(EPOCHS, 200, 40)})["a"].unsafe.any()


def test_a_coarse_grid_opens_a_zero_gap():
    problem = Problem(np.mgrid[0:1:8j, 0:1:8j].reshape(2, -1).T, B, 0.25, 1.5, 0.1)
    assert simulate(problem, SQUARE.mu, {"a": Trial(EPOCHS, 1, 1)})["a"].gap > 0.03


@pytest.mark.parametrize("box", [True, False])
def test_a_saved_learner_goes_on_the_same(box, tmp_path):
    case = random_instance(np.random.default_rng(101), 3, 0.1, box=box)
    learner, noise = Learner(case.problem, EPOCHS, seed=3), np.linspace(-0.1, 0.1, 40)
    drive(learner, case.mu, noise)
    learner.save(tmp_path / "learner")
    loaded = Learner.load(tmp_path / "learner")
    assert np.array_equal(drive(loaded, case.mu, noise), drive(learner, case.mu, noise))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EpochSLUCB(Problem([], B, 1, 1, 1)), "shape"),
        (lambda: EpochSLUCB(Problem(UNIT, [[1]], 1, 1, 1)), "shape"),
        (lambda: EpochSLUCB(Problem(UNIT, B, 0, 1, 1)), "c must"),
        (lambda: EpochSLUCB(Problem(UNIT, B, 1, 1, 1, delta=1)), "delta"),
        (lambda: EpochSLUCB(Problem([[0, 1], [9, 0]], B, 1, 1, 1)), "span"),
        (lambda: EpochSLUCB(Problem(Box([1, 0], [2, 1]), B, 1, 1, 1)), "include 0"),
        (lambda: EpochSLUCB(Problem(UNIT, B, 1, 1, 1)).update([0, 1], np.nan), "finite"),
        (lambda: SafeLUCB(Problem(UNIT, B, 1, 1, 1)), "horizon or a gap"),
        (lambda: simulate(SQUARE.problem, [9, 9], {}), "norm"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("unsafe", [2, 12, 60])
def test_only_an_implausible_number_of_unsafe_runs_is_a_counterexample(unsafe):
    def study(_):
        return {
            f"unsafe {gap} epoch_slucb": np.arange(100) < unsafe for gap in ("positive", "zero")
        }

    evidence = Evidence()
    with pytest.raises(AssertionError, match="60 of 100") if unsafe == 60 else nullcontext():
        suite.test_runs_are_safe_in_every_round(
            study, "square", np.random.default_rng(101), evidence, control=False
        )
    assert evidence.doubts or unsafe == 60


def test_a_learner_takes_tensors_and_survives_an_overflowing_action():
    learner = Learner(SQUARE.problem, EPOCHS)
    learner.update(torch.ones(2, dtype=torch.bfloat16), torch.tensor(0.5, requires_grad=True))
    with pytest.raises(InputError, match="at most"):
        learner.update([1e200, 0], 0.1)
    assert learner.estimate == pytest.approx([0.5 / 2.1] * 2)
    with pytest.raises(InputError, match="dict"):
        simulate(SQUARE.problem, SQUARE.mu, [Trial(EPOCHS, 4, 2)])
