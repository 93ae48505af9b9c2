"""The pieces that the daemon's pages are made of. Arguments are HTML unless they are said to be text."""

from __future__ import annotations

import base64
import hashlib
import html
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from kanfif_edge.daemon.journal import REVISED, SUSPECT
from kanfif_edge.report.flags import in_words
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.encoding import SYNTHETIC_MODEL

NOTHING = "&ndash;"
# These tell of the model or the record, and single out no observation.
GENERAL_FLAGS = frozenset({SYNTHETIC_MODEL, "estimated_calibration", REVISED})
_FLAG_TONES = {**dict.fromkeys(GENERAL_FLAGS, ""), SUSPECT: "bad", SYNTHETIC_MODEL: "bad"}
_STYLE = Path(__file__).with_name("page.css").read_text()
_SCRIPT = Path(__file__).with_name("page.js").read_text()
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"connect-src 'self'; script-src 'sha256-{_SCRIPT_HASH}'",
    "Cache-Control": "no-store",
}


def document(title: str, body: str, refreshes: bool = False) -> bytes:
    refresh = f'<script>{_SCRIPT}</script><noscript><meta http-equiv="refresh" content="30"></noscript>'
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style>{refresh * refreshes}</head><body><main>{body}</main></body></html>"
    ).encode()


def escaped(text: object) -> str:
    return html.escape(printable(text))


def facts(texts: Mapping[str, str]) -> str:
    items = (f"<div><dt>{escaped(name)}</dt><dd>{escaped(text)}</dd></div>" for name, text in texts.items())
    return f"<dl>{''.join(items)}</dl>"


def folded(name: str, summary: str, content: str, is_open: bool = False) -> str:
    """`name` is unique in the page, and keeps the reader's choice across refreshes."""
    return f'<details id="{name}"{" open" * is_open}><summary>{summary}</summary>{content}</details>'


def table(headings: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="scrolls"><table><thead><tr>{head}</tr></thead>{"".join(rows)}</table></div>'


def row(cells: Sequence[str], remarks: Iterable[str] = (), tone: str = "") -> str:
    """The remarks run under the cells, where a phone has room for them."""
    below = " ".join(remarks)
    below = below and f'<tr class="remarks"><td colspan="{len(cells)}">{below}</td></tr>'
    return f'<tbody class="{tone}"><tr>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>{below}</tbody>'


def remark(text: str, tone: str = "") -> str:
    return f'<span class="{tone}">{escaped(text)}</span>'


def flag_remarks(flags: Iterable[str]) -> list[str]:
    return [remark(f"{in_words(flag)}.", _FLAG_TONES.get(flag, "warn")) for flag in flags]


def minute(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")


def duration(seconds: float) -> str:
    for unit, size, least in (("years", 31_557_600, 2), ("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= least * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
