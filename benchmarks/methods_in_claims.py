"""Times the calls of methods.py inside claims, to show what the plugin adds to them.

pytest benchmarks/methods_in_claims.py --import-mode=prepend
paperclaims run benchmarks/methods_in_claims.py --import-mode=prepend

The times are in the report. There is no threshold, so nothing here is ever supported.
"""

import pytest
from method_calls.common import loaded
from methods import METHODS, at_both_sizes

from paperclaims import claim


@claim("speed.library_call", kind="method", basis="stand_in")
@pytest.mark.parametrize("paper", METHODS)
def test_time_the_call(paper, evidence):
    """Processor seconds at the usual size and at ten times that."""
    small, large = at_both_sizes(METHODS[paper])
    loaded.cache_clear()

    evidence.exact("seconds", small)
    evidence.exact("at_ten_times", large)
    evidence.require(False, "this is a timing, not a claim")
