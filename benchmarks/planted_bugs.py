"""Plants one bug in each paper's method, in a copy of the tree, and shows what turns red.

python benchmarks/planted_bugs.py [PAPER...] [--out DIR] [--minutes N] [-- pytest options]

Exits with 1 unless every bug is caught. A catch means something only if the unchanged suite passes
the gate on this machine. Pytest runs inside the copy, so give it absolute paths.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from paperclaims.reports.records import Results, ResultsError, is_failure, key_of, label_of
from paperclaims.reports.storage import RESULTS, read_results

ROOT = Path(__file__).resolve().parents[1]
BUGS: dict[str, dict[str, str]] = tomllib.loads(
    Path(__file__).with_suffix(".toml").read_text("utf-8")
)
CAUGHT = ("gate", "failed theorem")
# These fail the gate without any comparison having been made.
NOT_COMPARED = ("is incomparable", ", is missing", "is no longer measured")


def planted(bug: dict[str, str], root: Path = ROOT) -> str:
    """Return the source of the bug's file, with the bug in it."""
    source = (root / bug["file"]).read_text("utf-8")
    if (count := source.count(bug["find"])) != 1:
        raise ValueError(f"{bug['find']!r} occurs {count} times in {bug['file']}")
    return source.replace(bug["find"], bug["replace"])


def copy_tree(copy: Path) -> dict[str, str]:
    """Copy the working tree, less what git ignores. Return an environment that imports it."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")):
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    environment = os.environ | {"PYTHONPATH": str(copy / ".links")}
    where = [sys.executable, "-c", "import paperclaims.impl as impl; print(impl.__file__)"]
    imported = subprocess.check_output(where, cwd=copy, env=environment, text=True).strip()
    assert Path(imported).resolve().is_relative_to(copy.resolve()), f"{imported} is not the copy"
    return environment


def what_turned_red(results: Results) -> tuple[str, str]:
    """Return one of `CAUGHT`, "error" or "GREEN", and the first finding of that kind."""
    gate = results.run["gate"]
    failures = [found for found in gate["findings"] if found["level"] == "failure"]
    ran = {key_of(row): row for row in results.rows if row["verdict"] not in ("error", "not_run")}
    crashes = sum(row["verdict"] == "error" for row in results.rows)
    also = f" (claims in error: {crashes})" if crashes else ""
    for row in filter(is_failure, ran.values()):
        return "failed theorem", label_of(row) + also
    for found in failures:
        message = found["message"]
        if (found["claim"], found["cell"]) in ran and not any(s in message for s in NOT_COMPARED):
            return "gate", message.partition(", a change of")[0] + also
    return ("error", failures[0]["message"]) if failures else ("GREEN", "")


def run(paper: str, out: Path, minutes: float, options: list[str]) -> tuple[str, str]:
    """Run the paper's suite with its bug, leaving the results and pytest's output in `out`."""
    out.mkdir(parents=True, exist_ok=True)
    (out / RESULTS).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, (out / "pytest.log").open("w") as log:
        copy, bug = Path(folder) / "planted", BUGS[paper]
        environment = copy_tree(copy)
        try:
            (copy / bug["file"]).write_text(planted(bug, copy), "utf-8")
        except (OSError, ValueError) as error:
            return "error", str(error)
        (suite,) = copy.glob(f"suites/*/test_{paper}.py")
        command = [sys.executable, "-m", "pytest", str(suite.relative_to(copy))]
        command += ["--claims-scale=quick", "--claims-baseline=suites/baseline"]
        command += [f"--claims-out={out}", *options]
        # In a session of its own, so that its workers and browsers can be ended with it.
        process = subprocess.Popen(
            command, cwd=copy, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            code = process.wait(60 * minutes)
        except subprocess.TimeoutExpired:
            return "error", f"not finished in {minutes:g} minutes"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    try:
        kind, detail = what_turned_red(read_results(out))
    except ResultsError:
        return "error", f"pytest exited with {code}, and left no results"
    return ("error", f"pytest exited with {code}") if kind == "GREEN" and code else (kind, detail)


def main(arguments: list[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("papers", nargs="*", metavar="PAPER", help="default: all")
    parser.add_argument("--out", type=Path, default=ROOT / "claims-results" / "planted")
    parser.add_argument("--minutes", type=float, default=30, help="limit of each run (default 30)")
    given = parser.parse_args(arguments[:cut])
    if unknown := set(given.papers) - BUGS.keys():
        parser.error(f"no bug for {', '.join(sorted(unknown))}: choose from {', '.join(BUGS)}")

    print("| paper | bug | what turned red | seconds |\n|---|---|---|---|", flush=True)
    papers, caught = given.papers or list(BUGS), 0
    for paper in papers:
        began = time.perf_counter()
        kind, detail = run(paper, given.out.resolve() / paper, given.minutes, arguments[cut + 1 :])
        red = " ".join(f"{kind}: {detail}".split()).replace("|", r"\|") if detail else kind
        seconds = time.perf_counter() - began
        print(f"| {paper} | {BUGS[paper]['bug']} | {red} | {seconds:.0f} |", flush=True)
        caught += kind in CAUGHT
    print(f"\nCaught {caught} of {len(papers)}. Results: {given.out}")
    return int(caught < len(papers))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
