"""The status page: what is wrong, the latest results, and how the daemon is set up."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from kanfif_edge import __version__
from kanfif_edge.daemon.config import MB
from kanfif_edge.daemon.http.markup import (
    document,
    duration,
    escaped,
    facts,
    flag_remarks,
    folded,
    minute,
    row,
    table,
)
from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.status import COUNTERS, Event, Problem, Status
from kanfif_edge.families import part_of
from kanfif_edge.tasks.base import Task

TABLE_ROWS = 50
_OPEN_NOTICES = 6
_TONES = {"error": "bad", "warning": "warn"}


class View(NamedTuple):
    """What a family's section and metrics are drawn from. Reading the journal blocks."""

    status: Status
    task: Task
    journal: Journal


class Section(NamedTuple):
    html: str
    expects: str  # text: what belongs in the inbox


def render(view: View, infer_url: str) -> bytes:
    status = view.status
    try:
        section = part_of(view.task.name, "page")(view)
    except JournalError as error:
        section = Section(f'<p class="notice bad">{escaped(error)}</p>', "")
    totals = {meaning: f"{status.counters.get(name, 0):,}" for name, meaning in COUNTERS.items()}
    parts = [
        _verdict(status),
        '<p id="away" role="alert"></p>',
        _notices(status.problems),
        section.html,
        _set_up(view, section.expects, infer_url),
        f"<h2>Health</h2>{facts(_health(status))}",
        _events(status.events),
        folded("totals", "Totals since the start", facts(totals)),
        f'<p class="note">kanfif-edge {__version__}. Times are UTC.</p>',
    ]
    return document("kanfif-edge status", "".join(parts), refreshes=True)


def _verdict(status: Status) -> str:
    tone, verdict = ("warn", "degraded") if status.problems else ("good", "healthy")
    if status.paused:
        tone, verdict = "warn", "paused"
    if not status.ready:
        tone, verdict = "bad", "not ready"
    return f'<h1>kanfif-edge is <span class="{tone}">{verdict}</span></h1>'


def _notices(problems: Sequence[Problem]) -> str:
    """The first few, and the first of every kind, so that a flood of one kind hides no other."""
    shown: list[Problem] = []
    for problem in problems:
        if len(shown) < _OPEN_NOTICES or all(problem.kind != each.kind for each in shown):
            shown.append(problem)
    rest = [_notice(problem) for problem in problems if problem not in shown]
    return "".join(map(_notice, shown)) + folded("problems", f"{len(rest)} more", "".join(rest)) * bool(rest)


def _notice(problem: Problem) -> str:
    subject = problem.subject and f"<b>{escaped(problem.subject)}</b>: "
    since = problem.since and f"<small>Since {escaped(minute(problem.since))}</small>"
    return (
        f'<p class="notice {_TONES[problem.severity]}">{subject}{escaped(problem.reason)} '
        f"<em>{escaped(problem.remedy)}</em> {since}</p>"
    )


def _set_up(view: View, expects: str, infer_url: str) -> str:
    status = view.status
    texts = {
        "Model": status.model_name + ", on trial" * status.on_trial,
        "Task": view.task.name + ", trained on synthetic data" * status.synthetic,
        "Model's hash": status.model_hash[:12],
        "Converted": minute(status.model_created or ""),
        "Device": status.device + ", in place of the NPU" * status.npu_fallback,
        "Updates": "signed only" if status.signed_only else "need no signature",
    }
    ways_in = {"Inbox": status.inbox, "What to put there": expects, "Inference URL": infer_url}
    known, ways_in = ({name: text for name, text in each.items() if text} for each in (texts, ways_in))
    return f'<h2>Set-up</h2>{facts(known)}<div class="long">{facts(ways_in)}</div>'


def _health(status: Status) -> dict[str, str]:
    texts = {
        "Running for": duration(status.uptime_seconds),
        "Last good check": f"{duration(status.seconds_since_check)} ago",
        "Files in the inbox": f"{status.inbox_backlog:,}" + ", not being taken" * (not status.taking_input),
        "Observations waiting for history": f"{status.waiting_observations:,}",
        "Unacknowledged results": f"{status.unacknowledged_results:,}",
        "Storage": f"{status.used_bytes / MB:,.1f} of {status.quota_bytes / MB:,g} MB",
    }
    if status.temperature_celsius is not None:
        texts["Chip temperature"] = f"{status.temperature_celsius:.0f} °C"
    if status.power_watts is not None:
        texts["Chip power"] = f"{status.power_watts:.1f} W"
    return texts


def _events(events: Sequence[Event]) -> str:
    lines = (
        f'<p><small>{escaped(minute(each.time))}</small> <span class="{_TONES.get(each.severity, "note")}">'
        f"{escaped(each.severity)}</span> {escaped(each.text)}</p>"
        for each in reversed(events)
    )
    return folded("events", "Latest events", "".join(lines)) * bool(events)


def latest_results(view: View) -> Section:
    """The section for a family that has none of its own."""
    signature, results = view.journal.signature, view.journal.latest(TABLE_ROWS)
    rows = [
        row(
            [escaped(", ".join(result.key)), *(_numbers(result.outputs[name]) for name in signature.outputs)],
            flag_remarks(result.flags),
        )
        for result in results
    ]
    headings = [escaped(name) for name in (", ".join(signature.key_columns), *signature.outputs)]
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in signature.inputs.items())
    return Section(
        f"<h2>Latest results</h2>{table(headings, rows) if rows else '<p>No results yet.</p>'}",
        f"Arrays (.npy, .npz), tables or pictures, as predict takes them. One sample's shapes: {shapes}.",
    )


def _numbers(output: Any) -> str:
    values = np.ravel(output)
    form = "d" if values.dtype.kind == "i" else ".4g"
    return ", ".join(f"{value:{form}}" for value in values[:6]) + ", …" * (len(values) > 6)
