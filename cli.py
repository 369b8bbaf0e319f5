"""The `paperclaims` command. Each subcommand imports what it needs, so that help is quick."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from .reports.option_table import OPTIONS, flag

_SUITES = Path(__file__).resolve().parent / "suites"
_FAILED, _INTERRUPTED, _USAGE_ERROR = 1, 2, 4


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit codes are pytest's."""
        self.exit(_USAGE_ERROR, f"{self.prog}: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given, rest = parser.parse_known_args(arguments)
    if rest and given.handler is not _run:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    given.rest = rest
    try:
        return int(given.handler(given))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (ValueError, RuntimeError, OSError) as error:
        if not isinstance(error, OSError) and not hasattr(error, "claim_outcome"):
            raise
        print(f"paperclaims: {error}", file=sys.stderr)
        return _USAGE_ERROR if getattr(error, "claim_outcome", "stop") == "stop" else _FAILED


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="paperclaims", description="Tests papers' claims on a model, and gates CI on them."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, handler: object, text: str, epilog: str | None = None
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=text, description=text, epilog=epilog, allow_abbrev=False
        )
        added.set_defaults(handler=handler)
        return added

    targets = "areas, papers or paths (default: every shipped suite)"
    run = command(
        "run",
        _run,
        "run claims with pytest",
        epilog="Other options, such as -n 2 or -k NAME, go to pytest.",
    )
    run.usage = "paperclaims run [TARGET ...] [options]"
    run.description = f"Run claims with pytest. Targets are {targets}."
    for name, (takes, text) in OPTIONS.items():
        short = f"--{name.replace('_', '-')}"
        if takes is None:
            run.add_argument(short, action="store_true", help=text)
        else:
            run.add_argument(short, action="append", metavar=takes, help=text)

    listing = command("list", _list, "show papers, claims, what each needs, and datasets' columns")
    listing.add_argument("targets", nargs="*", metavar="TARGET", help=targets)

    compare = command("compare", _compare, "gate the results in B against the baseline A")
    compare.add_argument("baseline", type=Path, metavar="A", help="a baseline or results folder")
    compare.add_argument("results", type=Path, metavar="B", help="a results folder or baseline")
    compare.add_argument(
        "--out", type=Path, metavar="DIR", help="also write reports with the changes"
    )

    merge = command("merge", _merge, "join the results of shards")
    merge.add_argument(
        "shards", nargs="+", type=Path, metavar="SHARD", help="each shard's results folder"
    )
    merge.add_argument(
        "--out", type=Path, metavar="DIR", default=Path("claims-results"), help=OPTIONS["out"][1]
    )
    merge.add_argument("--baseline", type=Path, metavar="DIR", help=OPTIONS["baseline"][1])
    merge.add_argument(
        "--save-baseline", type=Path, metavar="DIR", help=OPTIONS["save_baseline"][1]
    )
    merge.add_argument("--strict", action="store_true", help=OPTIONS["strict"][1])

    report = command("report", _report, "show stored results, and write their reports again")
    report.add_argument(
        "results",
        nargs="?",
        type=Path,
        metavar="DIR",
        default=Path("claims-results"),
        help="a results folder (default claims-results)",
    )
    report.add_argument(
        "--out", type=Path, metavar="DIR", help="where the reports go (default: beside the results)"
    )

    fetch = command("fetch", _fetch, "fill a mirror of the public datasets, for use offline")
    fetch.add_argument("names", nargs="*", metavar="NAME", help="public sets (default: all)")
    fetch.add_argument(
        "--to",
        type=Path,
        metavar="DIR",
        help="the mirror to fill (default: PAPERCLAIMS_DATA_MIRROR)",
    )
    return parser


def _shipped() -> dict[str, Path]:
    """The areas and papers, each with its module's path."""
    files = list(_SUITES.glob("*/test_*.py"))
    papers = {file.stem.removeprefix("test_"): file.with_suffix("") for file in files}
    return {file.parent.name: file.parent for file in files} | papers


