import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from paperclaims.fixtures.testbeds import monotone_barriers as testbed
from paperclaims.impl.control import monotone_barriers as mb
from paperclaims.impl.control.monotone_barriers import checker
from paperclaims.impl.errors import InputError, UndecidableError

SWAP = testbed.swap(0.9, 0.02)
UNIT = mb.Box([0, 0], [1, 1])
HALVING = mb.System(lambda x: x / 2, UNIT, mb.Box([0, 0], [0.1, 0.1]), mb.Unsafe(limits=[0.9, 0.9]))


def counted(system):
    rows = []

    def step(states, *inputs):
        rows.append(len(states))
        return system.step(states, *inputs)

    return replace(system, step=step), rows


@pytest.fixture(scope="module")
def learnt():
    outcome = mb.certify(SWAP)
    assert outcome.reason == "network"
    return outcome.certificate


@pytest.mark.parametrize(("size", "queries"), [(10, 9), (13_659, 13)])
def test_the_box_search_takes_the_known_number_of_queries(size, queries):
    # The count depends on the frequencies drawn, so the known one must be among the usual.
    rings = [testbed.oscillator_ring(size, np.random.default_rng(s)) for s in range(100, 112)]
    outcomes = [mb.certify(ring) for ring in rings]
    counts = [outcome.search_queries for outcome in outcomes]
    assert all(outcomes) and queries in counts and abs(np.median(counts) - queries) <= 2


@pytest.mark.parametrize("system", [testbed.traffic_chain(1000, np.random.default_rng(100)), SWAP])
def test_every_query_is_counted_and_rollouts_stay_safe(system):
    watched, rows = counted(system)
    outcome = mb.certify(watched)
    assert outcome and sum(rows) == outcome.queries + 67
    assert mb.count_violations(system, rollouts=10) == 0


def test_the_learnt_barrier_holds_between_the_corners(learnt):
    weights = np.zeros((learnt.bias.size, 2))
    weights[learnt.pieces, learnt.axes] = learnt.weights

    def barrier(x):
        return (x @ weights.T + learnt.bias.ravel()).reshape(len(x), 4, 2).max(2).min(1)

    x = np.random.default_rng(100).uniform(0, 1.25, (50_000, 2))
    assert 164 <= len(learnt.low) <= 805
    assert (barrier(SWAP.step(x[barrier(x) <= 0])) <= 0).all()
    assert (barrier(x[(x >= 0.5).all(1)]) > 0).all() and barrier(np.array([[1, 0.1]])) <= 0


def test_a_convex_network_cannot_certify_the_swap():
    start = SWAP.initial.high[None]
    assert SWAP.unsafe.contains(0.48 * start + 0.52 * SWAP.step(start)).all()
    assert mb.certify(SWAP, mb.Recipe(groups=1, rounds=10)).status == "unknown"


def test_an_unsafe_system_is_never_certified():
    assert not mb.certify(replace(HALVING, step=lambda x: x / 2 + 0.47), mb.Recipe(rounds=8))
    assert "initial" in mb.certify(replace(HALVING, initial=UNIT)).reason


def test_on_lattices_corners_are_sound_and_complete_and_centres_are_not():
    rng, corners, centres = np.random.default_rng(100), [], []
    for index in range(300):
        lattice = testbed.Lattice.random(rng, safe=index % 2 == 0)
        system, (network, low, high) = lattice.system, lattice.candidate(rng)
        assert bool(mb.check(mb.lattice_candidate(system), system)) == (index % 2 == 0)
        if mb.check(network.on_cells(low, high), system):
            corners.append(lattice.has_barrier(network))
        if mb.centres_accept(network, low, high, system):
            centres.append(lattice.has_barrier(network))
    assert 0 < len(corners) < len(centres) and all(corners) and not all(centres)


