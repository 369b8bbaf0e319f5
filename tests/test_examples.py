"""Every docstring example in the library runs."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(("paperclaims", *file.relative_to(ROOT).with_suffix("").parts))
    for file in sorted((ROOT / "impl").rglob("*.py"))
    if ">>>" in file.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    outcome = doctest.testmod(import_module(module), verbose=False)
    assert outcome.attempted and not outcome.failed