def _pytest(targets: Sequence[str], *options: str) -> int:
    """Start pytest as a subprocess, on modules, so that it works from any folder or worker."""
    from .impl.errors import InputError

    modules = _shipped()
    located = []
    for target in targets:
        name = target if Path(target).exists() else target.removeprefix("suites/").rstrip("/")
        if name in modules:
            located.append(
                ".".join(["paperclaims.suites", *modules[name].relative_to(_SUITES).parts])
            )
        elif Path(target.partition("::")[0]).exists():
            located.append(f".{os.sep}{target}" if not Path(target).is_absolute() else target)
        else:
            raise InputError(f"{target} is not a path, and not one of {', '.join(sorted(modules))}")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--pyargs",
        *(located or ["paperclaims.suites"]),
        *options,
    ]
    return subprocess.run(command, check=False).returncode


def _run(given: argparse.Namespace) -> int:
    options = []
    for name, (takes, _) in OPTIONS.items():
        if values := getattr(given, name):
            options += (
                [flag(name)] if takes is None else [f"{flag(name)}={value}" for value in values]
            )
    targets = []
    for previous, word in zip(["", *given.rest], given.rest, strict=False):
        # A bare word after one of pytest's options is its value, unless it names a suite.
        is_value = previous.startswith("-") and "=" not in previous
        if word.startswith("-") or (is_value and (previous == "-k" or word not in _shipped())):
            options.append(word)
        else:
            targets.append(word)
    return _pytest(targets, *options)


def _list(given: argparse.Namespace) -> int:
    plugin = ("-p", "paperclaims.fixtures.listing")
    return _pytest(
        given.targets,
        *plugin,
        "--collect-only",
        "-qq",
        "-p",
        "no:cacheprovider",
        "--claims-scale=full",
    )


def _show(lines: Iterable[tuple[str, object]]) -> None:
    print("\n".join(line for line, _ in lines))


def _compare(given: argparse.Namespace) -> int:
    from .reports import terminal
    from .reports.baselines import read_baseline
    from .reports.files import write_files
    from .reports.gate import gate_against
    from .reports.records import ResultsError
    from .reports.renderers import report_files
    from .reports.storage import RESULTS, read_results

    has_results = given.results.name == RESULTS or (given.results / RESULTS).exists()
    if given.out and not has_results:
        raise ResultsError(f"reports need a results folder, and {given.results} has no {RESULTS}")
    results = read_results(given.results) if has_results else read_baseline(given.results)
    results.run["gate"] = gate = gate_against(given.baseline, results)
    _show(terminal.gate_lines(gate))
    if given.out:
        write_files(given.out, report_files(results))
    return 0 if gate["passed"] else _FAILED


def _merge(given: argparse.Namespace) -> int:
    from .reports import terminal
    from .reports.conclusion import conclude
    from .reports.merging import merge
    from .reports.records import ResultsError

    inputs = [path.resolve() for path in (*given.shards, given.baseline) if path]
    if given.out.resolve() in [path.parent if path.is_file() else path for path in inputs]:
        raise ResultsError(f"merging would overwrite {given.out}: choose another --out")
    conclusion = conclude(merge(given.shards), given)
    _show(terminal.summary(conclusion, shutil.get_terminal_size().columns))
    return int(conclusion.failed)


def _report(given: argparse.Namespace) -> int:
    from .reports import terminal
    from .reports.conclusion import Conclusion
    from .reports.files import write_files
    from .reports.renderers import report_files
    from .reports.storage import read_results

    results = read_results(given.results)
    folder = given.out or (given.results if given.results.is_dir() else given.results.parent)
    write_files(folder, report_files(results))
    _show(
        terminal.summary(
            Conclusion(results, written=[f"Reports: {folder}"]), shutil.get_terminal_size().columns
        )
    )
    return 0


def _fetch(given: argparse.Namespace) -> int:
    from .fixtures.public import fill_mirror

    for line in fill_mirror(given.names, given.to):
        print(line)
    return 0