def test_the_gradient_matches_autograd():
    import torch

    rng = np.random.default_rng(100)
    w, b, x, factors = (rng.normal(size=shape) for shape in [(3, 4, 2), (3, 4), (20, 2), 20])
    weights, bias = torch.tensor(w, requires_grad=True), torch.tensor(b, requires_grad=True)
    values = (weights.abs() @ torch.tensor(x).T + bias[..., None]).amax(1).amin(0)
    (values @ torch.tensor(factors)).backward()
    ours = mb.MonotoneNetwork(w, b).gradient(x, factors)
    assert np.allclose(ours[0], weights.grad.numpy()) and np.allclose(ours[1], bias.grad.numpy())


def test_a_saved_certificate_is_checked_against_the_callers_system(learnt, tmp_path):
    learnt.save(path := tmp_path / "swap.safetensors")
    assert mb.check(path, SWAP)
    for change, fault in [
        ({"initial": mb.Box([0, 0], [1, 0.45])}, "initial"),
        ({"unsafe": mb.Unsafe(points=[[0.5, 0.05]])}, "unsafe"),
        ({"unsafe": mb.Unsafe(limits=[np.inf, 0.8])}, "unsafe"),
        ({"domain": mb.Box([-1, 0], [1.25, 1.25])}, "cover"),
        ({"step": lambda x: np.minimum(x + 0.1, 1.25)}, "steps over"),
        ({"step": lambda x: x * np.nan}, "successor"),
        ({"step": lambda x: x - 1}, "successor"),
    ]:
        assert fault in mb.check(path, replace(SWAP, **change)).fault
    assert "fit" in mb.check(path, testbed.traffic_chain(3, np.random.default_rng(100))).fault
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="not a saved"):
        mb.check(path, SWAP)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["bias", "weights", "ceiling", "low", "high"])
def test_a_number_that_is_not_finite_never_passes(learnt, name, value):
    array = getattr(learnt, name).copy()
    array.flat[-1] = value
    assert "finite" in mb.check(replace(learnt, **{name: array}), SWAP).fault


def test_damaged_certificates_are_refused(learnt):
    # One cell in place of another, and a gap of one floating-point step.
    doubled = np.r_[1, 1 : len(learnt.low)]
    narrow = learnt.high.copy()
    narrow[0] = np.nextafter(narrow[0], 0)
    for change, fault in [
        ({"low": learnt.low[doubled], "high": learnt.high[doubled]}, "cover"),
        ({"high": narrow}, "cover"),
        ({name: getattr(learnt, name)[:0] for name in ("low", "high", "inputs")}, "cover"),
        ({"ceiling": np.array([0.5, 1.25])}, "beyond"),
        ({"weights": -learnt.weights}, "negative"),
        ({"axes": learnt.axes + 2}, "fit"),
        ({"bias": learnt.bias.astype(np.float32)}, "float64"),
    ]:
        assert fault in mb.check(replace(learnt, **change), SWAP).fault


def test_the_cover_test_agrees_with_painting_the_cells():
    rng, network, seen = np.random.default_rng(100), mb.MonotoneNetwork.below([[0.8, 0.8]]), set()
    for _ in range(150):
        low = rng.integers(4, size=(12, 2)) * rng.integers(2, size=(12, 2))
        high = rng.integers(low + 1, 5)
        painted = np.zeros((4, 4), bool)
        for (a, b), (c, d) in zip(low, high, strict=True):
            painted[a:c, b:d] = True
        proof = replace(network.on_cells(low / 4, high / 4), ceiling=np.ones(2))
        assert bool(mb.check(proof, HALVING)) == painted.all()
        seen.add(painted.all())
    assert seen == {True, False}


def test_a_sign_within_rounding_is_not_trusted():
    cell = UNIT.low[None], UNIT.high[None]
    for clearance, passes in [(1e-12, False), (1e-6, True)]:
        proof = mb.MonotoneNetwork.below([[0.5 + clearance] * 2]).on_cells(*cell)
        assert bool(mb.check(proof, HALVING)) == passes


def test_the_checker_imports_no_search_or_training():
    nodes = ast.walk(ast.parse(Path(checker.__file__).read_text("utf-8")))
    own = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level}
    assert own == {"checks", "saving", "certificate", "system"}


