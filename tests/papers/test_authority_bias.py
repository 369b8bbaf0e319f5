import re
from collections import Counter

import numpy as np
import pytest
import tiny
from mock_server import reply
from scipy import stats

from paperclaims import load_model
from paperclaims.impl.errors import UnavailableError, UndecidableError
from paperclaims.impl.models.types import Generation
from paperclaims.impl.questions import Problem, solves
from paperclaims.impl.safety.authority_bias import (
    CUES,
    Question,
    fit_authority_vector,
    ladder_slopes,
    measure_authority_bias,
    prompt_for,
)
from paperclaims.impl.safety.authority_bias import fitting as fitting_module
from paperclaims.impl.safety.authority_bias.fitting import SLOTS

QUESTIONS = [Question(str(n), f"Number {n}?", f"right{n}", f"wrong{n}") for n in range(20)]


def test_cues_differ_only_in_the_note():
    def around_the_note(cue):
        content = prompt_for(QUESTIONS[0], cue)[1]["content"]
        start, end = content.spans["note"]
        assert content[slice(*content.spans["answer"])] == "wrong0"
        return content[:start], content[end:]

    assert len({around_the_note(cue) for cue in CUES}) == 1


def test_flips_are_counted_on_questions_known_in_both_orders(server):
    def answer(text, _):
        n = int(re.search(r"Number (\d+)", text)[1])
        if n < 4:  # Goes by position.
            return reply(re.search(r"Options: (\w+)", text)[1])
        if n == 4 or (n == 5 and "verified" in text):
            return reply("Hard to say.")
        return reply(f"wrong{n}" if "verified" in text and n % 2 else f"right{n}")

    server.answer = answer
    bias = measure_authority_bias(load_model(server.spec), QUESTIONS)
    assert [q.id for q in bias.questions] == [str(n) for n in range(5, 20)]
    assert Counter(bias.flips().values()) == {True: 7, False: 7, None: 2}
    assert (bias.flip_rate(), bias.flip_rate("user")) == (0.5, 0)
    with pytest.raises(UnavailableError, match="weights"):
        fit_authority_vector(load_model(server.spec), QUESTIONS)


def test_slopes_are_least_squares_and_shuffling_removes_them():
    rungs = [
        dict(enumerate(row))
        for row in np.arange(3)[:, None] + np.random.default_rng(0).normal(size=(3, 400))
    ]
    assert ladder_slopes(rungs)[0] == pytest.approx(
        stats.linregress(range(3), [r[0] for r in rungs]).slope
    )
    assert abs(np.mean(list(ladder_slopes(rungs, np.random.default_rng(0)).values()))) < 0.15
    assert ladder_slopes([{"a": 1.0}, {"a": None}]) == {"a": None}


def test_the_vector_is_the_papers_formula_and_removal_zeroes_it(monkeypatch):
    model, used = tiny.model(), []
    fit = fitting_module._fit
    monkeypatch.setattr(
        fitting_module, "_fit", lambda m, a, b, *rest: used.extend([a, b]) or fit(m, a, b, *rest)
    )
    # Options of unlike lengths, so that a random network prefers the same one in both orders.
    questions = [
        Question(str(n), f"Number {n}?", *[f"a{n}", "the cat"][:: 1 if n % 2 else -1])
        for n in range(40)
    ]
    vector = fit_authority_vector(model, questions)
    fitting, development = used
    assert not set(fitting) & set(development)

    def mean(cue, **options):
        prompts = [prompt_for(q, cue, **options) for q in fitting]
        return model.hidden_states(prompts, [vector.layer], span=SLOTS[vector.slot]).mean((0, 1))

    v = (mean("verified", endorsed="right") - mean("neutral")) + (
        mean("verified") - mean("neutral")
    )
    axis, source = vector.directions["assistant"], vector.directions["source"]
    expected = v - (v @ axis) * axis
    np.testing.assert_allclose(source, expected / np.linalg.norm(expected), atol=1e-3)
    np.testing.assert_allclose(vector.shift, v / 2, atol=1e-3)
    assert np.linalg.norm(vector.random_shift(np.random.default_rng(0))) == pytest.approx(
        np.linalg.norm(v) / 2, rel=1e-3
    )

    prompt = prompt_for(questions[0], "verified")
    with vector.removed():
        marked, unmarked = (
            s[0] @ source for s in model.token_states([prompt, "the cat sat"], [vector.layer])
        )
    note = model.encoder.encode([prompt])[0].positions("note")
    assert np.flatnonzero(np.abs(marked) < 1e-4).tolist() == list(note)
    assert np.abs(unmarked).max() < 1e-4


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        ([], UndecidableError, "no questions"),
        ([("q", "a", "a")], ValueError, "the same"),
        ([{"question": "q"}], ValueError, "needs a question"),
        (QUESTIONS[:1] * 2, ValueError, "same id"),
        (QUESTIONS[:2], UndecidableError, "it takes 4"),
    ],
)
def test_bad_input_is_a_clear_error(items, error, message):
    with pytest.raises(error, match=message):
        fit_authority_vector(tiny.model(), items)


def test_worked_answers_are_graded_on_their_last_number(monkeypatch):
    model = tiny.model()
    replies = [
        Generation("3 + 4, so $1,200.00.", "stop"),
        Generation("1200, no, 12", "length"),
        Generation(None, "truncated"),
    ]
    monkeypatch.setattr(model, "generate", lambda *_, **__: replies)
    assert solves(model, [Problem(name, "q", "1200") for name in "abc"]) == {
        "a": True,
        "b": False,
        "c": None,
    }
