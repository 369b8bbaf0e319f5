"""What happens to finished results: the gate, the files, the baseline, and pass or fail."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .baselines import read_baseline, save_baseline
from .files import write_files
from .gate import gate_against
from .provenance import disagreements
from .records import Results, ResultsError, Selection, is_failure, label_of, measured_anything
from .renderers import report_files
from .sources import was_asked_for
from .storage import results_files


class Destinations(Protocol):
    out: Path
    baseline: Path | None
    save_baseline: Path | None
    strict: bool


@dataclass
class Conclusion:
    results: Results
    failed: bool = False
    problems: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)


def conclude(results: Results, to: Destinations, *, write: bool = True) -> Conclusion:
    """Gate the results, write them with their reports, and save them as a baseline if sound."""
    conclusion = Conclusion(results, problems=disagreements(results.rows))
    if conclusion.problems:
        results.run["complete"] = False
    # A shard may hold only claims that cannot run here; the merge checks the whole.
    if not measured_anything(results.rows) and not (
        results.run["shard"] and results.run["all_shards"]
    ):
        conclusion.problems.append("nothing was measured")
    gate = results.run["gate"] = gate_against(to.baseline, results) if to.baseline else None
    regressed = gate is not None and not gate["passed"]
    if write:
        try:
            write_files(to.out, report_files(results) | results_files(results))
            conclusion.written.append(f"Results and reports: {to.out}")
        except OSError as error:
            conclusion.problems.append(f"cannot write the results to {to.out}: {error.strerror}")
    if to.save_baseline:
        try:
            if regressed or any(map(is_failure, results.rows)):
                raise ResultsError("the gate failed" if regressed else "a claim failed")
            dropped = save_baseline(results, to.save_baseline)
            conclusion.written += [f"Dropped from the baseline: {label_of(row)}" for row in dropped]
            conclusion.written.append(f"Baseline saved: {to.save_baseline}")
        except (ResultsError, OSError) as error:
            conclusion.problems.append(f"the baseline {to.save_baseline} was not saved: {error}")
    red = any(is_failure(row, strict=to.strict) for row in results.rows)
    conclusion.failed = red or regressed or bool(conclusion.problems)
    return conclusion


def expects_claims(baseline: Path | None, selection: Selection) -> bool:
    """Whether a configured baseline has claims that are gone from the selected paths."""
    try:
        rows = read_baseline(baseline).rows if baseline else []
    except ResultsError:
        return False
    defined = {claim for claim, *_ in selection["defined"]}
    return any(was_asked_for(row["source"], selection) and row["id"] not in defined for row in rows)
