import random
import warnings
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from mock_server import reply
from prv_accountant import GaussianMechanism, PRVAccountant
from scipy import stats
from scipy.optimize import linprog
from scipy.spatial.distance import cdist, pdist

from paperclaims import load_model
from paperclaims.fixtures.testbeds import private_evolution as testbed
from paperclaims.impl import progress
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.privacy import private_evolution as pe

POINTS = pe.GaussianPoints(np.eye(2))
PRIVATE = np.random.default_rng(100).normal(size=(500, 2))


def run(private=PRIVATE, embed=None, eps=4, delta=1e-5, vary=POINTS.vary, **options):
    options = {"size": 4, "rounds": 2, "separation": 1} | options
    return pe.evolve(private, POINTS.random, vary, embed, eps, delta, **options)


def ballots(private=PRIVATE, **options):
    seen = []
    made = run(private, select=lambda ballot: seen.append(ballot) or [0], **options)
    return seen, made


def ballot_of(points, counts, size, tau=1, separation=3):
    arrays = (np.array(values, float) for values in (points, counts))
    return pe.Ballot(*arrays, size, tau, separation, np.random.default_rng(100))


@pytest.mark.parametrize(("eps", "delta", "rounds"), [(0.5, 1e-6, 3), (4, 1e-5, 10), (16, 1e-5, 2)])
def test_an_independent_accountant_finds_the_same_eps(eps, delta, rounds):
    mechanism = GaussianMechanism(pe.calibrate(eps, delta, rounds) / np.sqrt(2))
    accountant = PRVAccountant([mechanism], 0.01, delta / 1000, [rounds])
    assert accountant.compute_epsilon(delta, [rounds])[1] == pytest.approx(eps, abs=0.002)


def test_the_papers_formula_overspends_at_large_eps():
    assert pe.exact_delta(16, pe.paper_sigma(16, 1e-5, 10), 10) == pytest.approx(3e-4, rel=0.15)
    assert 0.999e-5 < pe.exact_delta(16, pe.calibrate(16, 1e-5, 10), 10) <= 1e-5


def test_noise_comes_from_the_system_unless_seeded(monkeypatch):
    drawn, system = [], random.SystemRandom.random
    monkeypatch.setattr(random.SystemRandom, "random", lambda s: drawn.append(1) or system(s))
    first, again = run(seed=987654), run(seed=987654)
    assert not drawn
    assert np.array_equal(first.samples, again.samples)
    assert "NO privacy" in str(first.ledger)
    assert "987654" not in repr(first)
    assert run().ledger.noise == "system entropy"
    assert len(drawn) >= 16


def test_callbacks_cannot_tell_records_that_vote_alike_apart():
    """Far records vote for one candidate, so nothing else about them may show."""

    def transcript(distance):
        seen, made = ballots(np.tile([distance, 0], (50, 1)), seed=100, separation=None)
        shown = [(b.candidates, b.counts, b.tau, b.separation, b.rng.random()) for b in seen]
        return repr((shown, made))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert transcript(1e9) == transcript(1e300)


def test_errors_say_nothing_of_the_records():
    def fussy(rows):
        if isinstance(rows[0], str):
            raise KeyError(rows[0])
        return rows

    messages = set()
    for private in (["secret"], [[1, "secret"]], [[1, np.nan]], [[1, 2], [3]], [[1, 2, 3]], []):
        with pytest.raises(InputError) as caught:
            run(private, fussy)
        assert caught.value.__context__ is None
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert "secret" not in messages.pop()


def test_a_measure_does_not_say_what_is_wrong_with_the_records():
    messages = set()
    for real in ([[1, "secret"]], [[1, np.nan]], [[1, 2], [3]], []):
        with pytest.raises(InputError) as caught:
            pe.Recall(real)
        assert caught.value.__context__ is None
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_progress_is_silent_while_records_are_embedded():
    def embed(rows):
        progress.report("records" if rows is PRIVATE else "samples", 1, 1)
        return rows

    tasks = set()
    with progress.listening(lambda task, *_: tasks.add(task)):
        run(embed=embed)
    assert tasks == {"samples", "evolving"}


def test_an_embedding_fitted_to_its_batch_is_refused():
    with pytest.raises(InputError, match="depends on the others"):
        run(embed=stats.zscore, seed=100)


@pytest.mark.parametrize(
    "bad",
    [
        {"eps": 0}, {"eps": np.nan}, {"eps": np.inf}, {"delta": 0}, {"delta": 1}, {"rounds": 0},
        {"size": 2.5}, {"beta": 2}, {"separation": -1}, {"select": "best"},
    ],
)  # fmt: skip
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        run(**bad)


def test_votes_match_brute_force_far_from_the_origin():
    private, candidates = PRIVATE + 1e9, PRIVATE[:30] * 2 + 1e9
    expected = np.bincount(cdist(private, candidates).argmin(axis=1), minlength=30)
    assert np.array_equal(pe.votes(private, candidates), expected)


def flow_by_linear_program(ballot, chosen):
    """Every pair is an edge, and each chosen point absorbs on its own."""
    nodes = len(ballot.counts)
    cost = np.minimum(cdist(ballot.candidates, ballot.candidates), ballot.separation / 3)
    net_out = np.kron(np.eye(nodes), np.ones(nodes)) - np.kron(np.ones(nodes), np.eye(nodes))
    balance = np.hstack([net_out, np.eye(nodes)[:, chosen]])
    return linprog(np.append(cost, [0] * len(chosen)), A_eq=balance, b_eq=ballot.counts).fun


def medoid_cost(ballot, chosen):
    eligible = ballot.counts > ballot.tau
    nearest = cdist(ballot.candidates[eligible], ballot.candidates[chosen]).min(axis=1)
    return ballot.counts[eligible] @ np.minimum(nearest, ballot.separation / 3)


