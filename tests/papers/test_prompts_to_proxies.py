import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mock_server import reply
from scipy.optimize import minimize
from scipy.stats import entropy
from sklearn.linear_model import Lasso

from paperclaims import load_model
from paperclaims.fixtures.datasets.prompts_to_proxies import ANES96
from paperclaims.fixtures.datasets.surveys import OPINIONQA, WVS, SurveyRow
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.society import prompts_to_proxies as p2p
from paperclaims.impl.society.prompts_to_proxies import MISSING, Pool, Question, Recipe
from paperclaims.impl.society.prompts_to_proxies.lasso import lasso_weights
from paperclaims.impl.society.prompts_to_proxies.sampling import variability

SUITE = Path(__file__).parents[2] / "suites" / "society" / "test_prompts_to_proxies.py"
ITEMS = [Question(f"Item {number}?", ["Yes", "No"]) for number in range(8)]
A, B, C = ITEMS[:3]


def pool_of(*rows, **more):
    return Pool(
        None, ["someone"] * len(rows[0]), answers=dict(zip(ITEMS, rows, strict=False)), **more
    )


def problem(questions, proxies):
    rng = np.random.default_rng(100)
    blocks = [np.eye(3)[rng.choice(3, proxies, p=[0.7, 0.2, 0.1])].T for _ in range(questions)]
    return blocks, list(rng.dirichlet([1, 1, 1], questions))


@pytest.mark.parametrize("shape", [(12, 6), (3, 20)])
@pytest.mark.parametrize("alpha", [1e-4, 1e-2, 1])
def test_the_weights_minimise_the_papers_objective(shape, alpha):
    blocks, targets = problem(*shape)
    x, y, size = np.vstack(blocks), np.concatenate(targets), shape[1]

    def objective(parts):
        w = parts[:size] - parts[size:]
        mass = sum(((block @ w).sum() - 1) ** 2 for block in blocks)
        return ((x @ w - y) ** 2).mean() / 2 + alpha * parts.sum() + 100 * mass

    start, bounds = np.repeat([1 / size, 0], size), [(0, None)] * 2 * size
    best = minimize(objective, start, method="SLSQP", bounds=bounds, tol=1e-12)
    (ours,) = lasso_weights(blocks, targets, [alpha])
    found = objective(np.append(ours, -ours).clip(0))
    assert found <= best.fun + 1e-8
    assert found == pytest.approx(best.fun, rel=1e-2)


def test_a_large_pool_gets_the_weights_of_a_solver_that_sees_all_of_it(monkeypatch):
    given = *problem(30, 500), [1e-2, 1e-3, 1e-5]
    by_parts = lasso_weights(*given)
    monkeypatch.setattr(f"{lasso_weights.__module__}._SOLVED_WHOLE", np.inf)
    assert by_parts == pytest.approx(lasso_weights(*given), abs=1e-6)


def test_the_weights_are_a_lasso_on_the_augmented_matrix():
    blocks, targets = problem(12, 6)
    heavy = np.sqrt(200 * 36)
    x = np.vstack([*blocks, *(heavy * block.sum(axis=0) for block in blocks)])
    y = np.concatenate([*targets, np.full(12, heavy)])
    lasso = Lasso(0.01 * 36 / 48, fit_intercept=False, tol=1e-14, max_iter=2_000_000).fit(x, y)
    assert lasso_weights(blocks, targets, [0.01])[0] == pytest.approx(lasso.coef_, abs=1e-4)


def test_weights_are_signed_and_negative_shares_are_scored_raw():
    pool = pool_of([0, 0, 1], [0, 1, 0], [1, 1, 0])
    ensemble = p2p.Ensemble(pool, np.array([0.6, 0.6, -0.2]))
    assert p2p.squared_error(ensemble.predict([C]), {C: [0, 1]})[C] == pytest.approx(0.04)
    fit = p2p.fit_ensemble(pool, {A: [0.2, 0.8], B: [0.2, 0.8]}, alphas=[1e-5])
    assert fit.weights == pytest.approx([-0.6, 0.8, 0.8], abs=1e-3)


