from collections import Counter
from fractions import Fraction
from itertools import product
from math import floor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from paperclaims.fixtures.testbeds.rounded_descent import instances as worst
from paperclaims.fixtures.testbeds.rounded_descent.random_losses import convex
from paperclaims.impl.errors import InputError
from paperclaims.impl.learning import rounded_descent as rd

LINEAR = worst.linear()


def unit(steps, rounding="nearest", method="gd"):
    return rd.Descent(steps, 1, 1, rounding, method)


def test_gap_of_the_majority_vote():
    small, large = (worst.expected_gap(LINEAR, unit(20), n) for n in (11, 1001))
    assert (small, large) == pytest.approx((1.2305, 0.1261), abs=5e-5)
    assert np.log(large / small) / np.log(91) == pytest.approx(-0.505, abs=5e-4)
    assert worst.expected_gap(LINEAR, unit(20, "none"), 11) == pytest.approx(20 / 44)


def latched(steps, n, rounding="nearest", **options):
    pair, descent = (worst.bits(0, n), worst.bits(1, n)), unit(steps, rounding, "sgd")
    return rd.stability(worst.latch(steps), *pair, descent, start=[0, 0], **options)


def test_drift_of_the_latch():
    drifts = [latched(t, 2000).shift[1] for t in (8, 16, 32, 64)]
    assert drifts[-1] == pytest.approx(0.998, abs=5e-4)
    assert np.polyfit(np.arange(4), np.log2(drifts), 1)[0] == pytest.approx(2.05, abs=5e-3)
    assert latched(64, 2000, runs=4000).shift[1] == pytest.approx(0.998, abs=0.03)
    assert abs(latched(64, 2000, "none", negligible=1e-9).shift[1]) < 0.003


def test_the_latch_is_quadratic_only_while_steps_are_few():
    assert latched(32, 2).shift[1] / latched(16, 2).shift[1] < 2.2


def test_gap_by_dimension():
    gaps = [worst.halves_gap(unit(1, "stochastic"), 16**k, 10) for k in (1, 2, 3, 4)]
    assert gaps == pytest.approx([0.109, 0.189, 0.342, 0.640], abs=5e-4)
    for m in (16, 256):
        assert worst.halves_gap(unit(1, "none"), m, 10) == pytest.approx(0.0719, abs=5e-5)


def test_simulated_distance_on_the_separable_loss():
    pair = [2 * worst.bits(ones, 10) - 1 for ones in (7, 8)]
    found = rd.stability(worst.linear(64), *pair, unit(20, "stochastic"), start=[0] * 64, runs=500)
    assert found.distance == pytest.approx(32, abs=0.2)


def test_sgd_against_every_sequence_in_fractions():
    data, ends = [Fraction(-3, 4), Fraction(1, 2), Fraction(2)], Counter()
    for sequence in product(data, repeat=4):
        w = Fraction(0)
        for z in sequence:
            w = Fraction(floor((w - (w - z) / 2) * 4 + Fraction(1, 2)), 4)
        ends[float(w)] += 1 / 81
    arguments = lambda w, z: w - z, [[z] for z in data], rd.Descent(4, 0.5, 0.25, method="sgd")
    law = rd.exact_law(*arguments)
    assert dict(zip(law.weights[:, 0], law.chances, strict=True)) == pytest.approx(dict(ends))
    for stratify in (False, True):
        seen = Counter(rd.descend(*arguments, runs=20_000, stratify=stratify)[:, 0])
        assert {w: k / 20_000 for w, k in seen.items()} == pytest.approx(dict(ends), abs=0.015)


@pytest.mark.parametrize("grid", [1, 0.1])
def test_ties_go_up_everywhere_so_that_distances_do_not_widen(grid):
    cells = np.arange(-50.0, 50)
    moved = rd.Descent(1, 1, grid).step(cells * grid, np.full(100, -grid / 2))
    assert moved / grid == pytest.approx(cells + 1)


def test_every_step_is_rounded():
    assert rd.descend(LINEAR.grad, [[0.4]], unit(10)) == 0
    law = rd.exact_law(LINEAR.grad, [[0.4]], unit(2, "stochastic"))
    assert law.chances == pytest.approx([0.36, 0.48, 0.16])


def test_paired_runs_share_their_draws():
    data = np.random.default_rng(1).normal(size=(9, 3))
    w = rd.descend(rd.LOGISTIC.grad, [data, data], unit(5, "stochastic", "sgd"), runs=20)
    assert (w[:, 0] == w[:, 1]).all() and w.std(axis=0).all()


def test_stratified_runs_draw_each_row_equally_often():
    w = rd.descend(LINEAR.grad, np.eye(7)[:, :1], unit(9, method="sgd"), runs=21, stratify=True)
    assert w.sum() == 9 * 3


@pytest.mark.parametrize(
    ("loss", "z"),
    [
        (rd.LOGISTIC, [0.3, -0.8]),
        (worst.latch(5), [1]),
        (worst.HALVES, [0]),
        (worst.linear(2), [-1]),
        *((convex(separable=s), [0.5, -0.2, 0.1, 0.9, -0.4, 0.3]) for s in (False, True)),
    ],
)
def test_gradients_match_finite_differences(loss, z):
    z = np.array([z], dtype=float)
    for w in np.random.default_rng(1).normal(scale=2, size=(10, 2)):
        expected = approx_fprime(w, lambda at: loss.value(at[None], z)[0])
        assert loss.grad(w[None], z)[0] == pytest.approx(expected, abs=1e-5)


def test_signed_rows_have_unit_length_at_most():
    rows = rd.signed_rows([[1, 5], [3, 5]], ["no", "yes"])
    assert rows == pytest.approx(np.array([[1, 0, -1], [1, 0, 1]]) / np.sqrt(2))


def test_bounds():
    sgd = rd.Descent(10, 0.5, 1, method="sgd")
    assert [rd.stability_bound(sgd, 100, 2, d) for d in (1, 2)] == pytest.approx([0.8, 4.4])
    assert rd.gap_bound(rd.Descent(10, 0.5, 1), 100, 2) == pytest.approx(8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unit(0), "steps"),
        (lambda: unit(1, "even"), "rounding"),
        (lambda: rd.Descent(1, np.nan, 1), "lr"),
        (lambda: rd.descend(LINEAR.grad, [], unit(1)), "non-empty"),
        (lambda: rd.descend(LINEAR.grad, [[np.nan]], unit(1)), "NaN"),
        (lambda: rd.descend(LINEAR.grad, [[1]], unit(1), start=[0.5]), "on the grid"),
        (lambda: rd.descend(lambda w, z: z, [[1]], unit(1), start=[0, 0]), "must return shape"),
        (lambda: rd.stability(LINEAR, [[1]], [[1], [0]], unit(1)), "neighbour has"),
        (
            lambda: rd.exact_law(LINEAR.grad, np.arange(4000)[:, None], unit(2, method="sgd")),
            "runs",
        ),
        (lambda: rd.signed_rows([[1], [2]], [0, 0]), "two values"),
        (lambda: rd.stability_bound(unit(1), 5, 1, 1), "for SGD"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_a_missing_label_is_no_class(missing):
    with pytest.raises(InputError, match="each of the 3 rows"):
        rd.signed_rows(np.eye(3), ["yes", missing, "yes"])


def test_one_logistic_weight_is_not_spread_over_every_column():
    with pytest.raises(InputError, match="3 columns"):
        rd.gap(rd.LOGISTIC, [1], np.eye(3), -np.eye(3))
