"""The recent storms, on the status page and in the metrics."""

from __future__ import annotations

from datetime import timedelta, timezone
from typing import Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from kanfif_edge.daemon.cyclone import chart
from kanfif_edge.daemon.downlink.records import time_of
from kanfif_edge.daemon.http.page import escaped
from kanfif_edge.daemon.journal import Journal, Result
from kanfif_edge.report.text import printable

MAX_STORMS = 50
MAX_RESULTS = 5000
_LIFETIME = timedelta(days=45)  # longer than any storm has lasted: older results are a namesake's


def recent_storms(journal: Journal) -> dict[str, list[Result]]:
    """Each storm's results in time order, with the storm that was seen last first."""
    storms: dict[str, list[Result]] = {}
    for result in sorted(journal.latest(MAX_RESULTS), key=lambda result: result.key[1], reverse=True):
        later = storms.setdefault(result.key[0], [])
        if not later or time_of(later[0]) - time_of(result) <= _LIFETIME:
            later.append(result)
    return {storm: results[::-1] for storm, results in list(storms.items())[:MAX_STORMS]}


def section(journal: Journal) -> str:
    storms = recent_storms(journal)
    if not storms:
        return "<h2>Storms</h2><p>No results yet. A storm's first comes with its third observation.</p>"
    note = (
        f"Up to {MAX_STORMS} storms from the last {MAX_RESULTS:,} results, in UTC. "
        "An amber ring marks a flagged result, and a red dot a suspect one."
    )
    return f'<h2>Storms</h2><p class="note">{note}</p>' + "".join(map(_storm, storms.values()))


def _storm(results: Sequence[Result]) -> str:
    last = results[-1]
    charts = chart.draw(results, "wind_kt", "Wind, kt") + chart.draw(results, "rmw_nmi", "RMW, nmi")
    return (
        f"<section><h3>{escaped(last.key[0])}</h3><p>Wind <b>{last.outputs['wind_kt']:.1f} kt</b>, "
        f"RMW <b>{last.outputs['rmw_nmi']:.1f} nmi</b> at {time_of(last):%Y-%m-%d %H:%M} "
        f'<span class="warn">{escaped(", ".join(last.flags))}</span></p>'
        f'<div class="charts">{charts}</div></section>'
    )


def metrics(journal: Journal) -> list[Metric]:
    wind = GaugeMetricFamily("kanfif_storm_wind_kt", "A storm's latest wind", labels=["storm"])
    rmw = GaugeMetricFamily("kanfif_storm_rmw_nmi", "A storm's latest RMW", labels=["storm"])
    seen = GaugeMetricFamily("kanfif_storm_time_seconds", "The Unix time of those", labels=["storm"])
    latest = {printable(storm): results[-1] for storm, results in recent_storms(journal).items()}
    for storm, result in latest.items():
        wind.add_metric([storm], result.outputs["wind_kt"])
        rmw.add_metric([storm], result.outputs["rmw_nmi"])
        seen.add_metric([storm], time_of(result).replace(tzinfo=timezone.utc).timestamp())
    return [wind, rmw, seen]
