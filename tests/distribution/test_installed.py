"""The built wheel and the command line, in a folder outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from paperclaims.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def shell(installed, tmp_path, checkpoint):
    def run(line):
        program, *arguments = shlex.split(line)
        environment = os.environ | {"PYTHONPATH": str(installed), "PAPERCLAIMS_MODEL": checkpoint}
        command = [Path(sys.executable).with_name(program), *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_the_wheel_holds_the_package_and_nothing_else(installed):
    names = {path.name for path in (installed / "paperclaims").iterdir()} - {"__pycache__"}
    assert names == {"__init__.py", "cli.py", "fixtures", "impl", "py.typed", "reports", "suites"}


def test_the_authoring_page_works_as_written(shell, tmp_path):
    blocks = re.findall(
        r'```(\w+)(?: title="(.+?)")?\n(.*?)```',
        (ROOT / "docs/authoring.md").read_text(),
        re.DOTALL,
    )
    codes = []
    for language, name, body in blocks:
        if name:
            (tmp_path / name).write_text(body)
        for line, expected in re.findall(
            r"^\$ (.+)\n(.+)", body if language == "console" else "", re.MULTILINE
        ):
            done = shell(line)
            assert expected in done.stdout, done.stdout + done.stderr
            codes.append(done.returncode)
    assert codes == [0, 0, 1, 0]


def test_run_takes_an_area_short_options_and_pytests_own(shell, tmp_path, installed):
    (tmp_path / "fixtures").mkdir()
    (tmp_path / "fixtures" / "__init__.py").write_text(
        "raise ImportError('the user's own package')"
    )
    done = shell("paperclaims run safety --scale smoke --out here -k 'source_flips and test' -v")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (
        "authority_bias.flips[capitals]" in done.stdout and "verdicts mean nothing" in done.stdout
    )
    written = {file.name for file in (tmp_path / "here").iterdir()}
    assert written == {
        "results.json",
        "samples.jsonl",
        "report.html",
        "report.md",
        "results.csv",
        "tables.tex",
    }
    assert (
        '"source": "paperclaims/suites/safety/test_authority_bias.py"'
        in (tmp_path / "here/results.json").read_text()
    )


def test_list_shows_claims_needs_and_columns(shell):
    listed = shell("paperclaims list authority_bias")
    assert listed.returncode == 0
    for text in (
        "authority_bias.removal (method)",
        "needs: a model's weights",
        "piqa: PIQA",
        "wrong: a plausible",
    ):
        assert text in listed.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "safty"], "not one of"),
        (["report", "absent"], "cannot read"),
        (["compare", "a", "b"], "does not exist"),
        (["fetch", "nothing"], "no public set nothing"),
    ],
)
def test_a_mistake_on_the_command_line_is_one_line(capsys, arguments, said):
    assert main(arguments) == pytest.ExitCode.USAGE_ERROR
    assert re.fullmatch(f"paperclaims: .*{said}.*\n", capsys.readouterr().err)
