"""Provable Explanations for Any-Order Neural Additive Models"""

from itertools import product

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture

table = dataset_fixture("explained_table")

EPSILON = 0.5


@pytest.fixture(scope="module")
def lib():
    """The library, which imports scikit-learn."""
    from paperclaims.impl.interpretability import sufficient_explanations

    return sufficient_explanations


@pytest.fixture(scope="module")
def testbed():
    from paperclaims.fixtures.testbeds import sufficient_explanations

    return sufficient_explanations


@pytest.fixture(scope="module")
def parts(table, scale):
    rows = table.sample(scale.pick(smoke=80, quick=4000, standard=20_000, full=None))
    return [part for part in rows.split(*[1] * scale.pick(smoke=6, quick=20)) if part]


@pytest.fixture(scope="module")
def studies(lib, parts, scale, seed, claims_cache):
    """One for each part, with its own seed and halves. That part leads the held-out half."""
    from paperclaims.fixtures.datasets.sufficient_explanations import arrays

    def study(own):
        rng = np.random.default_rng([seed, own])
        others = [parts[index] for index in rng.permutation(len(parts)) if index != own]
        ordered = [parts[own], *others]
        items = [item for part in ordered for item in part]
        half = np.repeat(np.arange(len(parts)) >= len(parts) // 2, list(map(len, ordered)))
        model = lib.InteractionNAM(
            scale.pick(quick=3, full=4),
            hidden=scale.pick(smoke=(4,), quick=(16,), full=(16, 8)),
            steps=scale.pick(smoke=10, quick=400, full=4000),
            random_state=int(rng.integers(2**31)),
        )
        return lib.Study(model, [item.id for item in items], *arrays(items), half, claims_cache)

    return [study(own) for own in range(len(parts))]


def cases(scale, control, **counts):
    """A control stops at its first counterexample, and must not miss one for want of cases."""
    return range(500 if control else scale.pick(**counts))


def ratio(first, second):
    return first.mean() / second.mean() if second.any() else np.nan


@claim("sufficient_explanations.encodes_implicants", kind="theorem", reported="Sigma_2^P-hard")
def test_sufficient_sets_are_implicants(lib, scale, evidence, rng, control):
    """In the order-3 model of a 3-DNF, a set is sufficient exactly when it is an implicant."""
    for _ in cases(scale, control, smoke=2, quick=20, standard=100):
        n = int(rng.integers(3, 9))
        formula = [
            {int(variable): bool(rng.integers(2)) for variable in rng.permutation(n)[:3]}
            for _ in range(rng.integers(2, 3 * n))
        ]
        inputs = np.array(list(product((False, True), repeat=n)))
        true = np.array([any(all(x[v] == c[v] for v in c) for c in formula) for x in inputs])
        x = rng.choice(inputs[true])
        # The control keeps each literal, as a term of its own.
        encoded = [{v: c[v]} for c in formula for v in c] if control else formula
        question = lib.Question(lib.encode_dnf(encoded), x, lib.Box(np.zeros(n), np.ones(n), True))

        minima = lib.Minima(question)
        implicant = [true[(inputs == x)[:, fixed].all(axis=1)].all() for fixed in inputs]
        sufficient = [minima.suffices(np.flatnonzero(fixed)) for fixed in inputs]
        evidence.holds(sufficient == implicant, f"{formula} at {x}")


@claim("sufficient_explanations.sparse_optimal", kind="theorem", reported="proved")
def test_the_sparse_algorithm_is_minimum(lib, testbed, scale, evidence, rng, control):
    """Its set suffices, is as small as brute force finds, and costs 2^size queries a component."""
    for case in cases(scale, control, smoke=2, quick=25, standard=100):
        question = testbed.sparse_question(rng)
        found, n = lib.sparse_explanation(question), len(question.x)
        kept = lib.deletion(lib.Minima(question).suffices, range(n)) if control else found.features

        solver = lib.Minima(question, lib.milp_minimum)
        network, box = question.network, question.box.fixing(kept, question.x)
        sound = lib.milp_stays_above(network.terms, box, -network.bias)
        smallest = lib.brute_force(solver.suffices, n)
        cheap = found.queries <= sum(2 ** len(component) for component in solver.components)
        evidence.holds(
            sound and cheap and len(kept) == len(smallest), f"case {case}: {kept} or {smallest}"
        )


@claim("sufficient_explanations.strong_optimal", kind="theorem", reported="proved")
def test_sorting_terms_is_minimum(lib, testbed, scale, evidence, rng, control):
    """No fewer terms are strongly sufficient, and a whole-network MILP accepts their features."""
    for case in cases(scale, control, smoke=2, quick=25, standard=100):
        question = testbed.overlapping_question(rng)
        network = question.network
        values = np.array([term(question.x) for term in network.terms])
        found = lib.strong_explanation(question, np.argsort(-abs(values)) if control else None)

        floors = [lib.milp_minimum([term], question.box) for term in network.terms]
        sets = np.array(list(product((False, True), repeat=len(values))))
        strong = sets[network.bias + np.where(sets, values, floors).sum(axis=1) > 0]
        listed = found.terms in [tuple(np.flatnonzero(kept)) for kept in strong]
        box = question.box.fixing(found.features, question.x)
        sound = lib.milp_stays_above(network.terms, box, -network.bias)
        fewest = len(found.terms) == strong.sum(axis=1).min()
        evidence.holds(listed and sound and fewest, f"case {case}: terms {found.terms}")


@claim("sufficient_explanations.smaller", kind="method", reported="significantly", version=2)
def test_explanations_are_smaller(studies, parts, table, scale, evidence, control):
    """They have over 5% fewer features than deletion in order of sensitivity leaves."""
    count = scale.count(smoke=6, quick=1000, standard=2000)
    # Sizes vary more between fitted models than between rows, so the models are the units.
    sizes, fits = {}, {}
    for fit, study in enumerate(studies[:count]):
        share = min(len(parts[fit]), max(count // len(parts), 1))
        fits |= dict.fromkeys(study.ids[:share], fit)
        for method, by_row in study.sizes(share, EPSILON).items():
            sizes.setdefault(method, {}).update(by_row)
    ours, theirs = sizes["sensitivity" if control else "sparse"], sizes["sensitivity"]

    evidence.note(epsilon=EPSILON, features=studies[0].rows.shape[1])
    empty = {i: None if size is None else size == 0 for i, size in ours.items()}
    evidence.rate("empty", empty, clusters=fits)
    evidence.require(any(theirs.values()), "every explanation is empty at this epsilon")
    evidence.statistic("size_ratio", ratio, ours, theirs, better="lower", clusters=fits).below(0.95)
    evidence.statistic("ratio_to_index_order", ratio, ours, sizes["index"], clusters=fits)
    for method, by_row in sizes.items():
        evidence.mean(f"size_{method}", by_row, clusters=fits)

    lines = {method: {} for method in sizes}
    for epsilon in scale.pick(
        smoke=(0.5, 1), quick=(0.25, 0.5, 1), standard=(0.1, 0.25, 0.5, 1, 2)
    ):
        for method, by_row in studies[0].sizes(max(count // 25, 1), epsilon).items():
            if known := [size for size in by_row.values() if size is not None]:
                lines[method][epsilon] = np.mean(known)
    evidence.curves("Size of explanations", x="epsilon", y="features", **lines)


@claim("sufficient_explanations.faster", kind="method", reported="significantly")
def test_explanations_are_faster(studies, table, scale, evidence, control):
    """With all its minimisations, it takes under half the CPU time of deletion by MILP."""
    count = scale.count(smoke=2, quick=8, standard=16, full=100)
    cap = scale.pick(smoke=0.05, quick=0.5, standard=1, full=600)
    seconds = studies[0].timings(count, EPSILON, cap)
    ours, stopped = (
        seconds["milp" if control else "sparse"],
        sum(filter(None, seconds["stopped"].values())),
    )

    evidence.note(epsilon=EPSILON, deletion_stopped=f"{stopped:.0f} of {len(ours)}, after {cap} s")
    share = evidence.statistic("cpu_time_ratio", ratio, ours, seconds["milp"]).below(0.5)
    evidence.mean("sparse_seconds", ours)
    evidence.mean("milp_seconds", seconds["milp"])
    # Stopping the baseline understates its time, which can support the claim but not refute it.
    evidence.require(control or not stopped or share.high < 0.5, "deletion was stopped too early")


@claim("sufficient_explanations.more_accurate", kind="method", reported="much higher", version=2)
def test_interactions_beat_a_plain_additive_model(studies, table, evidence, rng, control):
    """Held-out accuracy is over two points above a plain model's with as many weights."""
    splits = [study.with_additive_labels(rng) if control else study for study in studies[:4]]

    def correct(arm):
        """Averaged over splits, so that little depends on any one."""
        found = [study.correct(arm) for study in splits]
        return {row: np.mean([one[row] for one in found]) for row in found[0]}

    ours, plain = correct("interactions"), correct("plain")
    evidence.difference("accuracy_gain", ours, plain, better="higher").above(0.02)
    evidence.mean("accuracy", ours, better="higher")
    evidence.mean("plain_accuracy", plain)
    if not control:
        evidence.mean("dense_accuracy", correct("dense"))
