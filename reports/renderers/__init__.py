"""Results as HTML, Markdown, CSV and LaTeX. In each, text from data or a model stays text."""

from ..records import Results
from .html import render_html
from .latex import render_latex
from .markdown import render_markdown
from .spreadsheet import render_csv


def report_files(results: Results) -> dict[str, str]:
    return {
        "report.html": render_html(results),
        "report.md": render_markdown(results),
        "results.csv": render_csv(results),
        "tables.tex": render_latex(results),
    }
