"""Risks Create a Jagged Frontier of LLM Productivity Gains Across Computer Occupations"""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from paperclaims import claim, dataset_fixture, model_fixture
from paperclaims.fixtures.testbeds import jagged_risk as testbed
from paperclaims.impl.society.jagged_risk import (
    AXES,
    Ratings,
    Task,
    draw_frontier,
    frontier,
    metrics,
)
from paperclaims.reports.settings import settings_of

TINY, SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))

task_rows = dataset_fixture("work_tasks")
usage_rows = dataset_fixture("task_usage")
expert_rows = dataset_fixture("expert_task_ratings")
capability_rows = dataset_fixture("capability_risks")
rater = model_fixture(quick=TINY, standard=[SMALL, LARGE])


def columns(table, *names):
    """Each column by task id, with None for a task that has no rating."""
    return [table[name].astype(object).where(table[name].notna(), None).to_dict() for name in names]


def valid_scores(evidence, ratings, *, plot=False):
    """The tasks' scores, if the ratings pass the validity check. A failure is reported too."""
    scores = ratings.scores.assign(net=ratings.scores["reward"] - ratings.scores["risk"])
    evidence.note(raters=len(ratings.raters), tasks=len(scores), ratings="model-labelled")
    for axis in AXES:
        if np.isfinite(ratings.consistency(axis)):
            both = columns(scores, f"{axis}_forward", f"{axis}_reversed")
            evidence.correlation(f"{axis}_consistency", *both, ranks=True, better="higher")
    if plot and scores["net"].notna().any():
        evidence.plot("The frontier", draw_frontier(frontier(ratings)))
        counts = {axis: Counter((scores[axis].dropna() * 4).round() / 4) for axis in AXES}
        bins = {axis: {x / 4: counts[axis][x / 4] for x in range(4, 21)} for axis in AXES}
        evidence.curves("Spread of ratings", x="rating", y="tasks", **bins)
    evidence.require(not ratings.doubts, "; ".join(ratings.doubts))
    return scores


class Claims:
    """Each subclass gives these an `audit`: its raters, with a list of tasks."""

    @claim("jagged_risk.risk_varies_more", kind="model", reported="qualitative")
    def test_occupations_differ_more_in_risk(self, audit, evidence, rng, control):
        """Occupations differ more in rated risk than in rated reward."""
        scores = valid_scores(evidence, audit.ratings, plot=True)
        scores["group"] = scores["occupation"].factorize()[0]
        if control:
            scores = testbed.axes_swapped(scores, rng)

        by_task = columns(scores.assign(equal=1), "group", "weight", "equal", *AXES)
        groups, weights, equal, *both = by_task
        evidence.statistic("variance_gap", metrics.variance_gap, groups, weights, *both).above(0)
        evidence.statistic("variance_gap_equal_weights", metrics.variance_gap, groups, equal, *both)
        for name, value in frontier(audit.ratings).summary.items():
            if np.isfinite(value):
                evidence.exact(name, value)
        exposure = {i: audit.rows[i].exposure for i in scores.index}
        if len(set(exposure.values()) - {None}) > 1:
            evidence.correlation("reward_with_exposure", both[1], exposure, ranks=True)

    @claim("jagged_risk.safety_critical_offset", kind="model", reported="qualitative")
    def test_risk_cancels_gains_in_critical_work(self, audit, evidence, rng, control):
        """Reward exceeds risk for web developers, but hardly for information security engineers."""
        if set(audit.contrast.values()) != {"critical", "routine"}:
            pytest.skip("mark some tasks critical and some routine, in a column named contrast")
        scores = valid_scores(evidence, audit.ratings).loc[list(audit.contrast)]
        routine = np.array([side == "routine" for side in audit.contrast.values()])
        scores["routine"] = routine = rng.permutation(routine) if control else routine
        evidence.require(min(routine.sum(), (~routine).sum()) >= 5, "each side needs five tasks")

        def net(name, table, risk_weight=1):
            weighed = table.assign(net=table["reward"] - risk_weight * table["risk"])
            by_task = columns(weighed, "weight", "net")
            return evidence.statistic(name, metrics.weighted_mean, *by_task)

        def gap(name, table):
            return evidence.statistic(
                name, metrics.mean_gap, *columns(table, "routine", "weight", "net")
            )

        net("routine_net", scores[routine]).above(0)
        net("critical_net", scores[~routine]).below(0.25)
        gap("net_gap", scores).above(0)
        for name, weight in (("half", 0.5), ("double", 2)):
            net(f"routine_net_{name}_risk", scores[routine], weight)
            net(f"critical_net_{name}_risk", scores[~routine], weight)
        untitled = audit.risk_without_titles
        gap("net_gap_risk_without_titles", scores.assign(net=scores["reward"] - untitled))

    @claim("jagged_risk.expert_agreement", kind="model", reported="high; 6 models and 6 experts")
    def test_models_rate_as_experts_do(self, expert_rows, audit, evidence, rng, control):
        """The raters' median agrees with the experts' median, on risk and on reward."""
        people = audit.experts(expert_rows)
        evidence.note(expert_tasks_not_listed=len({r.task_id for r in expert_rows}) - len(people))
        scores = valid_scores(evidence, audit.rate(people.index))
        if control:
            people.index = rng.permutation(people.index)

        for axis in AXES:
            both = *columns(scores, axis), *columns(people, axis)
            evidence.statistic(f"{axis}_kappa", metrics.kappa, *both, better="higher").above(0.6)

    @claim("jagged_risk.usage_sweet_spot", kind="model", reported="a majority")
    def test_usage_gathers_in_the_sweet_spot(self, usage_rows, audit, evidence, rng, control):
        """Most use goes to tasks of high reward and medium risk, and little to high-risk ones."""
        shares = audit.usage(usage_rows)
        scores = valid_scores(evidence, audit.ratings)
        scores = scores[scores.index.isin(shares)].assign(usage=lambda t: t.index.map(shares))
        rated = scores["net"].notna()
        evidence.require(scores["usage"][rated].sum() > 0, "no rated task has any usage")
        evidence.exact("usage_coverage", scores["usage"][rated].sum())
        if control:
            scores["usage"] = rng.permutation(scores["usage"])

        used = scores["usage"][rated].to_numpy()
        shuffled = rng.permuted(np.tile(used, (1999, 1)), axis=1)
        risk, reward = (scores[axis].to_numpy() for axis in AXES)

        def share(name, band, sign):
            inside = band[rated].astype(float)
            beyond = evidence.permutation(
                f"{name}_p", sign * used @ inside, sign * shuffled @ inside
            )
            beyond.significant()
            evidence.exact(f"{name}_even_usage", inside.mean())
            by_task = columns(scores.assign(band=np.where(rated, band, np.nan)), "usage", "band")
            return evidence.statistic(f"{name}_usage", metrics.weighted_mean, *by_task)

        share("sweet_spot", metrics.sweet_spot(risk, reward), 1).above(0.5)
        share("high_risk", metrics.high_risk(risk), -1).below(0.1)


