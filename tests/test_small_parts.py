"""The small modules that several papers share."""

import numpy as np
import pytest

from paperclaims.impl.batching import chunks, epoch_batches
from paperclaims.impl.errors import InputError
from paperclaims.impl.features import unit, unit32
from paperclaims.impl.json_files import packed, save_json, saved_json, unpacked


def test_batches_cover_every_row_once_an_epoch():
    assert chunks("abcde", 2) == [["a", "b"], ["c", "d"], ["e"]]
    steps, rng = epoch_batches(5, 2, 3, np.random.default_rng(101)), np.random.default_rng(101)
    assert list(map(len, steps)) == [2, 2, 1] * 3
    assert np.array_equal(np.concatenate(steps), np.ravel([rng.permutation(5) for _ in range(3)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unit_keeps_the_type_and_a_zero_vector(dtype):
    vectors = np.array([[3, 4], [0, 0]], dtype)
    np.testing.assert_allclose(unit(vectors), [[0.6, 0.8], [0, 0]])
    assert (unit(vectors).dtype, unit32(vectors).dtype) == (dtype, np.float32)


def test_json_comes_back(tmp_path):
    save_json(tmp_path / "file", {"rows": np.arange(2)})
    with saved_json(tmp_path / "file", "table") as saved:
        assert saved == unpacked(packed(saved)) == {"rows": [0, 1]}


@pytest.mark.parametrize(
    ("text", "message"), [(None, "cannot read"), ("{", "not a saved table"), ("{}", "'rows'")]
)
def test_a_missing_or_foreign_file_is_bad_input(tmp_path, text, message):
    if text:
        (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message), saved_json(tmp_path / "file", "table") as saved:
        saved["rows"]
