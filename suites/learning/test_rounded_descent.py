"""Uniform Stability and Generalization Error of GD and SGD on Fixed-Point Parameters"""

from dataclasses import replace
from math import comb, isclose, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import seed as seeded

from paperclaims import claim, dataset_fixture
from paperclaims.fixtures.datasets.sufficient_explanations import arrays
from paperclaims.fixtures.testbeds.rounded_descent.random_losses import convex, problems
from paperclaims.impl.learning import rounded_descent as rd

table = dataset_fixture("descent_table")

STEPS, SLACK = 20, 1e-9


@pytest.fixture(scope="module")
def worst():
    """The constructed losses, which import scipy.stats."""
    from paperclaims.fixtures.testbeds.rounded_descent import instances

    return instances


@pytest.fixture(scope="module")
def for_all(scale, seed):
    """Runs a property inside a claim, whose control is then left to a constructed loss."""
    examples = settings(
        max_examples=scale.pick(smoke=10, quick=150, standard=800, full=5000),
        deadline=None,
        database=None,
    )
    return lambda cases: lambda check: seeded(seed)(examples(given(cases)(check)))()


@pytest.fixture(scope="module")
def population(table, scale):
    """The table as the population, so that its loss is known exactly."""
    items = list(table.sample(scale.pick(quick=5000, full=None)))
    if len({item.label for item in items}) < 2:
        pytest.skip("the rows in use hold one class: supply both, or raise --claims-limit")
    return rd.signed_rows(*arrays(items))


def unit(steps, rounding="nearest", method="gd"):
    return rd.Descent(steps, lr=1, grid=1, rounding=rounding, method=method)


def slope(curve):
    return np.polyfit(np.log(list(curve)), np.log(list(curve.values())), 1)[0]


def log_log(evidence, x, y, **curves):
    lines = {
        name: {np.log10(a): np.log10(b) for a, b in curve.items() if b > 0}
        for name, curve in curves.items()
    }
    evidence.curves(f"{y} against {x}", x=f"log10 {x}", y=f"log10 {y}", **lines)


def stability_of(problem, *, separable=False):
    loss, start = convex(separable=separable), np.zeros(problem.dimension)
    return rd.stability(loss, problem.data, problem.neighbour, problem.descent, start=start)


def is_stable(problem):
    bound = rd.stability_bound(
        problem.descent, len(problem.data), problem.lipschitz, problem.dimension
    )
    return stability_of(problem).loss_difference <= bound + SLACK


