"""The status page: one document, with no scripts and nothing fetched."""

from __future__ import annotations

import html
from datetime import timedelta
from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np

from kanfif_edge import __version__
from kanfif_edge.daemon.config import MB
from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.status import COUNTERS, Status
from kanfif_edge.families import part_of
from kanfif_edge.report.text import printable

HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}
_STYLE = Path(__file__).with_name("page.css").read_text()
_TABLE_ROWS = 50


def render(status: Status, journal: Journal) -> bytes:
    """Reads the journal, so it blocks."""
    try:
        results = part_of(journal.signature.task, "page")(journal)
    except JournalError as error:
        results = f'<p class="bad">{escaped(error)}</p>'
    totals = {meaning: f"{status.counters.get(name, 0):,}" for name, meaning in COUNTERS.items()}
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>kanfif-edge status</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="refresh" content="30"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style></head><body>{_health(status)}{results}"
        f'<h2>Since the start</h2>{_facts(totals)}<p class="note">kanfif-edge {__version__}</p></body></html>'
    ).encode()


def escaped(value: object) -> str:
    return html.escape(printable(value))


def _facts(facts: Mapping[str, str]) -> str:
    items = (f"<div><dt>{escaped(name)}</dt><dd>{escaped(value)}</dd></div>" for name, value in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _health(status: Status) -> str:
    tone, verdict = ("warn", "degraded") if status.problems else ("good", "healthy")
    if not status.ready:
        tone, verdict = "bad", "not ready"
    facts = {
        "Device": status.device + ", in place of the NPU" * status.npu_fallback,
        "Model": status.model_hash[:12] + ", on trial" * status.on_trial,
        "Running for": str(timedelta(seconds=round(status.uptime_seconds))),
        "Last good check": f"{status.seconds_since_check:,.0f} s ago",
        "Files in the inbox": f"{status.inbox_backlog:,}" + ", not being taken" * (not status.taking_input),
        "Observations waiting for history": f"{status.waiting_observations:,}",
        "Unacknowledged results": f"{status.unacknowledged_results:,}",
        "Storage": f"{status.used_bytes / MB:,.1f} of {status.quota_bytes / MB:,g} MB",
    }
    if status.temperature_celsius is not None:
        facts["Chip temperature"] = f"{status.temperature_celsius:.0f} °C"
    if status.power_watts is not None:
        facts["Chip power"] = f"{status.power_watts:.1f} W"
    problems = "".join(f'<p class="{tone}">{escaped(str(problem))}</p>' for problem in status.problems)
    return f'<h1>kanfif-edge is <span class="{tone}">{verdict}</span></h1>{problems}{_facts(facts)}'


def latest_results(journal: Journal, alarm: str | None = None) -> str:
    """The section for a family that has none of its own. A row stands out if its output `alarm` is set."""
    signature, results = journal.signature, journal.latest(_TABLE_ROWS)
    if not results:
        return "<h2>Latest results</h2><p>No results yet. Put files in the inbox.</p>"
    rows = [f"<tr>{_cells('th', [*signature.key_columns, *signature.outputs, 'flags'])}</tr>"]
    for result in results:
        values = [_numbers(result.outputs[name]) for name in signature.outputs]
        tone = "bad" if alarm and result.outputs[alarm] else ""
        rows.append(
            f'<tr class="{tone}">{_cells("td", [*result.key, *values, ", ".join(result.flags)])}</tr>'
        )
    return f'<h2>Latest results</h2><div class="scrolls"><table>{"".join(rows)}</table></div>'


def _cells(tag: str, values: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escaped(value)}</{tag}>" for value in values)


def _numbers(output: Any) -> str:
    values = np.ravel(output)
    return ", ".join(f"{value:.4g}" for value in values[:6]) + ", …" * (len(values) > 6)
