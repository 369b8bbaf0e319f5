"""Repeats the tests' seeded simulations with more runs, for the figures in the docs.

python benchmarks/error_rates.py
"""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "statistics")]

from test_gate_power import false_alarms, losses_caught  # noqa: E402
from test_intervals import NULLS, SIZES, false_support  # noqa: E402

print(f"| null | {' | '.join(f'n = {n}' for n in SIZES)} |\n|---|---|---|---|")
for null in NULLS:
    worst = [false_support(null, n, 2000 if n < 300 else 500).max() for n in SIZES]
    print(f"| {null} | {' | '.join(f'{share:.1%}' for share in worst)} |", flush=True)
print(f"\nFalse alarms: {false_alarms(600)} of 600. Losses caught: {losses_caught(200)} of 200.")
