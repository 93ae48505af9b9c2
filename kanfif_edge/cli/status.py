from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

import typer

from kanfif_edge.cli.options import JSON

if TYPE_CHECKING:
    from kanfif_edge.daemon.report import Report
    from kanfif_edge.daemon.status import Status

STATE = typer.Option(..., metavar="DIR", help="The folder given to `serve --state`.")


def command(
    state: Path = STATE,
    as_json: bool = JSON,
    events: int = typer.Option(20, min=0, max=1000, metavar="N", help="How many of the last events to show."),
) -> None:
    """Show the daemon's health, problems and last events. Exits 0 only if it is running and well.

    Example: kanfif-edge status --state state
    """
    import json

    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.daemon.report import read_report
    from kanfif_edge.report.text import printable

    report = read_report(state, events)
    lines = [json.dumps(report.as_json(), indent=1)] if as_json else map(printable, _lines(report))
    with results_stream(None) as stream:
        stream.writelines(f"{line}\n" for line in lines)
    raise typer.Exit(0 if report.is_well else 1)


def _lines(report: Report) -> Iterator[str]:
    count = len(report.problems)
    if report.status is None:
        yield "Not answering." if report.running else "Not running."
    elif count:
        yield f"Running, with {count} problem{'s' * (count > 1)}."
    else:
        yield "Running and well." if report.is_well else "Running, but not ready."
    if report.status:
        yield from (f"  {name:<9}{text}" for name, text in _figures(report.status).items())
    if count:
        yield from ("", "Problems")
    for problem in report.problems:
        since = f" (since {problem.since})" if problem.since else ""
        yield f"  {problem.severity:<9}{problem._replace(remedy='')}{since}"
        if problem.remedy:
            yield f"{'':<11}{problem.remedy}"
    if report.events:
        yield from ("", "Events")
    yield from (f"  {event.time}  {event.severity:<8} {event.text}" for event in report.events)


def _figures(status: Status) -> dict[str, str]:
    marks = {
        f"converted {status.model_created}": status.model_created,
        "on trial": status.on_trial,
        "can be rolled back": status.previous_model,
        "updates must be signed": status.signed_only,
    }
    model = f"{status.model_name} {status.model_hash[:12]} on {status.device}"
    quiet = status.seconds_since_input
    figures = {
        "Model": ", ".join([model, *(mark for mark, holds in marks.items() if holds)]),
        "Up": f"{_span(status.uptime_seconds)}; last good check {_span(status.seconds_since_check)} ago",
        "Inbox": f"{status.inbox}: {'paused, ' * status.paused}{status.inbox_backlog:,} in it, "
        f"{status.waiting_observations:,} waiting for history; "
        + ("none taken since the start" if quiet is None else f"last taken {_span(quiet)} ago"),
        "Results": f"{status.counters['results']:,} since the start; "
        f"{status.unacknowledged_results:,} not acknowledged",
        "Storage": f"{status.used_bytes / 1e6:,.0f} of {status.quota_bytes / 1e6:,.0f} MB",
    }
    sensors = ((status.temperature_celsius, "C"), (status.power_watts, "W"))
    chip = ", ".join(f"{value:g} {unit}" for value, unit in sensors if value is not None)
    return {**figures, "Chip": chip} if chip else figures


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
