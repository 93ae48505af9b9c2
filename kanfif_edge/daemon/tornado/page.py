"""A tornado detector's results on the status page."""

from __future__ import annotations

from kanfif_edge.daemon.http.markup import NOTHING, escaped, flag_remarks, minute, remark, row, table
from kanfif_edge.daemon.http.page import TABLE_ROWS, Section, View
from kanfif_edge.daemon.journal import Result

_EXPECTS = "Radar files in TorNet's netCDF layout (.nc). Each gives one probability."


def section(view: View) -> Section:
    threshold = f"{view.task.settings()['threshold']:.3f}"
    rows = [
        # The journal does not hold an earlier model's threshold.
        _row(result, threshold if result.model_hash == view.status.model_hash else NOTHING)
        for result in view.journal.latest(TABLE_ROWS)
    ]
    results = (
        table(["Radar", "Probability", "Threshold", "Alert"], rows) if rows else "<p>No results yet.</p>"
    )
    note = f'<p class="note">A probability of {threshold} or more raises an alert.</p>'
    return Section(f"<h2>Latest results</h2>{note}{results}", _EXPECTS)


def _row(result: Result, threshold: str) -> str:
    (file, site, time), alerts = result.key, bool(result.outputs["alert"])
    cells = [
        f"<b>{escaped(site)}</b>",
        f"<b>{result.outputs['probability']:.3f}</b>",
        threshold,
        "<b>yes</b>" if alerts else "no",
    ]
    return row(cells, [*flag_remarks(result.flags), remark(f"{minute(time)}, {file}")], "bad" * alerts)
