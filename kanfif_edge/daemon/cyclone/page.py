"""The recent storms of either cyclone family, on the status page and in the metrics."""

from __future__ import annotations

import hashlib
from collections import Counter
from datetime import datetime, timezone
from typing import Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from kanfif_edge.daemon.cyclone import chart
from kanfif_edge.daemon.cyclone.storms import MAX_RESULTS, MAX_STORMS, Fix, Storm, ended, recent_storms
from kanfif_edge.daemon.http.markup import (
    NOTHING,
    duration,
    escaped,
    flag_remarks,
    folded,
    remark,
    row,
    table,
)
from kanfif_edge.daemon.http.page import Section, View
from kanfif_edge.report.flags import in_words
from kanfif_edge.report.text import printable
from kanfif_edge.tasks.cyclone.observation import NAMING

_OPEN_CHARTS = 2
_HEADINGS = ("Storm", "Wind,&nbsp;kt", "6&nbsp;h", "24&nbsp;h", "Age")
_CHARTS = {
    "Wind, kt": ("wind_kt", "wind_low_kt", "wind_high_kt"),
    "Radius of maximum wind, nmi": ("rmw_nmi",),
}
_GAUGES = {
    "wind_kt": "wind",
    "wind_low_kt": "wind: the low end of its 80% interval",
    "wind_high_kt": "wind: the high end of its 80% interval",
    "rmw_nmi": "RMW",
    "lat": "latitude",
    "lon": "longitude",
    "bulletin_age_hours": "result: the age of its bulletin",
}


def section(view: View) -> Section:
    return Section(
        _storms(view),
        f"One .npy for each storm every 3 hours, named {NAMING.replace('[_rotate90]', '')}, or an .npz with "
        "storm, time, track and image. A storm's first result comes with its third observation.",
    )


def scan_section(view: View) -> Section:
    return Section(
        _storms(view),
        "A bulletin (ATCF a-deck or b-deck, TCVitals or CSV), and then scans (FY-4 AGRI level 1, or CF "
        "netCDF). Each scan gives a result for every active storm that it covers.",
    )


def metrics(view: View) -> list[Metric]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"kanfif_storm_{name}", meaning, labels=["storm", *labels])

    values = {
        name: gauge(name, f"A storm's latest {what}. Absent if suspect") for name, what in _GAUGES.items()
    }
    seen = gauge("time_seconds", "The Unix time of a storm's latest result")
    suspect = gauge("suspect", "1 if a storm's latest result is suspect")
    flags = gauge("flag", "1 for each flag of a storm's latest result", "flag")
    for storm, fix in {printable(storm.key): storm.last for storm in recent_storms(view)}.items():
        for name, family in values.items():
            value = fix.sound(name)
            if value is not None:
                family.add_metric([storm], value)
        seen.add_metric([storm], fix.time.replace(tzinfo=timezone.utc).timestamp())
        suspect.add_metric([storm], fix.is_suspect)
        for flag in sorted(set(fix.result.flags)):
            flags.add_metric([storm, flag], 1)
    return [family for family in (*values.values(), seen, suspect, flags) if family.samples]


def _storms(view: View) -> str:
    storms, now = recent_storms(view), datetime.now(timezone.utc).replace(tzinfo=None)
    if not storms:
        return "<h2>Storms</h2><p>No results yet.</p>"
    waits = {each.subject: each.reason for each in view.status.problems if each.kind == "storm"}
    gone = {key for key in ended(storms, now) if printable(key) not in waits}
    over = [storm for storm in storms if storm.key in gone]
    current = [storm for storm in storms if storm.key not in gone]
    current.sort(key=lambda storm: -(storm.last.value("wind_kt") or 0))

    def listed(some: Sequence[Storm]) -> str:
        return table(_HEADINGS, [_row(storm, waits.get(printable(storm.key), ""), now) for storm in some])

    fixes = [fix for storm in storms for fix in storm.fixes]
    scales = {
        label: chart.scale(fix.sound(name) or 0 for fix in fixes for name in names)
        for label, names in _CHARTS.items()
    }
    opened = {storm.key for storm in (current or over)[:_OPEN_CHARTS]}
    has_interval = "wind_low_kt" in view.journal.signature.outputs
    parts = [
        "<h2>Current storms</h2>",
        listed(current) if current else "<p>None has had a result for a day.</p>",
        '<p class="note">6 h and 24 h are the changes in wind. Age is that of the observation.'
        f"{' Under each wind is its 80% interval, which is the band in its chart.' * has_interval}</p>",
        folded("ended", f"Ended storms: {len(over)}", listed(over), not current) * bool(over),
        f'<h2>Charts</h2><p class="note">Up to {MAX_STORMS} storms from the last {MAX_RESULTS:,} results, on '
        "one scale. An amber ring marks a flagged result, and a red dot a suspect one.</p>",
        *(_charts(storm, scales, storm.key in opened) for storm in [*current, *over]),
    ]
    return "".join(parts)