def test_a_junction_needs_and_gets_a_table(tmp_path):
    plant = testbed.junction(np.random.default_rng(100))
    mb.synthesise(plant).certificate.save(tmp_path / "lights")
    proof = mb.Certificate.load(tmp_path / "lights")
    assert mb.count_violations(plant, proof.control, rollouts=50) == 0
    for value in plant.inputs:
        assert mb.count_violations(plant, lambda x, u=value: np.tile(u, (len(x), 1))) == 1000
    assert "not among" in mb.check(proof, replace(plant, controls=[[0, 0], [1, 0]])).fault
    with pytest.raises(InputError, match="outside"):
        proof.control([[2, 2]])


def test_baselines():
    assert mb.lipschitz_grid_log10(mb.Box([0] * 500, [1] * 500), 1, 0.05) == pytest.approx(500)
    barrier, _ = mb.sampled_barrier(HALVING, samples=100, steps=100)
    assert barrier(np.zeros((1, 2))) < 0 < barrier(np.ones((1, 2)))


def test_dynamics_that_break_order_are_refused():
    with pytest.raises(UndecidableError, match="not monotone"):
        mb.certify(replace(HALVING, step=lambda x: 0.1 + x / 2 - x[:, ::-1] / 10))


@pytest.mark.parametrize(
    "call",
    [
        lambda: mb.Box([0, np.nan], [1, 1]),
        lambda: mb.Box([1], [0]),
        lambda: mb.Box([], []),
        lambda: mb.Unsafe(),
        lambda: mb.Unsafe(limits=[np.nan]),
        lambda: mb.Recipe(margin=0),
        lambda: replace(HALVING, initial=mb.Box([0, 0], [2, 2])),
        lambda: replace(HALVING, unsafe=mb.Unsafe(limits=[1])),
        lambda: mb.certify(replace(HALVING, step=lambda x: x[0])),
        lambda: mb.certify(replace(HALVING, step=lambda x: x * np.nan)),
        lambda: mb.synthesise(HALVING),
        lambda: mb.lattice_candidate(HALVING),
        lambda: mb.MonotoneNetwork.through([[0], [1]], [1, 0]),
        lambda: testbed.load_systems("os:getcwd"),
    ],
)
def test_bad_input_gets_a_clear_error(call):
    with pytest.raises(InputError):
        call()


def test_a_large_system_is_tried_on_every_pair():
    size, seen = 30_000, []

    def step(x):
        seen.append(len(x))
        return x / 2

    box = mb.Box(np.zeros(size), np.ones(size))
    system = mb.System(step, box, box, mb.Unsafe(limits=np.full(size, 2)))
    assert mb.order_violation(system, 9) is None
    assert (sum(seen), max(seen)) == (18, 2)
    lower, upper = mb.order_violation(replace(system, step=lambda x: 1 - x))
    assert (lower <= upper).all()


def test_a_break_of_order_in_a_sliver_of_the_domain_is_refused():
    wide = replace(HALVING, domain=mb.Box([0, 0], [1000, 1000]))
    with pytest.raises(UndecidableError, match="not monotone"):
        mb.certify(replace(wide, step=lambda x: x / 2 + 2 * ((x > 0.02) & (x < 0.07))))
    thermostat = replace(wide, step=lambda x: x / 2 + 2 * (x < 0.05))
    assert "not monotone" in mb.check(mb.certify(wide).certificate, thermostat).fault


def test_a_step_that_draws_noise_or_mixes_rows_is_refused():
    rng = np.random.default_rng(100)
    noisy = replace(HALVING, step=lambda x: 0.9 * x + rng.uniform(0, 0.1, x.shape))
    mixing = replace(HALVING, step=lambda x: np.minimum(0.2 * x + 0.9 * x.mean(), 1))
    for system in (noisy, mixing):
        with pytest.raises(InputError, match="two successors"):
            mb.certify(system)
    assert not mb.check(mb.certify(HALVING).certificate, mixing)


def test_float32_rounding_is_no_break_of_order():
    def step(states):
        x = states.astype(np.float32)
        total = x.sum(axis=1, keepdims=True)
        return x / 2 + total / 3 - x / 3 - (total - x) / 3

    assert mb.certify(replace(HALVING, step=step))
