"""Safe Linear Bandits with Unknown Safety Gaps"""

import numpy as np
import pytest

from paperclaims import at_scales, claim
from paperclaims.fixtures.testbeds.safe_bandits import random_instance, square, worst_excess
from paperclaims.impl.control.safe_bandits import (
    Learner,
    Rule,
    Trial,
    simulate,
    zero_gap_lower_bound,
)
from paperclaims.impl.models.artefacts import artefact

# A statement about chances or means has a counterexample only in a result this unlikely under it.
FLUKE = 1e-9
EPOCHS, UNCONSTRAINED = Rule(epochs=True), Rule(constrained=False)
RANDOM = [f"random_{dimension}_{gap}" for dimension in (3, 10) for gap in (0.05, 0.2)]
instances = pytest.mark.parametrize(
    "instance", ["square", *(at_scales(name, ["full"]) for name in RANDOM)]
)


@pytest.fixture(scope="module")
def horizons(scale):
    longest = scale.pick(smoke=10, quick=17, full=20)
    return [2**k for k in range(longest - 4, longest + 1)]


@pytest.fixture(scope="module")
def study(horizons, scale, seed, claims_cache):
    """Regret by horizon and run, and unsafe rounds by run. Controls share the one pass."""
    many, few = scale.pick(smoke=(100, 8), quick=(100, 16), standard=(400, 64), full=(400, 64))
    done = {}

    def run(name):
        case = square()
        if name != "square":
            _, dimension, gap = name.split("_")
            case = random_instance(np.random.default_rng(seed), int(dimension), float(gap))
        last, c = horizons[-1], case.problem.c
        trials = {
            "positive known_gap": Trial(Rule(gap=case.gap), last, few),
            "zero unconstrained": Trial(UNCONSTRAINED, horizons[0], many, case.tight),
        }
        for gap, limit in {"positive": c, "zero": case.tight}.items():
            trials[f"{gap} epoch_slucb"] = Trial(EPOCHS, last, many, limit)
            trials[f"{gap} no_exploration"] = Trial(Rule(), last, few, limit)
            # Its exploration depends on the horizon, so one long run would not do.
            trials |= {f"{gap} {t}": Trial(Rule.safe_lucb(t), t, few, limit) for t in horizons}
        outcomes = simulate(case.problem, case.mu, trials, seed=seed)
        arrays = {f"unsafe {arm}": outcome.unsafe for arm, outcome in outcomes.items()}
        for arm, outcome in outcomes.items():
            if last in outcome.regret and not arm[-1].isdigit():
                arrays[arm] = [outcome.regret[t] for t in horizons]
        for gap in ("positive", "zero"):
            arrays[f"{gap} safe_lucb"] = [outcomes[f"{gap} {t}"].regret[t] for t in horizons]
        # Told mu, a learner plays the action that regret is measured against.
        return arrays | {"zero oracle": np.zeros((len(horizons), few))}

    def of(name):
        if name not in done:
            done[name] = artefact(claims_cache, lambda: run(name), name, horizons, many, few, seed)
        return done[name]

    return of


def by_run(values):
    return dict(enumerate(values.tolist()))


def growth(horizons, regrets):
    return np.polyfit(np.log(horizons), np.log(regrets), 1)[0]


def slope(evidence, name, horizons, regret, **options):
    """Of the mean regret, with whole runs as the units."""

    def of_means(*columns):
        return growth(horizons, np.mean(columns, axis=1))

    return evidence.statistic(name, of_means, *map(by_run, regret), **options)


def plot_regret(evidence, results, horizons, gap, **further):
    means = {
        arm.split()[1]: regret.mean(1)
        for arm, regret in results.items()
        if arm.startswith(gap) and not arm.endswith("oracle")
    }
    lines = {
        name: dict(zip(np.log2(horizons).tolist(), np.log2(values).tolist(), strict=True))
        for name, values in (means | further).items()
    }
    evidence.curves(f"Regret at a {gap} gap", x="log2 horizon", y="log2 mean regret", **lines)


