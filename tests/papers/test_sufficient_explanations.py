from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from paperclaims.fixtures.datasets.sufficient_explanations import TABLES, arrays
from paperclaims.fixtures.testbeds.sufficient_explanations import random_term, sparse_question
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.interpretability import sufficient_explanations as lib

SQUARE = lib.Box(-np.ones(2), np.ones(2))


def hinges(features, weights, biases, output):
    layer = (np.array(weights, float), np.array(biases, float))
    return lib.Term(features, [layer], np.array(output, float))


def minimum_by_linear_programmes(term, box):
    """The network is linear on each pattern of active units."""
    found, inputs = [], len(term.features)
    for pattern in product((0, 1), repeat=sum(len(biases) for _, biases in term.layers)):
        state, limits, signs = np.eye(inputs + 1)[:, :inputs], [], iter(pattern)
        for weights, biases in term.layers:
            state = state @ weights
            state[-1] += biases
            on = np.array([next(signs) for _ in biases])
            limits += list((state * (1 - 2 * on)).T)
            state = state * on
        bounds = [*zip(box.low, box.high, strict=True), (1, 1)]
        result = linprog(state @ term.output, limits, np.zeros(len(limits)), bounds=bounds)
        found += [result.fun] if result.success else []
    return min(found)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(100)
    table = pd.DataFrame(rng.normal(size=(400, 4)) * [1, 10, 100, 1], columns=list("abcd"))
    return table, np.where(table.a * table.c > 0, "same", "opposite")


@pytest.fixture(scope="module")
def model(frame):
    return lib.InteractionNAM(2, steps=100).fit(*frame)


@pytest.mark.parametrize("hidden", [(4,), (2, 2)])
def test_minima_match_linear_programmes(hidden):
    rng = np.random.default_rng(101)
    for _ in range(6):
        term, box = random_term(rng, [0, 1, 2], hidden), lib.Box(-rng.random(3), 2 * rng.random(3))
        exact = minimum_by_linear_programmes(term, box)
        assert lib.minimum([term], box) == pytest.approx(exact, abs=1e-6)
        assert lib.milp_minimum([term], box) == pytest.approx(exact, abs=1e-6)
        assert lib.milp_stays_above([term], box, exact - 1e-3)
        assert not lib.milp_stays_above([term], box, exact + 1e-3)


def test_explanations_match_brute_force_and_deletion_is_larger():
    rng, excess = np.random.default_rng(102), 0
    for _ in range(25):
        question = sparse_question(rng)
        minima, found, n = lib.Minima(question), lib.sparse_explanation(question), len(question.x)
        assert len(found.features) == len(lib.brute_force(minima.suffices, n))
        assert found.margin == pytest.approx(minima.worst(found.features))
        excess += len(lib.deletion(minima.suffices, range(n))) - len(found.features)
    assert excess > 0


def test_a_dip_that_a_grid_misses_is_found():
    edges = 0.1234 + np.array([-1e-5, 0, 1e-5])
    dip = hinges((0,), [[1, 1, 1]], -edges, [-2e5, 4e5, -2e5])
    network = lib.AdditiveNetwork(1, [dip])
    assert network(np.linspace(-1, 1, 1001)[:, None]).min() > 0
    assert lib.sparse_explanation(lib.Question(network, [0, 0], SQUARE)).features == (0,)


def test_a_chain_of_pairs_is_refused_by_the_sparse_mode_alone():
    chain = [hinges((i, i + 1), [[1], [1]], [0], [1]) for i in range(11)]
    box = lib.Box(-np.ones(12), np.ones(12))
    question = lib.Question(lib.AdditiveNetwork(-1, chain), np.ones(12), box)
    with pytest.raises(InputError, match="12 features into one component"):
        lib.sparse_explanation(question)
    assert len(lib.strong_explanation(question).terms) == 1


def test_terms_that_cancel_are_minimised_together():
    terms = [hinges((0,), [[1]], [2], [sign]) for sign in (1, -1)]
    question = lib.Question(lib.AdditiveNetwork(0.5, terms), [0, 0], SQUARE)
    assert lib.sparse_explanation(question).features == ()
    assert lib.strong_explanation(question).features == (0,)
    with pytest.raises(UndecidableError, match="boundary"):
        lib.Question(lib.AdditiveNetwork(0, terms), [0, 0], SQUARE)


