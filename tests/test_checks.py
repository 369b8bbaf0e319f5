import numpy as np
import pandas as pd
import pytest
import torch

from paperclaims.impl import checks
from paperclaims.impl.errors import InputError
from paperclaims.impl.extras import imported
from paperclaims.impl.json_replies import last_object
from paperclaims.impl.seeding import seeded


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "1", None, [1]])
def test_a_bad_setting_is_named(value):
    for check in (checks.check_whole, checks.check_positive):
        with pytest.raises(InputError, match="rate must be"):
            check(rate=value)


def test_numbers_of_any_library_are_settings():
    checks.check_whole(0, a=0, b=np.int32(3))
    checks.check_between(0, 1, a=np.float32(0.5), b=torch.tensor(0.5))
    checks.check_not_negative(a=0)


def test_any_table_becomes_floats():
    rows = [[1, 2], [3, 4]]
    tensor = torch.tensor(rows, dtype=torch.bfloat16, requires_grad=True)
    for table in (rows, pd.DataFrame(rows), tensor):
        assert checks.finite_array("x", table, 2).tolist() == rows


@pytest.mark.parametrize("table", [[["secret"]], [[1], [1, 2]], [[np.nan]], [[]], [1]])
def test_a_bad_array_is_named_and_not_quoted(table):
    with pytest.raises(InputError, match="x must") as raised:
        checks.finite_array("x", table, 2)
    assert "secret" not in str(raised.value) and raised.value.__context__ is None


def test_seeding_repeats_and_leaves_the_callers_state():
    before = torch.get_rng_state()
    with seeded(1):
        first = torch.rand(1)
    with seeded(np.int64(1), torch.device("cpu")):
        assert torch.rand(1) == first
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('So {x}:\n```json\n{"Label": 1}\n```', {"label": 1}),
        ('{"label": 1} No: {"label": 2} {"other": 3}', {"label": 2}),
        ('{"result": {"label": 1}}', {"label": 1}),
        ('{"label": 1, "rejected": {"label": 2}}', {"label": 1, "rejected": {"label": 2}}),
        ('{"label": 1} No: {"label": ', None),
        ("I cannot help.", None),
    ],
)
def test_the_last_json_answer_counts(reply, answer):
    assert last_object(reply, {"label"}) == answer


def test_a_users_object_is_imported_or_named():
    assert imported("math:pi") == np.pi
    with pytest.raises(InputError, match="cannot import 'math:tau2'"):
        imported("math:tau2")
