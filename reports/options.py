"""Reads each option from its flag, or else its `PAPERCLAIMS_*` variable, or else its ini key."""

import os
from pathlib import Path
from typing import Any

import pytest

from .option_table import OPTIONS, REPEATABLE, flag


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("paperclaims")
    for name, (takes, text) in OPTIONS.items():
        if takes is None:
            group.addoption(flag(name), action="store_const", const="true", help=text)
        else:
            action = "append" if name in REPEATABLE else "store"
            group.addoption(flag(name), action=action, metavar=takes, help=text)
        parser.addini(f"claims_{name}", text, default="")


def on_command_line(config: pytest.Config) -> bool:
    return any(config.getoption(flag(name)) is not None for name in OPTIONS)


def read_options(config: pytest.Config) -> dict[str, tuple[list[str], str]]:
    """Return each option that is set: its values, and the folder that its paths start from."""
    files = _config_files(config)
    chosen = {}
    for name in OPTIONS:
        given = config.getoption(flag(name))
        variable = os.environ.get(f"PAPERCLAIMS_{name.upper()}", "")
        if given is not None:
            chosen[name] = (given if isinstance(given, list) else [given], "")
        elif variable.strip():
            chosen[name] = (
                _lines(variable.replace(";", "\n") if name in REPEATABLE else variable),
                "",
            )
        else:
            for folder, keys in files:
                if values := _lines(keys.get(f"claims_{name}", "")):
                    chosen[name] = (values, str(folder))
                    break
    return chosen


def _lines(value: Any) -> list[str]:
    value = getattr(value, "value", value)
    lines = value if isinstance(value, list) else str(value).splitlines()
    return [line for line in (str(line).strip() for line in lines) if line]


def _config_files(config: pytest.Config) -> list[tuple[Path, dict[str, Any]]]:
    """pytest's configuration, then the one nearest the working folder.

    A path among the arguments can move pytest's root away from the project's file.
    """
    # The raw values: `getini` would reject `claims_seed = 3` in TOML for not being text.
    from _pytest.config.findpaths import locate_config

    here = config.invocation_params.dir
    files = [(config.inipath.parent if config.inipath else here, dict(config._inicfg))]
    if files[0][0] != here or not config.inipath:
        _, nearest, keys, *_ = locate_config(here, [here])
        if nearest and nearest != config.inipath and not config.getoption("inifilename"):
            files.append((nearest.parent, dict(keys)))
    return files