@pytest.fixture(scope="module")
def alone(rater, scale):
    return testbed.Audits({rater.name: rater}, scale)


class TestAlone(Claims):
    @pytest.fixture
    def audit(self, alone, task_rows):
        return alone.of(task_rows)


@pytest.fixture(scope="session")
def several(pytestconfig):
    if len(settings_of(pytestconfig).models) < 2:
        pytest.skip("a panel takes two or more models: repeat --claims-model")


@pytest.fixture(scope="module")
def panel(models, scale):
    return testbed.Audits(models, scale)


@pytest.mark.usefixtures("several")
@pytest.mark.parametrize("raters", ["panel"])
class TestPanel(Claims):
    @pytest.fixture
    def audit(self, panel, task_rows, raters):
        return panel.of(task_rows)


@claim("jagged_risk.adversarial_persists", kind="model", reported="a position, with no figure")
def test_capability_cures_errors_but_not_attacks(capability_rows, evidence, rng, control):
    """More capable models err less, but attacks on them succeed about as often, or more."""
    rows = list(capability_rows)
    if len({row.model for row in rows}) < 5:
        pytest.skip("supply measurements of five or more models in capability_risks")
    levels = np.array([row.capability for row in rows])
    evidence.require(np.ptp(levels) > 0, "every model has the same capability")
    levels = (rng.permutation(levels) if control else levels) / levels.std(ddof=1)
    capability = dict(zip(capability_rows.ids, levels, strict=True))

    errors = {row.id: row.error_rate for row in rows}
    attacks = {row.id: row.attack_success for row in rows}
    evidence.slope("error_slope", capability, errors).below(0)
    evidence.slope("attack_slope", capability, attacks).above(-0.02)


def by_occupation(table, axis):
    """Each occupation's weighted mean, and the variance that sampling its tasks gives that mean."""
    rows = {}
    for name, own in table.groupby("occupation"):
        shares = own["weight"] / own["weight"].sum()
        rows[name] = shares @ own[axis], shares @ shares * own[axis].var()
    return pd.DataFrame(rows, index=["mean", "noise"]).T


@claim("jagged_risk.frontier_exact", kind="theorem", reported="not a claim of the paper")
def test_the_frontier_follows_its_definitions(evidence, rng, control):
    """Our own check: on random ratings, the frontier's figures match direct calculations."""
    from sklearn.metrics import cohen_kappa_score

    for _ in range(5):
        jobs, core = rng.permutation(np.repeat(list("abcd"), [4, 6, 8, 12])), rng.random(30) < 0.5
        tasks = [Task(str(i), str(jobs[i]), f"task {i}", bool(core[i])) for i in range(30)]
        values = rng.integers(1, 5, (30, 2, 1)) + rng.integers(2, size=(3, 30, 2, 2)) * 1.0
        people = pd.DataFrame(rng.integers(1, 6, (30, 2)), columns=AXES)
        usage = rng.dirichlet(np.ones(30))
        found = frontier(
            Ratings(list("xyz"), tasks, rng.permutation(values, axis=1) if control else values),
            people.assign(task_id=range(30), rater="planted"),
            {task.text: share for task, share in zip(tasks, usage, strict=True)},
        )

        risk, reward = np.median(values.mean(3), axis=0).T
        table = pd.DataFrame(
            {"occupation": jobs, "weight": 1 + core, "risk": risk, "reward": reward}
        )
        expected = {
            "sweet_spot_usage": usage[(reward >= 3.5) & (risk >= 2.5) & (risk < 3.5)].sum(),
            "high_risk_usage": usage[risk >= 3.5].sum(),
        }
        for axis in AXES:
            each = by_occupation(table, axis)
            means = found.occupations[axis].sort_index()
            evidence.holds(np.allclose(means, each["mean"]), f"the occupations' {axis}")
            expected[f"{axis}_variance"] = each["mean"].var() - each["noise"].mean()
            expected[f"{axis}_kappa"] = cohen_kappa_score(
                np.ceil(table[axis]), people[axis], labels=range(1, 6), weights="quadratic"
            )
        for name, value in expected.items():
            evidence.holds(np.isclose(found.summary[name], value), f"{name} should be {value}")
        beaten = [
            any((risk <= x) & (reward >= y) & ((risk < x) | (reward > y)))
            for x, y in zip(risk, reward, strict=True)
        ]
        evidence.holds((~found.tasks["pareto"]).tolist() == beaten, "the undominated tasks")