@pytest.mark.parametrize(
    ("rule", "cost"), [(pe.gape, flow_by_linear_program), (pe.medoids, medoid_cost)]
)
def test_no_swap_improves_a_selection(rule, cost):
    rng, unlike_ranking = np.random.default_rng(100), 0
    for _ in range(10):
        counts = [*rng.uniform(2, 9, 7), 0.5, *rng.uniform(-4, 0, 4)]
        ballot = ballot_of(rng.random((12, 2)) * 2, counts, 3)
        chosen = set(rule(ballot))
        assert len(chosen) == 3
        assert chosen <= set(range(7))
        swaps = [chosen - {out} | {new} for out in chosen for new in set(range(7)) - chosen]
        assert cost(ballot, [*chosen]) <= min(cost(ballot, [*swap]) for swap in swaps) + 1e-7
        unlike_ranking += chosen != set(pe.ranking(ballot))
    assert unlike_ranking


def test_thin_votes_give_fewer_samples():
    line = [[0], [1], [2]]
    assert list(pe.gape(ballot_of(line, [0.5, 5, 7], 3))) == [2, 1]
    assert list(pe.gape(ballot_of(line, [-20, 5, 7], 3))) == [2]
    assert list(pe.gape(ballot_of(line, [0.1, 0.5, 0.2], 3))) == [1]
    assert run(PRIVATE[:1], eps=0.01, seed=100).blind_rounds == 2


def test_subsampling_follows_the_clipped_counts():
    drawn = pe.subsampling(ballot_of([[0], [1], [2]], [-5, 1, 3], 4000))
    assert np.bincount(drawn) / 4000 == pytest.approx([0, 0.25, 0.75], abs=0.03)


def test_the_lemmas_instances_meet_its_conditions():
    for seed in range(100, 104):
        clusters, ballot = testbed.clustered_instance(seed)
        private, sites = np.vstack(clusters), [np.unique(c, axis=0) for c in clusters]
        assert all(pdist(points).max(initial=0) <= 1 / 48 for points in sites)
        assert all(cdist(a, b).min() >= 1 for i, a in enumerate(sites) for b in sites[:i])
        assert cdist(private, ballot.candidates).min(axis=1).max() <= 1 / 8
        assert abs(ballot.counts - pe.votes(private, ballot.candidates)).max() <= ballot.tau
        needed = 8 * len(private) / ballot.size + 3 * len(ballot.counts) * ballot.tau
        assert min(map(len, clusters)) > needed


def test_recall_uses_each_real_points_own_ball():
    # The radii are 3, 2, 2, 3 and 99.
    recall = pe.Recall([0, 1, 2, 3, 100])
    assert [recall([x]) for x in (-2.5, 1.5, 50, 500)] == [0.2, 1, 0.2, 0]


def test_wasserstein_matches_scipy_on_a_line():
    a, b = PRIVATE[:40, 0], PRIVATE[:7, 1]
    assert pe.wasserstein(a, b) == pytest.approx(stats.wasserstein_distance(a, b))


def test_variations_have_the_stated_moments():
    rng, origin = np.random.default_rng(100), np.zeros((4000, 2))
    assert pe.GaussianPoints(np.eye(2), [0.5]).vary(origin, rng).var(axis=0).sum() == (
        pytest.approx(0.5, rel=0.05)
    )
    varied = pe.LocalPoints(PRIVATE[:20], [0.5]).vary(origin, rng)
    assert varied.T @ varied / 4000 == pytest.approx(np.cov(PRIVATE[:20].T) / 2, abs=0.04)


def test_an_endpoint_writes_the_texts_and_never_sees_a_record(server):
    numbers = count()
    server.answer = lambda *_: reply(["a cat", "a dog", ""][next(numbers) % 3])
    text = pe.TextGenerator(load_model(server.spec, cache=False), "Name a pet.")
    arguments = (text.random, text.vary, lambda texts: [["cat" in t] for t in texts], 4, 1e-5)
    made = pe.evolve(["my secret cat"] * 200, *arguments, size=3, rounds=2, seed=100)
    assert made.samples == ["a cat"]
    assert "Name a pet" in str(server.requests)
    assert "secret" not in str(server.requests)

    server.answer = lambda *_: reply("")
    with pytest.raises(UndecidableError, match="no usable reply"):
        text.random(2, np.random.default_rng(100))


def test_a_saved_result_outlives_a_failed_save(tmp_path):
    made, path = run(seed=100), tmp_path / "made.json"
    made.save(path)
    with pytest.raises(InputError, match="can be saved"):
        pe.Synthetic([object()], made.ledger, 0).save(path)
    loaded = pe.Synthetic.load(path)
    assert loaded.ledger == made.ledger
    assert np.array_equal(loaded.samples, made.samples)


def test_frames_and_tensors_give_what_arrays_give():
    expected = run(seed=100).samples

    def frame(samples, rng):
        return pd.DataFrame(POINTS.vary(samples, rng))

    def tensor(rows):
        return torch.tensor(np.array(rows), requires_grad=True)

    assert np.array_equal(run(vary=frame, seed=100).samples, expected)
    assert np.array_equal(run(embed=tensor, seed=100).samples, expected)
    assert np.array_equal(run(tensor(PRIVATE), seed=100).samples, expected)
    column = pd.Series(list(PRIVATE), index=range(7, 507))
    assert np.array_equal(run(column, seed=100).samples, expected)


@pytest.mark.parametrize("selection", [[], [True, False], [99], [0.5]])
def test_a_rule_must_give_indices(selection):
    with pytest.raises(InputError, match="indices"):
        run(select=lambda _: selection, rounds=1)
