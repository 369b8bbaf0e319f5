import csv
import io
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from project import results, row

from paperclaims import load_results, load_samples
from paperclaims.cli import main
from paperclaims.reports.files import write_files
from paperclaims.reports.renderers import report_files
from paperclaims.reports.renderers.markdown import render_markdown
from paperclaims.reports.storage import read_results, results_files

HOSTILE = "=1+1 <script>x</script> 1<2 | a\n[link](http://a.test) **b** _c_ `d` \\ % & $ \x00\ud800"


def record(evidence):
    evidence.mean(
        "change",
        {n: -1 - n / 10 for n in range(10)},
        better="higher",
        clusters={n: n // 2 for n in range(10)},
    ).below(0)
    evidence.samples(reply={0: HOSTILE})


@pytest.fixture
def run():
    return results(
        [
            row("p.c", record, reported=HOSTILE, setting={"note": HOSTILE}),
            row("p.none", verdict="not_run"),
        ]
    )


def test_fault_43_markdown_keeps_text_as_text(run):
    page = MarkdownIt().enable("table").render(report_files(run)["report.md"])
    assert page.count("<td>") == 6
    assert not any(tag in page for tag in ("<script", "<a ", "<em>", "<code>", "\x00"))
    assert "1&lt;2 | a [link](http://a.test) **b** _c_ `d`" in page


def test_fault_43_csv_text_cannot_run_and_negative_numbers_stay_numbers(run):
    first, second = csv.DictReader(io.StringIO(report_files(run)["results.csv"]))
    assert first["reported"].startswith("'=1+1") and float(first["value"]) == pytest.approx(-1.45)
    assert (second["id"], second["verdict"], second["value"]) == ("p.none", "not_run", "")


def test_fault_43_latex_is_escaped(run):
    tables = report_files(run)["tables.tex"]
    assert r"\_c\_ `d` \textbackslash{} \% \& \$" in tables
    assert tables.count(r"\begin{tabular}") == tables.count(r"\end{tabular}") == 3


def test_fault_43_no_write_is_left_half_done(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "old", "b": "old"})
    opened = Path.open

    def full_disk(path, *arguments):
        if path.name.startswith(".b"):
            raise OSError("no space")
        return opened(path, *arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(Path, "open", full_disk)
        write_files(tmp_path, {"a": "new", "b": "new"})
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old", "b": "old"}


def test_stored_results_open_whole_as_rows_frames_and_reports(run, tmp_path, capsys):
    write_files(tmp_path, results_files(run))
    assert read_results(tmp_path).rows[0] == run.rows[0]
    frame, samples = load_results(tmp_path), load_samples(tmp_path)
    assert frame[["id", "verdict"]].values.tolist() == [["p.c", "supported"], ["p.none", "not_run"]]
    assert (frame.attrs["run"]["scale"], frame["clusters"][0]) == ("quick", 5)
    assert (len(samples), samples["values.change"][0]) == (10, -1)
    assert main(["report", str(tmp_path)]) == 0
    assert "1 supported, 1 not run" in capsys.readouterr().out
    assert (tmp_path / "report.md").read_text() == report_files(run)["report.md"]


def test_a_row_without_a_model_does_not_hide_a_models_row():
    rows = [row(record=record, model="mine"), row(verdict="not_run", reason="no panel")]
    summary = render_markdown(results(rows))
    assert "**supported**" in summary and "no panel" in summary