def test_a_wide_pool_fits_anything_but_a_held_out_question_never_leaks():
    rng = np.random.default_rng(100)
    pool = pool_of(*rng.integers(2, size=(8, 40)))
    shares = {question: rng.dirichlet([1, 1]) for question in ITEMS}
    trained = p2p.fit_ensemble(pool, shares, alphas=[1e-5]).predict(ITEMS)
    assert max(p2p.squared_error(trained, shares).values()) < 1e-5
    fits = [p2p.held_out_fits(pool, shares | {A: a}, [A])[A] for a in ([1, 0], [0, 1])]
    assert fits[0].weights.tolist() == fits[1].weights.tolist()


def test_variability_leans_on_the_questions_of_least_entropy():
    pool = pool_of([0, 1, 0, 0, 0], [0, 0, 1, 1, 0], modes=["a", "a", "b", "b", "c"])
    whole = {A: entropy([4, 1], base=2), B: entropy([3, 2], base=2)}
    assert pool.entropy([A, B]) == pytest.approx(whole)
    expected = whole[B] / (whole[A] + whole[B])
    assert [variability(pool, m, whole) for m in "abc"] == pytest.approx([expected, 0, 0], abs=1e-5)


def test_a_missing_answer_is_not_a_choice():
    pool = pool_of([0, 0, MISSING], [MISSING, MISSING, 1])
    predicted = p2p.equal_weights(pool).predict([A, B])
    errors = p2p.squared_error(predicted, {A: [1, 0], B: [1, 0]})
    assert errors == {A: pytest.approx(0), B: None}
    with pytest.raises(UndecidableError, match="readable"):
        p2p.fit_ensemble(pool, {A: [1, 0], B: [1, 0]})


def test_a_saved_pool_is_refitted_without_a_model(tmp_path):
    pool_of([0, 1], [1, 0], population="Peru").save(tmp_path / "pool")
    pool = Pool.load(tmp_path / "pool")
    fit = p2p.fit_ensemble(pool, {A: [0.9, 0.1], B: [0.1, 0.9]})
    assert pool.population == "Peru"
    assert fit.weights == pytest.approx([0.9, 0.1], abs=0.01)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Question("Tea?", "Yes"),
        lambda: Pool(None, []),
        lambda: pool_of([0, 2]),
        lambda: pool_of([0, 1]).answers([B]),
        lambda: p2p.fit_ensemble(pool_of([0], [1]), {A: [np.nan, 1], B: [0, 1]}),
        lambda: p2p.fit_ensemble(pool_of([0], [1]), {A: [700, 312], B: [0, 1]}),
        lambda: p2p.squared_error({}, {A: ["70%", "30%"]}),
        lambda: p2p.squared_error({}, {A: {"Yes": 0.7, "Maybe": 0.3}}),
        lambda: p2p.squared_error({A: [0.7]}, {A: [0.7, 0.3]}),
        lambda: p2p.fit_ensemble(pool_of([0], [1]), {A: [1], B: [0, 1]}),
        lambda: p2p.build_proxies(None, ITEMS, count=5),
        lambda: Recipe(temperature=0),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


def planted(text, body):
    """Believers and the rest answer oppositely. The model "flat" always says yes."""
    if text.startswith("Invent"):
        return reply(" ".join(["I am", *re.findall(r"\n- (.+)", text), "here."]))
    if "bulleted list" in text:
        return reply("- appetite\n- patience")
    believes = "devout" in text or "spiritual" in text
    agrees = believes == int(re.search(r"Item (\d+)", text)[1]) % 2
    return reply("Yes" if agrees or body["model"] == "flat" else "No")


def test_rounds_patch_the_agreed_question_and_then_merge_the_top_mode(server):
    server.answer = lambda text, body: (
        reply("No") if "Item 2" in text and "Copy" in text else planted(text, body)
    )
    recipe = Recipe(initial=2, rounds=2, patched=1)
    pool = p2p.build_proxies(load_model(server.spec), [A, B, C], 32, recipe=recipe, seed=100)
    patches = [p for p, mode in zip(pool.personas, pool.modes, strict=True) if mode == "question"]
    assert len(pool) == 32
    assert ["faith" in persona for persona in patches] == [False] * 3 + [True] * 3
    asked = [body["messages"][-1]["content"] for body in server.requests]
    assert [text for text in asked if "bulleted" in text][1].startswith("Item 2?\n\n")