@claim("rounded_descent.gd_gap", kind="theorem", reported="T/sqrt(n), tight")
def test_rounding_worsens_the_gap_of_gd(worst, for_all, scale, evidence, control):
    """Rounded GD's gap can fall as slowly as T/sqrt(n), and with one parameter no slower."""
    loss, rounding = worst.linear(), "none" if control else "nearest"
    sizes = scale.pick(
        smoke=(11, 31, 101), quick=(11, 31, 101, 301, 1001), standard=(11, 31, 101, 301, 1001, 3001)
    )
    by_n = {n: worst.expected_gap(loss, unit(STEPS, rounding), n) for n in sizes}
    evidence.exact("slope_in_n", slope(by_n)).within(-0.55, -0.45)
    for n, gap in by_n.items():
        excess = sum(comb(n, k) * (2 * k - n) for k in range(n // 2 + 1, n + 1)) / (2 * n * 2**n)
        evidence.holds(isclose(gap, STEPS * excess), f"gap {gap} at n = {n}")
    by_steps = {t: worst.expected_gap(loss, unit(t, rounding), 31) for t in (5, 10, 40, 80)}
    evidence.exact("slope_in_steps", slope(by_steps)).within(1 - SLACK, 1 + SLACK)

    @for_all(problems("gd", "nearest", [1], 12))
    def _(problem):
        n, points = len(problem.data), np.array([problem.data[0], problem.neighbour[0]])
        gap = worst.expected_gap(convex(separable=False), problem.descent, n, points=points)
        evidence.holds(abs(gap) <= rd.gap_bound(problem.descent, n, problem.lipschitz) + SLACK)

    plain = {n: worst.expected_gap(loss, unit(STEPS, "none"), n) for n in sizes}
    evidence.exact("unrounded_slope_in_n", slope(plain))
    bound = {n: rd.gap_bound(unit(STEPS), n, 1) for n in sizes}
    log_log(evidence, "n", "gap", rounded=by_n, unrounded=plain, bound=bound)
    log_log(evidence, "T", "gap", rounded=by_steps)


@claim("rounded_descent.gd_unstable", kind="theorem", reported="Omega(T)")
def test_one_sample_can_cost_gd_every_step(worst, scale, evidence, control):
    """For every odd n, one changed sample changes rounded GD's loss by T."""

    def difference(n, steps, rounding):
        pair = worst.bits(n // 2, n), worst.bits(n // 2 + 1, n)
        return rd.stability(worst.linear(), *pair, unit(steps, rounding)).loss_difference

    rounded, plain = {}, {}
    for n in range(1, scale.pick(smoke=12, quick=102, standard=1002), 2):
        for steps in (1, 7, STEPS):
            rounded[n] = difference(n, steps, "none" if control else "nearest")
            evidence.holds(rounded[n] == steps, f"{rounded[n]} at n = {n}, T = {steps}")
        plain[n] = difference(n, STEPS, "none")
    log_log(evidence, "n", "loss difference", rounded=rounded, unrounded=plain)


@claim("rounded_descent.sgd_1d", kind="theorem", reported="T/n, tight")
def test_scalar_sgd_stays_stable(worst, for_all, evidence, control):
    """With one parameter, rounded SGD's stability is at most 4 eta L^2 T/n, and can be T/n."""
    descent, by_n = unit(STEPS, method="gd" if control else "sgd"), {}
    for n in (11, 31, 101, 301, 1001):
        pair = worst.bits(n // 2, n), worst.bits(n // 2 + 1, n)
        by_n[n] = rd.stability(worst.linear(), *pair, descent).loss_difference
        evidence.holds(isclose(by_n[n], STEPS / n), f"{by_n[n]} at n = {n}")

    @for_all(problems("sgd", "nearest", [1], 10))
    def _(problem):
        evidence.holds(is_stable(problem))

    evidence.exact("slope_in_n", slope(by_n))
    bound = {n: rd.stability_bound(descent, n, 1, 1) for n in by_n}
    log_log(evidence, "n", "loss difference", rounded=by_n, bound=bound)


@claim("rounded_descent.sgd_2d", kind="theorem", reported="T^2/n, tight")
def test_a_second_dimension_costs_a_factor_of_t(worst, for_all, scale, evidence, control):
    """With more parameters it is at most 2 eta L^2 T(T+1)/n, and can grow as T^2."""
    n, horizons = scale.pick(quick=(2000, (8, 16, 32, 64)), standard=(8000, (8, 16, 32, 64, 128)))

    def sweep(rounding):
        # Unrounded paths never merge, so those that draw the odd sample thrice are dropped.
        options = {"start": [0, 0], "negligible": 2 / n**3 if rounding == "none" else 0}
        pair = worst.bits(0, n), worst.bits(1, n)
        return {
            t: rd.stability(worst.latch(t), *pair, unit(t, rounding, "sgd"), **options)
            for t in horizons
        }

    found = sweep("none" if control else "nearest")
    losses = {t: result.loss_difference for t, result in found.items()}
    bound = {t: rd.stability_bound(unit(t, method="sgd"), n, 1.5, 2) for t in horizons}
    evidence.exact("slope_in_steps", slope(losses)).within(1.85, 2.15)
    for t, result in found.items():
        drift = sum(1 - (1 - 1 / n) ** k for k in range(1, t))
        evidence.holds(isclose(result.shift[1], drift) and losses[t] <= bound[t], f"T = {t}")
    drifts = {t: result.shift[1] for t, result in found.items()}
    evidence.exact("drift_slope_in_steps", slope(drifts)).within(1.85, 2.15)

    @for_all(problems("sgd", "nearest", [2, 3, 5], 6))
    def _(problem):
        evidence.holds(is_stable(problem))

    plain = {t: result.loss_difference for t, result in sweep("none").items()}
    evidence.exact("unrounded_slope_in_steps", slope(plain))
    evidence.note(n=n)
    log_log(evidence, "T", "loss difference", rounded=losses, unrounded=plain, bound=bound)


@claim("rounded_descent.sr_dimension", kind="theorem", reported="increasing")
def test_stochastic_rounding_pays_for_dimension(worst, scale, evidence, control):
    """After one stochastically rounded step, the gap can grow with the dimension."""
    halves = [16**k for k in range(1, scale.pick(smoke=4, quick=5, full=6))]

    def sweep(rounding):
        return {2 * m: worst.halves_gap(unit(1, rounding), m, 10) for m in halves}

    gaps = sweep("none" if control else "stochastic")
    evidence.exact("slope_in_dimension", slope(gaps)).above(0.15)
    evidence.holds((np.diff(list(gaps.values())) > SLACK).all(), gaps)
    for m in (1, 2, 3):
        listed = worst.expected_gap(worst.HALVES, unit(1, "stochastic"), 10, 2 * m)
        evidence.holds(isclose(listed, worst.halves_gap(unit(1, "stochastic"), m, 10)), f"m = {m}")

    evidence.exact("largest_nearest_gap", max(sweep("nearest").values()))
    log_log(evidence, "d", "gap", stochastic=gaps, unrounded=sweep("none"))


@claim("rounded_descent.sr_stability", kind="theorem", reported="tight")
def test_the_separable_bound_is_attained(worst, for_all, evidence, rng, control):
    """On coordinate-wise losses the distance is at most 2 eta L sqrt(d) T/n, and can equal it."""
    n, runs, distances, bounds = 10, 1000, {}, {}
    pair = [2 * worst.bits(ones, n) - 1 for ones in (7, 7 if control else 8)]
    for d in (1, 4, 16, 64):
        loss, descent = worst.linear(d), unit(STEPS, "stochastic")
        bounds[d] = rd.distance_bound(descent, n, 1, d)
        for method in ("gd", "sgd"):
            # The coordinates are alike, so one is enumerated.
            one = rd.stability(loss, *pair, replace(descent, method=method), start=[0])
            evidence.holds(isclose(d * one.distance, bounds[d]), f"{method} at d = {d}")
        # Stratified runs spread as widely as independent ones, but their mean errs far less:
        # by Hoeffding's inequality, it misses this tolerance with a chance below 1e-30.
        w = rd.descend(loss.grad, pair, descent, runs=runs, start=[0] * d, seed=rng, stratify=True)
        apart = np.abs(w[:, 0] - w[:, 1]).sum(axis=1)
        distances[d], error = apart.mean(), apart.std(ddof=1) / sqrt(runs)
        evidence.holds(abs(distances[d] - bounds[d]) <= 4 * error, f"{distances[d]} at d = {d}")

    @for_all(problems("gd", "stochastic", [1, 2, 3], 3) | problems("sgd", "stochastic", [1, 2], 4))
    def _(problem):
        bound = rd.distance_bound(
            problem.descent, len(problem.data), problem.lipschitz, problem.dimension
        )
        evidence.holds(stability_of(problem, separable=True).distance <= bound + SLACK)

    log_log(evidence, "d", "distance", simulated=distances, bound=bounds)


# The upper bounds on logistic regression, where L = 1. Each control breaks the assumption about
# the data: it trains on copies of one row, with either label, which oversteps on any table.


def best_feature(population):
    column = population[:, [np.abs(population.mean(axis=0)).argmax()]]
    return column / np.abs(column).max()


def extremes(rows):
    longest = rows[np.linalg.norm(rows, axis=1).argmax()]
    return np.array([longest, -longest])


def neighbours(rows, n, rng, control):
    """A sample with one row replaced: by the longest row, or by that row mislabelled."""
    data = rng.choice(rows, n)
    for row in extremes(rows):
        neighbour = data.copy()
        neighbour[: n if control else 1] = row
        yield data, neighbour


def logistic(rows, rounding="nearest", method="gd"):
    return rd.Descent(8, 1, 1 / (8 * sqrt(rows.shape[1])), rounding, method)


def check_bound(evidence, values, bound):
    for value in values:
        evidence.holds(value <= bound + SLACK, f"{value:.4g} against a bound of {bound:.4g}")
    evidence.exact("largest_share_of_bound", max(values) / bound)


def check_sgd(rows, scale, evidence, rng, control):
    # With runs a multiple of n, each step draws the changed row in exactly 1/n of them. The
    # bounds then hold for the mean of the runs, whatever the other draws are.
    n, descent = 400, logistic(rows, method="sgd")
    options = {"probes": np.vstack([extremes(rows), rows[:200]]), "runs": 4 * n, "seed": rng}
    differences = [
        rd.stability(rd.LOGISTIC, *pair, descent, **options).loss_difference
        for _ in range(scale.pick(smoke=1, quick=5, standard=20))
        for pair in neighbours(rows, n, rng, control)
    ]
    check_bound(evidence, differences, rd.stability_bound(descent, n, 1, rows.shape[1]))


@claim("rounded_descent.gd_gap", kind="theorem", reported="T/sqrt(n)", basis="real")
def test_the_gap_bound_on_a_table(population, table, evidence, rng, control):
    """On one feature, rounded GD's gap is at most 4 eta L^2 T/sqrt(n)."""

    def gap(rows, data, descent):
        w = rd.descend(rd.LOGISTIC.grad, data, descent, seed=rng)[0]
        return rd.gap(rd.LOGISTIC, w, data, rows)

    # By McDiarmid's inequality, a mean over 64 datasets oversteps with a chance below 1e-13.
    rows, n = best_feature(population), 10_000
    copies = [[np.tile(row, (n, 1))] for row in extremes(rows)]
    samples = copies if control else [rng.choice(rows, (64, n))]
    means = [np.mean([gap(rows, data, logistic(rows)) for data in some]) for some in samples]
    check_bound(evidence, np.abs(means), rd.gap_bound(logistic(rows), n, 1))

    # With every feature and 50 rows. These describe, and decide nothing.
    small = rng.choice(population, (40, 50))
    for rounding in ("none", "nearest", "stochastic"):
        descent = logistic(population, rounding)
        gaps = {i: gap(population, data, descent) for i, data in enumerate(small)}
        evidence.mean(f"gap_rounding_{rounding}", gaps)


@claim("rounded_descent.sgd_1d", kind="theorem", reported="T/n", basis="real")
def test_the_scalar_bound_on_a_table(population, table, scale, evidence, rng, control):
    """On one feature, rounded SGD's stability is at most 4 eta L^2 T/n."""
    check_sgd(best_feature(population), scale, evidence, rng, control)


@claim("rounded_descent.sgd_2d", kind="theorem", reported="T^2/n", basis="real")
def test_the_general_bound_on_a_table(population, table, scale, evidence, rng, control):
    """On all features, rounded SGD's stability is at most 2 eta L^2 T(T+1)/n."""
    check_sgd(population, scale, evidence, rng, control)


@claim("rounded_descent.sr_stability", kind="theorem", reported="T/n", basis="real")
def test_the_distance_bound_on_a_table(population, table, scale, evidence, rng, control):
    """On one feature, stochastic rounding's expected distance is at most 2 eta L T/n."""
    rows, n = best_feature(population), 50
    descents = [logistic(rows, "stochastic", method) for method in ("gd", "sgd")]
    distances = [
        rd.stability(rd.LOGISTIC, *pair, descent).distance
        for _ in range(scale.pick(smoke=1, quick=2, standard=10))
        for pair in neighbours(rows, n, rng, control)
        for descent in descents[: scale.pick(smoke=1, quick=2)]
    ]
    check_bound(evidence, distances, rd.distance_bound(descents[0], n, 1, 1))
