"""Safety certificates from order structure"""

from dataclasses import replace
from time import perf_counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paperclaims import claim, role_fixture
from paperclaims.fixtures.testbeds import monotone_barriers as testbed
from paperclaims.impl.control import monotone_barriers as mb
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.progress import track

dynamics = role_fixture(
    "dynamics", lambda spec, cache, **options: testbed.load_systems(spec), optional=True
)
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
FAMILIES = {
    "oscillators": (testbed.oscillator_ring, [10, 30, 100, 300, 1000, 3000, 13_659]),
    "traffic": (testbed.traffic_chain, [10, 30, 100, 300, 1000]),
}


def own_systems(dynamics, evidence, *, controlled):
    if not dynamics:
        pytest.skip("give your own systems with --claims-role=dynamics=module:function")
    systems = [s for s in dynamics.systems if (s.controls is not None) == controlled]
    if not systems:
        pytest.skip(f"{dynamics.name} has no system {'with' if controlled else 'without'} controls")
    evidence.basis = "real"
    evidence.note(dynamics=dynamics.name)
    return systems


@claim("monotone_barriers.complete", kind="theorem", reported="equivalence", basis="exact")
@settings(max_examples=200, deadline=None)
@given(draws=GENERATORS, safe=st.booleans())
def test_safe_exactly_when_a_monotone_barrier_exists(evidence, control, draws, safe):
    """The constructed barrier passes the checker exactly when exhaustive search finds safety."""
    lattice = testbed.Lattice.random(draws, safe=safe, monotone=not control)
    assert bool(mb.check(mb.lattice_candidate(lattice.system), lattice.system)) == safe


@claim("monotone_barriers.cells_sound", kind="theorem", reported="formal", basis="exact")
def test_corners_certify_whole_cells(evidence, scale, rng, control):
    """Whatever the corner checks accept is a barrier at every point, under every disturbance."""
    tried, accepted = scale.pick(smoke=300, quick=1000, standard=3000, full=30_000), 0
    for index in range(tried):
        lattice = testbed.Lattice.random(rng, safe=index % 2 == 0)
        system, (network, low, high) = lattice.system, lattice.candidate(rng)
        if (
            mb.centres_accept(network, low, high, system)
            if control
            else mb.check(network.on_cells(low, high), system)
        ):
            accepted += 1
            evidence.holds(lattice.has_barrier(network) and lattice.is_safe(), f"lattice {index}")
    evidence.require(accepted, "no candidate was accepted")
    evidence.note(candidates=tried)


@claim("monotone_barriers.universal", kind="theorem", reported="universal", basis="exact")
@settings(max_examples=100, deadline=None)
@given(draws=GENERATORS, size=st.integers(1, 5), count=st.integers(2, 30))
def test_the_network_is_monotone_and_interpolates(evidence, control, draws, size, count):
    """Any parameters keep order, and some pass through any monotone data, to 1e-9."""
    network = mb.MonotoneNetwork(draws.normal(size=(3, 4, size)), draws.normal(size=(3, 4)))
    lower = draws.normal(size=(50, size))
    assert (network(lower) <= network(lower + draws.exponential(size=lower.shape))).all()

    x, noise = draws.integers(20, size=(count, size)) / 10, draws.normal(size=count)
    y = np.array([noise[(x <= state).all(axis=1)].max() for state in x])
    fitted = best_max_only_fit(x, y) if control else mb.MonotoneNetwork.through(x, y)
    assert np.abs(fitted(x) - y).max() <= 1e-9


def best_max_only_fit(x, y):
    """One group, with the highest plane under the data at each point: exact if any group is."""
    from scipy.optimize import linprog

    rows, bounds = np.c_[x, np.ones(len(x))], [(0, None)] * x.shape[1] + [(None, None)]
    planes = np.array([linprog(-row, A_ub=rows, b_ub=y, bounds=bounds).x for row in rows])
    return mb.MonotoneNetwork(planes[None, :, :-1], planes[None, :, -1])


def queries_grow_linearly(systems, evidence, control):
    outcomes, seconds = [], []
    for system in track(systems, "certifying"):
        start = perf_counter()
        outcomes.append(mb.certify(system))
        seconds.append(perf_counter() - start)
    sizes = np.array([system.size for system in systems])
    ours = np.log10([max(outcome.queries, 1) for outcome in outcomes])
    # The kindest grid: a Lipschitz constant of 1, and a margin of a quarter of the longest side.
    domains = [system.domain for system in systems]
    grid = np.array([mb.lipschitz_grid_log10(d, 1, (d.high - d.low).max() / 4) for d in domains])

    evidence.exact("certified", np.mean(list(map(bool, outcomes))), better="higher").at_least(1)
    largest = sizes.argmax()
    evidence.exact("states_of_largest", sizes[largest])
    evidence.exact("queries_of_largest", outcomes[largest].queries, better="lower")
    evidence.exact("seconds_of_largest", seconds[largest])
    evidence.exact("log10_grid_queries_of_largest", grid[largest])
    evidence.samples(outcome={index: outcome.reason for index, outcome in enumerate(outcomes)})
    evidence.require_for_support(len(set(sizes)) > 1, "a slope needs systems of several sizes")
    if len(set(sizes)) > 1:
        columns = (dict(enumerate(c)) for c in (np.log10(sizes), grid if control else ours))
        evidence.slope("query_slope", *columns).at_most(1.1)
        line = {np.log10(size): ours[sizes == size].mean() for size in np.unique(sizes)}
        evidence.curves("Simulator queries", x="log10 states", y="log10 queries", ours=line)