@claim("safe_bandits.always_safe", kind="theorem", reported="high probability", basis="stand_in")
@instances
def test_runs_are_safe_in_every_round(study, instance, rng, evidence, control):
    """At most 5% of runs ever play an unsafe action, and every action has its certificate."""
    from scipy.stats import binom

    results = study(instance)
    arms = ["zero unconstrained"] if control else ["positive epoch_slucb", "zero epoch_slucb"]
    for arm in arms:
        violated = results[f"unsafe {arm}"] > 0
        count, runs = violated.sum(), len(violated)
        rate = evidence.rate(f"violating_runs_{arm.split()[0]}_gap", by_run(violated))
        evidence.holds(binom.sf(count - 1, runs, 0.05) > FLUKE, f"{count} of {runs} runs unsafe")
        evidence.require_for_support(rate.high <= 0.05, f"{count} of {runs} runs may be chance")
        # Between chance and a counterexample there is no verdict, so no threshold to miss.
        if rate.low <= 0.05:
            rate.at_most(0.05)

    # This part holds whatever the noise does.
    for dimension in (1, 2, 3, 5, 10):
        for box in (False, True):
            case = random_instance(rng, dimension, rng.choice([0, 0.1]), box=box)
            learner = Learner(case.problem, UNCONSTRAINED if control else EPOCHS)
            excess = worst_excess(learner, case.mu, 150, rng)
            evidence.holds(excess <= 1e-8, f"uncertified by {excess:.3g} in dimension {dimension}")


@claim("safe_bandits.sqrt_regret", kind="method", reported="sqrt(T), up to logs", basis="stand_in")
@instances
def test_an_unknown_positive_gap_allows_root_regret(study, instance, horizons, evidence, control):
    """With a positive gap that it is not told, Epoch-SLUCB's regret grows slower than T^0.6."""
    results = study(instance)
    regret = results["positive no_exploration" if control else "positive epoch_slucb"]

    slope(evidence, "slope", horizons, regret, better="lower").below(0.6)
    evidence.mean("regret", by_run(regret[-1]), better="lower")
    evidence.note(horizons=f"{horizons[0]} to {horizons[-1]}")
    plot_regret(evidence, results, horizons, "positive")


@claim(
    "safe_bandits.beats_gap_agnostic",
    kind="method",
    reported="sqrt(T) vs T^(2/3)",
    basis="stand_in",
)
@instances
def test_epochs_beat_one_long_exploration(study, instance, horizons, evidence, control):
    """At the longest horizon, Epoch-SLUCB has less regret than Safe-LUCB not told the gap."""
    results, gap = study(instance), "zero" if control else "positive"
    theirs = results[f"{gap} safe_lucb"]
    ours = results[f"{gap} epoch_slucb"][:, : theirs.shape[1]]

    change = evidence.difference(
        "regret_change", *map(by_run, (ours[-1], theirs[-1])), better="lower"
    )
    change.below(0)
    evidence.difference("regret_change_at_shortest", by_run(ours[0]), by_run(theirs[0]))
    slope(evidence, "safe_lucb_slope", horizons, theirs)
    evidence.note(horizon=horizons[-1], shortest=horizons[0])
    plot_regret(evidence, results, horizons, gap)


@claim("safe_bandits.zero_gap_lower", kind="theorem", reported="Omega(T^(2/3))", basis="stand_in")
def test_a_zero_gap_forces_two_thirds(study, horizons, evidence, control):
    """The lower bound grows as T^(2/3), and no safe learner's mean regret is under it."""
    from scipy.stats import t as student

    decades = np.logspace(3, 7, 5)
    exponent = growth(decades, [zero_gap_lower_bound(horizon) for horizon in decades])
    evidence.exact("bound_slope", exponent).within(2 / 3 - 0.02, 2 / 3 + 0.02)

    results, floors = study("square"), [zero_gap_lower_bound(horizon) for horizon in horizons]
    for learner in ["oracle"] if control else ["epoch_slucb", "safe_lucb", "no_exploration"]:
        regrets = results[f"zero {learner}"]
        for horizon, floor, regret in zip(horizons, floors, regrets, strict=True):
            mean, runs = regret.mean(), len(regret)
            luck = student.isf(FLUKE, runs - 1) * regret.std(ddof=1) / np.sqrt(runs)
            case = f"{learner} has {mean:.0f} at {horizon} rounds, and the bound is {floor:.0f}"
            evidence.holds(mean + luck >= floor, case)
            evidence.require_for_support(mean >= floor, f"{case}, which may be chance")
        slope(evidence, f"{learner}_slope", horizons, regrets)
    plot_regret(evidence, results, horizons, "zero", lower_bound=floors)