def test_a_fitted_model_is_explained_in_its_own_units(model, frame):
    table, _ = frame
    assert (0, 2) in [term.features for term in model.network_.terms]
    row = pd.Series({"a": 1.0, "b": 0, "c": -100, "d": 0})
    assert model.explain(row, 2).names == ("a", "c")
    assert model.explain(row, 1e-3).features == ()
    assert model.explain(row, 2, bounds=([0.8, -99, -999, -9], 999)).names == ("c",)

    found, rng = model.explain(row, 2), np.random.default_rng(103)
    moved = row.to_numpy() + rng.uniform(-2, 2, (500, 4)) * model.scale_ * [0, 1, 0, 1]
    assert (
        model.decision_function(pd.DataFrame(moved, columns=table.columns)).max() <= -found.margin
    )


def test_milp_deletion_agrees_with_deletion_on_tables(model, frame):
    question = model.question(frame[0].iloc[0], 1)
    expected = lib.deletion(lib.Minima(question).suffices, lib.sensitivity_order(question))
    assert lib.milp_deletion(question) == expected
    assert lib.milp_deletion(question, cpu_seconds=0) is None


def test_it_works_in_scikit_learn(model, frame):
    pipeline = make_pipeline(MinMaxScaler(), clone(model))
    assert cross_val_score(pipeline, *frame, cv=2).min() > 0.85
    own = lib.InteractionNAM(terms=[["a", "c"], ["c"]], hidden=(8, 4), steps=100).fit(*frame)
    assert own.score(*frame) > 0.9


def test_saving_keeps_the_model_and_overwrites_nothing(model, frame, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    loaded, row = lib.InteractionNAM.load(path), frame[0].iloc[3]
    assert loaded.explain(row, 1) == model.explain(row, 1)
    assert list(loaded.predict(frame[0])) == list(model.predict(frame[0]))
    path.write_text("notes")
    with pytest.raises(InputError, match="not a saved"):
        lib.InteractionNAM.load(path)


def test_bad_input_is_named(model, frame):
    table, labels = frame
    row = table.iloc[0]
    for message, call in {
        "NaN": lambda: model.explain(row * np.nan, 1),
        "epsilon": lambda: model.explain(row, -1),
        "one row": lambda: model.explain(table, 1),
        "same order": lambda: model.explain(row[::-1], 1),
        "outside": lambda: model.explain(row, 1, bounds=(1e6, 1e7)),
        "mode": lambda: model.explain(row, 1, "exact"),
        "binary": lambda: clone(model).fit(table, np.arange(400) % 3),
        "lacks": lambda: lib.InteractionNAM(terms=[["z"]]).fit(table, labels),
        "max_order": lambda: lib.InteractionNAM(0).fit(table, labels),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_a_users_table_is_read(tmp_path):
    (path := tmp_path / "loans.csv").write_text("income,Repaid,age\n10,yes,30\n")
    rows, labels = arrays(TABLES.as_dataset.read(path, "label=Repaid"))
    assert (rows.tolist(), labels.tolist()) == ([[30, 10]], ["yes"])


def test_a_refit_that_fails_keeps_the_fitted_model():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = lib.InteractionNAM(1, steps=5).fit(X, X["a"] > 0)
    before = model.decision_function(X)
    with pytest.raises(InputError, match="1 class"):
        model.fit(X[["b", "a"]], np.zeros(40))
    assert np.array_equal(model.decision_function(X), before)
    assert model.explain(X.iloc[0].to_dict(), 1) == model.explain(X.iloc[0], 1)
    with pytest.raises(InputError, match="bound is missing"):
        model.explain(X.iloc[0], 1, bounds=(-9, None))


def test_weights_trained_elsewhere_may_be_tensors_or_lists():
    import torch

    term = lib.Term((0,), [(torch.ones(1, 1, requires_grad=True), torch.zeros(1))], [1])
    question = lib.Question(lib.AdditiveNetwork(-0.5, [term]), [1], lib.Box([0], [2]))
    assert lib.sparse_explanation(question).features == (0,)
