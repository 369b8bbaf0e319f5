"""Names for test files that do not depend on pytest's root, or on how the package is installed."""

from fnmatch import fnmatch
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import pytest

from .records import Selection

PACKAGE = Path(__file__).resolve().parents[1]
_SUITES = PACKAGE / "suites"
_ROOT_MARKS = ("pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "tox.ini")


@cache
def source_name(path: Path, home: Path) -> str:
    """Return `path` relative to its project, or to the folder `home` if it has none."""
    path, home = path.resolve(), home.resolve()
    if path.is_relative_to(_SUITES):
        return f"paperclaims/{path.relative_to(PACKAGE).as_posix()}"
    folders = [folder for folder in (path, *path.parents) if folder.is_dir()]
    roots = [
        *(folder for folder in folders if (folder / ".git").exists()),
        *(
            folder
            for folder in folders[::-1]
            if any((folder / mark).exists() for mark in _ROOT_MARKS)
        ),
        *(folder for folder in folders if folder == home),
        *(folder for folder in folders if not (folder / "__init__.py").exists()),
    ]
    return path.relative_to(roots[0]).as_posix()


def selected_paths(config: pytest.Config, home: Path) -> tuple[list[str], list[str]]:
    """Return the files and folders that were asked for whole, and the ignored patterns."""
    here = config.invocation_params.dir
    paths = [_locate(argument, config) for argument in config.args if "::" not in argument]
    ignored = [source_name(here / path, home) for path in config.getoption("ignore") or []]
    globs = [f"*{pattern}" for pattern in config.getoption("ignore_glob") or []]
    # --lf leaves tests out while collecting, so no file is known whole.
    whole = [] if config.getoption("lf", False) else paths
    return [source_name(path, home) for path in whole], ignored + globs


def was_asked_for(source: str, selection: Selection) -> bool:
    """Whether a claim in the file `source` would have been collected, had it existed."""
    file = PurePosixPath(source)
    if any(file.is_relative_to(path) or fnmatch(source, path) for path in selection["ignored"]):
        return False
    shipped = file.is_relative_to("paperclaims/suites")
    # "." is the user's own project, which does not hold the installed suites.
    return any(file.is_relative_to(p) and not (shipped and p == ".") for p in selection["paths"])


def _locate(argument: str, config: pytest.Config) -> Path:
    path = config.invocation_params.dir / argument
    if config.getoption("pyargs") and not path.exists():
        spec = find_spec(argument)
        if spec and spec.origin:
            origin = Path(spec.origin)
            return origin.parent if spec.submodule_search_locations else origin
    return path
