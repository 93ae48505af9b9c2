"""Findings as one self-contained HTML page."""

import base64
import io
from pathlib import Path

import jinja2
import matplotlib

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.report.findings import Chart, Findings
from kanfif_edge.report.text import printable

_SIGNATURE = '<!doctype html>\n<meta name="generator" content="kanfif-edge">'
_STYLE = {
    "text.parse_math": False,  # names come from users' files
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 110,
}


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
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        charts = [(chart.title, chart.caption, _png_base64(chart)) for chart in findings.charts()]
    body = templates.get_template("page.html").render(findings=findings, charts=charts)
    with atomic_file(path) as draft:
        draft.write_bytes(f"{_SIGNATURE}\n{body}\n".encode())


def _png_base64(chart: Chart) -> str:
    stream = io.BytesIO()
    chart.figure.savefig(stream, format="png", metadata={"Software": None})
    return base64.b64encode(stream.getvalue()).decode()