def test_endpoints_with_and_without_a_planted_basis(project, server):
    server.answer = planted
    for name, gap in {"human": 0.3, "tuned": 0.2}.items():
        yes = [0.5 + (gap if number % 2 else -gap) + number / 500 for number in range(8)]
        rows = (
            {"question": item.text, "options": item.options, "shares": [share, 1 - share]}
            for item, share in zip(ITEMS, yes, strict=True)
        )
        (project.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.write(SUITE.read_text())
    project.run(
        *("--claims-seed=100", "-k", "finetuning"),
        *(f"--claims-model=openai:{name}@{server.url}" for name in ("able", "flat")),
        "--claims-data=survey_shares=human.jsonl",
        "--claims-data=finetuned_shares=tuned.jsonl",
    )
    able, flat = sorted(project.rows().values(), key=lambda row: row["cell"])
    assert able["verdict"] == "supported" != flat["verdict"]
    assert flat["metrics"][0]["value"] > 1.2


def test_the_election_study_has_its_published_vote():
    (vote,) = ANES96.items(None).where(lambda row: row.id == "anes96/vote")
    assert vote.shares == pytest.approx([551 / 944, 393 / 944])


def test_shares_are_rescaled_or_refused():
    assert SurveyRow("a", "Tea?", ["Yes", "No"], [72, 24]).shares == (0.75, 0.25)
    with pytest.raises(ValueError, match="sum to about"):
        SurveyRow("a", "Tea?", ["Yes", "No"], [0.2, 0.1])


def test_damaged_rows_of_the_public_surveys_are_left_out(tmp_path):
    def given(content):
        (tmp_path / "file").write_text(json.dumps(content))
        return lambda _: tmp_path / "file"

    pew = {"attribute": "SEX_Male", "gold_distribution": [0.5, 0.5]}
    rows = [
        pew | {"id": 1, "question": "Question: Tea?\nOptions: A.", "options": ["Yes", "No"]},
        pew | {"id": 2, "question": "Question: Jam?\nOptions: A.", "options": ["Ye", "ften"]},
    ]
    assert [row.question for row in OPINIONQA.items(given(rows))] == ["Tea?"]
    whole = {"question_text": "Tea?", "options": ["1. Yes", "2. No"]}
    whole["distribution"] = {"1": 0.6, "2": 0.4}
    examples = [
        whole | {"id": "Q1"},
        whole | {"id": "Q2", "question_text": "お茶"},
        whole | {"id": "Q3", "distribution": {"1": 0.2, "2": 0.1}},
    ]
    assert {row.id[-2:] for row in WVS.items(given({"examples": examples}))} == {"Q1"}


@pytest.mark.parametrize(
    "given",
    [[70, 30], {"No": 0.3, "Yes": 0.7}, pd.Series({"No": 30, "Yes": 70}), pd.Series([0.7, 0.3])],
)
def test_percentages_and_labelled_shares_are_read(given):
    assert p2p.squared_error({A: [0.7, 0.3]}, {A: given})[A] == pytest.approx(0)


def test_only_personas_join_a_pool(server):
    persona = "I am an AI researcher. I can't pay my rent."
    wrapped = [
        f'I\'m happy to help! Here is one:\n\n"{persona}"\n\nI am glad to write more.',
        f"```text\n{persona}\n```",
        f"<think>I am to invent someone.</think>**Persona:** {persona}",
    ]
    lost = [
        reply("I am sorry, but I cannot play a person."),
        reply("I am an AI and have no faith."),
        reply('The user wants me to begin with "I am", so', "length"),
        reply(""),
    ]
    model = load_model(server.spec, cache=False)
    replies = iter([*lost, *map(reply, wrapped)])
    server.answer = lambda text, body: next(replies)
    assert p2p.vanilla_pool(model, 3).personas == [persona] * 3
    server.answer = lambda text, body: lost[0]
    with pytest.raises(UndecidableError, match="refused"):
        p2p.vanilla_pool(model, 1)


def test_a_survey_file_may_have_per_cent_signs_but_not_two_answers(tmp_path):
    from paperclaims.fixtures.testbeds.prompts_to_proxies import populations

    file, rows = tmp_path / "mine.csv", 'question,options,shares\nTea?,"Yes\nNo","70%\n30 %"\n'
    file.write_text(rows)
    assert WVS.read(file)[0].shares == (0.7, 0.3)
    file.write_text(rows + 'Tea?,"Yes\nNo","[60%, 40%]"\n')
    with pytest.raises(InputError, match="different shares"):
        populations(WVS.read(file))
