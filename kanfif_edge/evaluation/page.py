"""Findings as one self-contained HTML page."""

import base64
import io
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.report.findings import Findings, Table
from kanfif_edge.report.text import printable

_SIGNATURE = '<!doctype html>\n<meta name="generator" content="kanfif-edge">'
_STYLE = {
    "text.parse_math": False,  # names come from users' files
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 160,
}
# A figure may be copied out of its page, so each bears the mark of a note that begins so.
_MARKS = {
    "SYNTHETIC": "SYNTHETIC: not accuracy on real data",
    "NOT HELD OUT": "NOT HELD OUT: may flatter the model",
}
_PHONE_LETTERS = 38


def check_page_path(path: Path) -> None:
    """Only an earlier report, or an empty file, may be replaced."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as stream:
            if stream.read(len(_SIGNATURE)) in (b"", _SIGNATURE.encode()):
                return
    raise InputError(f"{path} exists and is not an earlier report. Give another file name with --report.")


def write_page(findings: Findings, path: Path) -> None:
    check_page_path(path)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=printable,
    )
    marks = [mark for start, mark in _MARKS.items() if any(note.startswith(start) for note in findings.notes)]
    charts: dict[tuple[str, str], list[str]] = {}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        for title, caption, figure in findings.charts():
            charts.setdefault((title, caption), []).append(_png_base64(figure, marks))
    body = templates.get_template("page.html").render(
        findings=findings, charts=charts, warnings=(*_MARKS, "ONE CLASS"), is_wide=_is_wide
    )
    with atomic_file(path) as draft:
        draft.write_bytes(f"{_SIGNATURE}\n{body}\n".encode())


def _is_wide(table: Table) -> bool:
    """Whether its rows would not fit across a phone. Headings can wrap, down to about 5 letters."""
    widths = [max(5, *map(len, map(str, column))) for column in zip(*table.rows)]
    return sum(widths) + 2 * len(widths) > _PHONE_LETTERS


def _png_base64(figure: Figure, marks: list[str]) -> str:
    if marks:
        figure.set_figheight(figure.get_figheight() + 0.2 * len(marks))
        figure.supxlabel("\n".join(marks), fontsize=9, color="#9a5b00")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", metadata={"Software": None})
    return base64.b64encode(stream.getvalue()).decode()