def _row(storm: Storm, waits_for: str, now: datetime) -> str:
    last, age = storm.last, (now - storm.last.time).total_seconds()
    changes = [storm.change(hours) for hours in (6, 24)]
    cells = [
        f'<a href="#{_anchor(storm)}-charts">{_name(storm)}</a>',
        _wind(last),
        *(NOTHING if change is None else f"{round(change):+d}" for change in changes),
        duration(age).replace(" ", "&nbsp;") if age >= 0 else "future",
    ]
    missed = " or ".join(f"{time:%Y-%m-%d %H:%M}" for time in storm.missed_times())
    if missed and not waits_for:
        waits_for = f"The observation of {missed} is missing, and will revise this wind if it comes."
    remarks = [f'<b class="warn">Waiting.</b> {remark(waits_for, "warn")}'] * bool(waits_for)
    return row(cells, [*remarks, *flag_remarks(last.result.flags), *map(remark, _particulars(last))])


def _wind(fix: Fix) -> str:
    wind, low, high = map(fix.value, _CHARTS["Wind, kt"])
    if wind is None:
        return NOTHING
    if fix.is_suspect:
        return f'<s class="bad">{wind:.1f}</s><small class="bad">suspect</small>'
    interval = "" if low is None or high is None else f"<small>{low:.0f}&nbsp;to&nbsp;{high:.0f}</small>"
    return f"<b>{wind:.1f}</b>{interval}"


def _particulars(fix: Fix) -> list[str]:
    lat, lon, eye, age = map(fix.value, ("lat", "lon", "eye", "bulletin_age_hours"))
    rmw, texts = fix.sound("rmw_nmi"), [f"{fix.time:%Y-%m-%d %H:%M}."]
    if lat is not None and lon is not None:
        lon = (lon + 180) % 360 - 180
        source = "" if eye is None else ", from the eye" if eye else ", the first guess"
        texts.append(f"{abs(lat):.1f}°{'NS'[lat < 0]} {abs(lon):.1f}°{'EW'[lon < 0]}{source}.")
    if rmw is not None:
        texts.append(f"RMW {rmw:.1f} nmi.")
    if age is not None:
        texts.append(f"Bulletin {age:.1f} h old.")
    return texts


def _charts(storm: Storm, scales: Mapping[str, Sequence[float]], is_open: bool) -> str:
    figures = "".join(
        chart.draw(storm.fixes, names, label, scales[label]) for label, names in _CHARTS.items()
    )
    counts = Counter(flag for fix in storm.fixes for flag in fix.result.flags)
    flags = "".join(
        f"<li>{escaped(in_words(flag))} ({count:,} of {len(storm.fixes):,}).</li>"
        for flag, count in counts.items()
    )
    dates = " to ".join(sorted({f"{fix.time:%Y-%m-%d}" for fix in (storm.fixes[0], storm.last)}))
    content = f'<div class="charts" id="{_anchor(storm)}-charts">{figures}</div><ul class="note">{flags}</ul>'
    return folded(_anchor(storm), f"<h3>{_name(storm)}</h3> <small>{dates}</small>", content, is_open)


def _name(storm: Storm) -> str:
    name = storm.last.result.context.get("name")
    return escaped(f"{name} ({storm.key})" if name and name != storm.key else storm.key)


def _anchor(storm: Storm) -> str:
    return "storm-" + hashlib.sha256(storm.key.encode(errors="surrogatepass")).hexdigest()[:12]
