"""A true null is "supported" at most 5% of the time. Each null sits exactly on its threshold."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from paperclaims.reports import statistics
from paperclaims.reports.evidence import Evidence
from paperclaims.reports.verdicts import decide

SIZES = [5, 30, 300]


def ids(values):
    return dict(enumerate(values))


def verdict(record):
    evidence = Evidence()
    record(evidence)
    return decide(list(evidence.metrics.values()))


def clustered(rng, n, draw):
    sizes = rng.integers(1, 8, n)
    return ids(np.concatenate([draw(size) for size in sizes])), ids(np.repeat(np.arange(n), sizes))


def clustered_rate(e, rng, n):
    values, clusters = clustered(rng, n, lambda size: rng.random(size) < rng.beta(0.6, 1.4))
    return e.rate("m", values, clusters=clusters), 0.3


def clustered_mean(e, rng, n):
    values, clusters = clustered(rng, n, lambda size: rng.normal() + rng.normal(size=size) / 3)
    return e.mean("m", values, clusters=clusters), 0


def clustered_difference(e, rng, n):
    first, clusters = clustered(rng, n, lambda size: rng.random(size) < rng.beta(0.5, 0.5))
    return e.difference("m", first, ids(rng.random(len(first)) < 0.5), clusters=clusters), 0


def auroc(e, rng, n):
    labels = np.arange(n) % 2 == 0
    return e.auroc("m", ids(rng.normal(size=n) + labels), ids(labels)), stats.norm.cdf(0.5**0.5)


def slope(e, rng, n):
    x = rng.normal(size=n)
    return e.slope("m", ids(x), ids(x + np.abs(x) * rng.normal(size=n))), 1


def correlation(e, rng, n):
    x = rng.normal(size=n)
    return e.correlation("m", ids(x), ids(0.6 * x + 0.8 * rng.normal(size=n))), 0.6


NULLS = {
    "normal mean": lambda e, rng, n: (e.mean("m", ids(rng.normal(size=n))), 0),
    "skewed mean": lambda e, rng, n: (e.mean("m", ids(rng.exponential(size=n))), 1),
    "paired outcomes": lambda e, rng, n: (
        e.difference("m", *map(ids, rng.random((2, n)) < 0.5)),
        0,
    ),
    "rare paired outcomes": lambda e, rng, n: (
        e.difference("m", ids(rng.random(n) < 0.02), ids(rng.random(n) < 0.07)),
        -0.05,
    ),
    "paired values": lambda e, rng, n: (
        e.difference("m", *map(ids, rng.exponential(size=(2, n)))),
        0,
    ),
    "clustered rate": clustered_rate,
    "clustered mean": clustered_mean,
    "clustered difference": clustered_difference,
    "auroc": auroc,
    "slope": slope,
    "correlation": correlation,
}


def false_support(null, n, runs):
    """The shares of runs in which `.above` and `.below` the true value would be supported."""
    rng = np.random.default_rng(0)
    outcomes = [NULLS[null](Evidence(), rng, n) for _ in range(runs)]
    return np.mean([(found.low > true, found.high < true) for found, true in outcomes], axis=0)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("null", NULLS)
def test_faults_34_and_35_a_true_null_is_rarely_supported(null, n):
    runs = {5: 500, 30: 300, 300: 60 if null in ("auroc", "correlation") else 200}[n]
    assert false_support(null, n, runs).max() * runs <= stats.binom.isf(0.05, runs, 0.05)


@pytest.mark.parametrize("n", SIZES)
def test_a_rates_error_is_at_most_5_percent_at_every_true_rate(n):
    intervals = [statistics.rate_interval(np.arange(n) < hits) for hits in range(n + 1)]
    rates = np.linspace(0.001, 0.999, 999)[:, None]
    chances = stats.binom.pmf(np.arange(n + 1), n, rates)
    assert (chances * ([i.low for i in intervals] > rates)).sum(1).max() <= 0.05
    assert (chances * ([i.high for i in intervals] < rates)).sum(1).max() <= 0.05


@pytest.mark.parametrize("n", SIZES)
def test_permutation_tests_hold_their_level(n):
    rng = np.random.default_rng(0)
    flips = [statistics.sign_flip_p(rng.standard_t(3, n)) for _ in range(1000)]
    shuffles = [statistics.permutation_p(rng.normal(), rng.normal(size=n)) for _ in range(1000)]
    assert max(np.sum(np.less(flips, 0.05)), np.sum(np.less(shuffles, 0.05))) <= stats.binom.isf(
        0.05, 1000, 0.05
    )


def test_a_real_effect_is_supported_and_its_opposite_refuted():
    values = ids(np.random.default_rng(0).normal(0.5, 1, 100))
    assert verdict(lambda e: e.mean("m", values).above(0))[0] == "supported"
    assert verdict(lambda e: e.mean("m", values).below(0))[0] == "refuted"
    assert verdict(lambda e: e.mean("m", values).within(0, 1))[0] == "supported"
    assert verdict(lambda e: e.mean("m", values).within(1, 2))[0] == "refuted"


def test_estimates_agree_with_independent_implementations():
    rng, evidence = np.random.default_rng(1), Evidence()
    x, labels = rng.normal(size=60).round(1), rng.random(60) < 0.4
    y = x + rng.normal(size=60)
    wilson = stats.binomtest(24, 60).proportion_ci(method="wilson")
    rate = evidence.rate("rate", ids(np.arange(60) < 24))
    assert (rate.low, rate.high) == pytest.approx(tuple(wilson))
    assert evidence.auroc("auroc", ids(x), ids(labels)).value == pytest.approx(
        roc_auc_score(labels, x)
    )
    assert evidence.slope("slope", ids(x), ids(y)).value == pytest.approx(
        stats.linregress(x, y).slope
    )
    assert evidence.correlation("rho", ids(x), ids(y), ranks=True).value == pytest.approx(
        stats.spearmanr(x, y)[0]
    )
    assert evidence.statistic("f1", f1_score, ids(labels), ids(x > 0)).value == pytest.approx(
        f1_score(labels, x > 0)
    )
    exact = stats.permutation_test(
        [y[:10]], np.sum, permutation_type="samples", alternative="greater"
    )
    assert statistics.sign_flip_p(y[:10]) == pytest.approx(exact.pvalue)
    assert statistics.holm([0.01, 0.04, 0.03, 0.9]).tolist() == pytest.approx(
        [0.04, 0.09, 0.09, 0.9]
    )


def test_fault_34_no_variance_still_has_an_interval():
    evidence = Evidence()
    assert evidence.rate("none", ids([False] * 20)).high == pytest.approx(0.161, abs=5e-4)
    assert evidence.auroc("perfect", ids(range(10)), ids(np.arange(10) > 4)).low < 0.9
    assert evidence.mean("constant", ids([2.0] * 10)).low < 1.5
    assert verdict(lambda e: e.mean("m", ids([0.5] * 3)).above(0)) == (
        "inconclusive",
        "m: too few items (3); it takes at least 5",
    )


def test_fault_34_failing_to_reject_is_not_refuted():
    values = ids(np.random.default_rng(0).normal(size=500))
    assert verdict(lambda e: e.sign_flip("p", values, values).significant())[0] == "inconclusive"
    assert verdict(lambda e: e.difference("d", values, values).differs_from(0))[0] == "inconclusive"


@pytest.mark.parametrize("estimator", ["rate", "mean"])
def test_fault_35_copies_within_a_cluster_do_not_narrow_the_interval(estimator):
    values = np.arange(10) % 3 == 0 if estimator == "rate" else np.arange(10.0)
    evidence = Evidence()
    single = getattr(evidence, estimator)("single", ids(values))
    copied = getattr(evidence, estimator)(
        "copied", ids(np.repeat(values, 20)), clusters=ids(np.arange(200) // 20)
    )
    assert (copied.low, copied.high) == pytest.approx((single.low, single.high))
    assert (evidence.metrics["copied"]["n"], evidence.metrics["copied"]["clusters"]) == (200, 10)


def test_fault_33_missing_items_are_counted_and_pairs_are_joined_by_id():
    assert verdict(lambda e: e.rate("m", ids([True] * 10 + [None] * 90)).above(0.5)) == (
        "inconclusive",
        "m: 90 of 100 items are missing",
    )
    evidence = Evidence()
    found = evidence.difference(
        "d", {"a": 5, "b": 2, "c": None, "d": 9}, {"e": 0, "c": 1, "b": 1, "a": 2}
    )
    assert (found.value, found.n, evidence.metrics["d"]["missing"]) == (2, 2, 3)


@pytest.mark.parametrize("side", ["above", "below"])
@pytest.mark.parametrize(
    "measure",
    [
        lambda e: e.mean("m", ids([*range(2, 99), math.nan])),
        lambda e: e.mean("m", ids([*range(2, 99), math.inf])),
        lambda e: e.rate("m", {}),
        lambda e: e.exact("m", math.nan),
        lambda e: e.auroc("m", ids(range(20)), ids([True] * 20)),
        lambda e: e.correlation("m", ids(range(20)), ids([1] * 20)),
    ],
)
def test_fault_36_nan_and_empty_samples_decide_nothing(measure, side):
    assert verdict(lambda e: getattr(measure(e), side)(0.1))[0] == "inconclusive"


def test_the_items_said_to_be_needed_do_decide():
    reason = verdict(lambda e: e.rate("m", ids(np.arange(50) < 30)).above(0.5))[1]
    needed = int(reason.partition("about ")[2].split()[0])
    outcomes = [
        verdict(lambda e, n=n: e.rate("m", ids(np.arange(n) < 0.6 * n)).above(0.5))[0]
        for n in (int(0.7 * needed), int(1.2 * needed))
    ]
    assert outcomes == ["inconclusive", "supported"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (lambda e: e.rate("m", [True]), "item id"),
        (lambda e: e.rate("m", {"a": 0.5}), "True, False or None"),
        (lambda e: e.rate("m", {"a": "1"}), "has text"),
        (lambda e: e.rate("m", {1: True, "1": True}), "same id"),
        (lambda e: e.rate("m", {1: True}, better="up"), "better must be"),
        (lambda e: e.rate("m", {1: True}, clusters={}), "no cluster"),
        (lambda e: e.rate("m", {1: True}).above(0).below(1), "within"),
        (lambda e: [e.exact("m", 1), e.exact("m", 2)], "already recorded"),
    ],
)
def test_misuse_is_a_clear_error(record, message):
    with pytest.raises((TypeError, ValueError), match=message):
        record(Evidence())