@claim(
    "monotone_barriers.linear_queries",
    kind="method",
    basis="stand_in",
    reported="13,659 oscillator and 1,000 traffic states",
)
@pytest.mark.parametrize("family", [*FAMILIES, "own"])
def test_queries_grow_at_most_linearly(family, dynamics, scale, evidence, rng, control):
    """Every system is certified, and log queries rise by at most 1.1 per log state."""
    if family == "own":
        systems = own_systems(dynamics, evidence, controlled=False)
    else:
        make, sizes = FAMILIES[family]
        systems = [make(size, rng) for size in sizes * scale.count(smoke=1, quick=4, standard=20)]
    queries_grow_linearly(systems, evidence, control)


@claim("monotone_barriers.learns", kind="method", basis="stand_in", reported="qualitative")
def test_the_network_is_learnt_where_no_box_works(scale, seed, claims_cache, evidence, control):
    """Training and refinement certify most systems whose safe region cannot be a box."""
    count = scale.count(smoke=2, quick=20, standard=60, full=500)
    recipe = mb.Recipe(groups=1 if control else 4)
    with_baseline = scale.name in ("standard", "full")

    def build():
        draws = np.random.default_rng(seed)
        systems = [testbed.random_swap(draws) for _ in range(count)]
        outcomes = [mb.certify(system, recipe) for system in track(systems, "learning barriers")]
        found = {
            "cells": [len(o.certificate.low) if o else 0 for o in outcomes],
            "queries": [o.queries for o in outcomes],
        }
        if with_baseline and not control:
            found["sampled"] = [sampled_outcome(system, seed) for system in systems]
        return found

    found = artefact(claims_cache, build, count, seed, control, with_baseline)
    cells = {index: int(number) for index, number in enumerate(found["cells"])}
    evidence.rate("certified", {i: n > 0 for i, n in cells.items()}, better="higher").above(0.5)
    evidence.mean("queries", dict(enumerate(found["queries"].tolist())), better="lower")
    if any(cells.values()):
        evidence.note(cells=f"{min(filter(None, cells.values()))} to {max(cells.values())}")
    if "sampled" in found:
        for name, column in zip(("accepted", "false"), found["sampled"].T.tolist(), strict=True):
            evidence.rate(f"sampled_network_{name}", dict(enumerate(column)))


def sampled_outcome(system, seed):
    """Whether sampling accepts an unconstrained network, and a fine grid then refutes it."""
    from paperclaims.impl.threads import one_thread

    with one_thread():
        barrier, accepted = mb.sampled_barrier(system, seed=seed)
        points = np.indices((251, 251)).reshape(2, -1).T / 200
        return accepted, accepted and not mb.centres_accept(barrier, points, points, system)


@claim("monotone_barriers.synthesis", kind="method", basis="stand_in", reported="qualitative")
@pytest.mark.parametrize("family", ["metering", "junction", "own"])
def test_synthesised_control_is_safe(family, dynamics, scale, seed, evidence, rng, control):
    """The checker passes each controller, and none of its 1,000 disturbed rollouts turns unsafe."""
    if family == "own":
        plants = own_systems(dynamics, evidence, controlled=True)
    elif family == "metering":
        plants = [testbed.metered_chain(scale.pick(smoke=5, quick=50, standard=1000), rng)]
    else:
        plants = [testbed.junction(rng) for _ in range(scale.count(smoke=1, quick=3, standard=20))]
    solved = [(plant, proof) for plant in plants if (proof := mb.synthesise(plant).certificate)]
    evidence.exact("synthesised", len(solved) / len(plants), better="higher")
    evidence.require(solved, "no controller was found")

    refused = violations = 0
    for plant, found in solved:
        proof = replace(found, inputs=np.zeros_like(found.inputs)) if control else found
        refused += not mb.check(proof, plant)
        # A user's step gives only the largest disturbance.
        noisy = plant if family == "own" else testbed.disturbed(plant, rng)
        policy = (lambda x, zero=proof.inputs[:1]: zero.repeat(len(x), 0)) if control else None
        violations += mb.count_violations(noisy, policy or proof.control, seed=seed)
    evidence.exact("refused_by_checker", refused, better="lower").at_most(0)
    evidence.exact("violations", violations, better="lower").at_most(0)
    evidence.note(plants=len(plants), states=max(plant.size for plant in plants), steps=100)
