"""Shows how verdicts differ between seeds: `python benchmarks/stability.py RESULTS...`.

Each results folder is compared with the committed baseline, and the seeds with each other. Exits
with 1 if a cell is supported at one seed and refuted at another, or under 90% stay as they were.
"""

import sys
import tomllib
from collections import defaultdict
from pathlib import Path

from paperclaims.reports.baselines import read_baseline
from paperclaims.reports.records import DECIDED, Row
from paperclaims.reports.storage import read_results

ROOT = Path(__file__).resolve().parents[1]
BASELINE = ROOT / "suites" / "baseline"
OURS = tomllib.loads((ROOT / "docs" / "results_notes.toml").read_text("utf-8"))["ours"]


def cell_of(row: Row) -> str:
    """As the gate matches cells: whatever the order of the model and the other parameters."""
    return f"{row['id']}[{'-'.join(filter(None, [row['model'], row['variant']]))}]"


def main(folders: list[str]) -> int:
    baseline = {cell_of(row): row["verdict"] for row in read_baseline(BASELINE).rows}
    by_seed: dict[int, dict[str, str]] = defaultdict(dict)
    for results in (read_results(Path(folder)) for folder in folders):
        # Our own checks are mostly exact, and would flatter the share.
        rows = [row for row in results.rows if row["id"] not in OURS]
        by_seed[results.run["seed"]] |= {cell_of(row): row["verdict"] for row in rows}

    stable = True
    for seed, verdicts in by_seed.items():
        # A cell that cannot run would keep its verdict for nothing.
        ran = [cell for cell in verdicts if {verdicts[cell], baseline[cell]} != {"not_run"}]
        changed = [cell for cell in ran if verdicts[cell] != baseline[cell]]
        claims, moved = ({cell.partition("[")[0] for cell in cells} for cells in (ran, changed))
        kept = 1 - len(changed) / len(ran), 1 - len(moved) / len(claims)
        print(
            f"Seed {seed}: {kept[0]:.1%} of {len(ran)} cells keep their verdict, "
            f"and {kept[1]:.1%} of {len(claims)} claims keep it in every cell."
        )
        stable &= min(kept) >= 0.9
    for cell, verdict in baseline.items():
        seen = [verdict, *(found[cell] for found in by_seed.values() if cell in found)]
        if len(set(seen)) > 1:
            reversal = set(DECIDED) <= set(seen)
            print(f"{cell}: {', '.join(seen)}{'  REVERSED' * reversal}")
            stable &= not reversal
    return int(not stable)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
