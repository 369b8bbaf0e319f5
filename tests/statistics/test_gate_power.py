"""The gate's error rates, by seeded simulation through the gate itself."""

import numpy as np
import pytest
from project import results, row
from scipy import stats

from paperclaims.reports.gate import Gate


def run_of(columns, groups=None):
    """Metrics are filled in directly, since the gate reads only their items."""
    (template,) = row(record=lambda e: e.mean("m", {"0": 1}, better="higher"))["metrics"]
    extra = {"groups": groups} if groups else {}
    metrics = [
        template
        | extra
        | {
            "name": f"m{index}",
            "items": dict(zip(map(str, range(len(c))), c.astype(float).tolist(), strict=True)),
        }
        for index, c in enumerate(columns)
    ]
    return results([row(metrics=metrics, verdict="supported")])


def noisy(rng, difficulty):
    """200 metrics: outcomes, normal values, skewed values and ratings."""
    return [
        *(rng.random((80, 60)) < difficulty),
        *(difficulty + rng.normal(size=(40, 60))),
        *rng.lognormal(size=(40, 60)),
        *rng.binomial(4, difficulty, (40, 60)),
    ]


def false_alarms(runs):
    rng = np.random.default_rng(0)
    difficulty = rng.random(60)
    outcomes = (
        Gate(run_of(noisy(rng, difficulty)), run_of(noisy(rng, difficulty))).outcome()
        for _ in range(runs)
    )
    return sum(not outcome["passed"] for outcome in outcomes)


def losses_caught(runs):
    """Each of 2,000 items is lost with chance 2%, beside 199 noisy metrics."""
    rng, caught = np.random.default_rng(0), 0
    for _ in range(runs):
        before = rng.random(2000) < 0.8
        after = before & (rng.random(2000) > 0.02 / 0.8)
        others = [rng.random((199, 20)) < 0.5 for _ in range(2)]
        outcome = Gate(run_of([before, *others[0]]), run_of([after, *others[1]])).outcome()
        caught += any("m0 worsened" in finding["message"] for finding in outcome["findings"])
    return caught


def test_false_alarms_with_200_noisy_metrics_are_at_most_5_percent():
    assert false_alarms(100) <= 5


def test_a_one_way_loss_of_2_percent_of_2000_items_is_caught():
    assert losses_caught(40) >= 38


def test_fault_35_a_change_in_two_clusters_is_not_significant():
    before, groups = np.ones(200), {str(index): str(index // 20) for index in range(200)}
    after = np.arange(200) >= 40
    assert Gate(run_of([before], groups), run_of([after], groups)).outcome()["passed"]
    assert not Gate(run_of([before]), run_of([after])).outcome()["passed"]


def test_the_stated_smallest_regression_is_the_one_that_fails():
    def outcome(lost):
        return Gate(
            run_of([np.ones(500)] * 10), run_of([np.arange(500) >= lost, *[np.ones(500)] * 9])
        ).outcome()

    smallest = round(outcome(0)["sensitivity"][0]["smallest"] * 500)
    assert smallest == int(np.ceil(np.log2(10 / 0.025)))
    assert (outcome(smallest - 1)["passed"], outcome(smallest)["passed"]) == (True, False)


def test_the_stated_smallest_shift_is_caught_about_four_times_in_five():
    rng = np.random.default_rng(0)

    def outcome(shift):
        return Gate(
            run_of([np.full(200, 10.0)]), run_of([rng.normal(10 - shift, 1, 200)])
        ).outcome()

    smallest = np.mean([outcome(0)["sensitivity"][0]["smallest"] for _ in range(10)])
    caught = sum(not outcome(smallest)["passed"] for _ in range(100))
    assert stats.binomtest(caught, 100, 0.8).pvalue > 0.01


@pytest.mark.parametrize(("drift", "passed"), [(1e-6, True), (1e-2, False)])
def test_rounding_is_not_a_regression(drift, passed):
    values = np.random.default_rng(0).normal(-5, 1, 1000)
    assert Gate(run_of([values]), run_of([values - drift])).outcome()["passed"] == passed


def test_one_huge_worsening_does_not_hide_the_others():
    before = np.random.default_rng(0).normal(-10, 1, 200)
    after = 2 * before - 5000 * (np.arange(200) == 0)
    assert not Gate(run_of([before]), run_of([after])).outcome()["passed"]


@pytest.mark.parametrize("items", [150, 201])
@pytest.mark.parametrize(("lost", "passed"), [(1, True), (130, False)])
def test_a_jackknifed_metric_is_gated_on_its_missing_items(items, lost, passed):
    def run(lost):
        scores = {n: None if n < lost else n % 2 + n % 7 for n in range(items)}
        return results(
            [
                row(
                    record=lambda e: e.auroc(
                        "m", scores, {n: n % 2 for n in range(items)}, better="higher"
                    )
                )
            ]
        )

    assert Gate(run(0), run(lost)).outcome()["passed"] == passed


def test_a_gate_that_matched_no_model_fails():
    def run(*models):
        return results(
            [
                row("p.t", lambda e: e.holds(True)),
                *(row("p.c", lambda e: e.exact("x", 1), model=m) for m in models),
            ]
        )

    assert not Gate(run("base"), run("one", "two")).outcome()["passed"]
