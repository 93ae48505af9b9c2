"""One output of one storm against time, as inline SVG.

Places across are percentages, so that the chart fills any width and its text keeps its size.
"""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from statistics import median_low
from typing import Iterable, Sequence

from kanfif_edge.daemon.cyclone.storms import Fix
from kanfif_edge.daemon.http.markup import GENERAL_FLAGS
from kanfif_edge.runtime.encoding import SYNTHETIC_MODEL

_HEIGHT = 130
_HOUR = timedelta(hours=1)
_TIME_STEPS = [_HOUR * hours for hours in (1, 3, 6, 12, 24, 48, 96, 168, 336)]
_MOST_TIME_STEPS = 5
_LONGEST_LINK = timedelta(hours=6, minutes=40)
_MOST_DOTS = 80


def scale(values: Iterable[float]) -> list[float]:
    """About five round numbers that cover zero and the values."""
    covered = [0, 1, *values]
    low, high = min(covered), max(covered)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 5 * power * factor >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def draw(fixes: Sequence[Fix], names: Sequence[str], label: str, ticks: Sequence[float]) -> str:
    """`names` are the output and, if it has an interval, that interval's ends. `fixes` are in time order."""
    output, *ends = names
    fixes = [fix for fix in fixes if fix.value(output) is not None]
    if not fixes:
        return ""
    span = max(fixes[-1].time - fixes[0].time, 3 * _HOUR)

    def across(time: datetime) -> str:
        return f"{100 - 100 * (fixes[-1].time - time) / span:.2f}"

    def down(value: float | None) -> str:
        share = ((value or 0) - ticks[0]) / (ticks[-1] - ticks[0])
        return f"{_HEIGHT * (1 - min(max(share, 0), 1)):.1f}"  # a suspect value may be off the scale

    def points(run: Sequence[Fix], name: str) -> str:
        return " ".join(f"{across(fix.time)},{down(fix.value(name))}" for fix in run)

    parts = [
        f'<line x2="100%" y1="{down(tick)}" y2="{down(tick)}"/>'
        f'<text x="-8" y="{down(tick)}" dy="4" text-anchor="end">{tick:g}</text>'
        for tick in ticks
    ]
    for time, lines in _dated_ticks(fixes[-1].time, span):
        x = f"{across(time)}%"
        parts.append(f'<line x1="{x}" x2="{x}" y2="{_HEIGHT + 4}"/>')
        parts += [
            f'<text x="{x}" y="{_HEIGHT + below}" text-anchor="middle">{line}</text>'
            for below, line in zip((18, 32), lines)
        ]
    runs = _runs(fixes)
    parts.append(f'<svg viewBox="0 0 100 {_HEIGHT}" preserveAspectRatio="none">')
    for run in runs:
        band = [fix for fix in run if ends and None not in map(fix.value, ends)]
        if band:
            parts.append(f'<polygon points="{points(band, ends[0])} {points(band[::-1], ends[1])}"/>')
        parts.append(f'<polyline points="{points(run, output)}"/>')
    parts.append("</svg>")
    last_of_runs = {run[-1].time for run in runs}
    for fix in fixes:
        kind = (
            "suspect" if fix.is_suspect else "flagged" if set(fix.result.flags) - GENERAL_FLAGS else "sound"
        )
        if kind != "sound" or len(fixes) <= _MOST_DOTS or fix.time in last_of_runs:
            parts.append(
                f'<circle class="{kind}" cx="{across(fix.time)}%" cy="{down(fix.value(output))}" r="3">'
                f"<title>{fix.time:%Y-%m-%d %H:%M}: {fix.value(output):.1f}</title></circle>"
            )
    is_synthetic = any(SYNTHETIC_MODEL in fix.result.flags for fix in fixes)
    mark = ' <b class="bad">from a synthetic model</b>' * is_synthetic
    return (
        f'<figure class="{output}"><figcaption>{label}{mark}</figcaption>'
        f'<svg role="img" aria-label="{label}" width="100%" height="{_HEIGHT}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _runs(fixes: Sequence[Fix]) -> list[list[Fix]]:
    """The stretches that a line may join: sound results, with none missing between them."""
    steps = [later.time - earlier.time for earlier, later in zip(fixes, fixes[1:])]
    usual = median_low(step / _HOUR for step in steps or [_HOUR])
    longest = min(_HOUR * max(1.75 * usual, 1), _LONGEST_LINK)
    runs: list[list[Fix]] = [[]]
    for fix, step in zip(fixes, [longest, *steps]):
        if fix.is_suspect or step > longest:
            runs.append([])
        if not fix.is_suspect:
            runs[-1].append(fix)
    return [run for run in runs if run]


def _dated_ticks(end: datetime, span: timedelta) -> list[tuple[datetime, list[str]]]:
    """Round times, each with its lines of text."""
    step = next(step for step in _TIME_STEPS if span <= _MOST_TIME_STEPS * step)
    past = (end - datetime.min) % step
    times = [end - past - step * back for back in range((span - past) // step + 1)]
    return [(time, [f"{time.day} {time:%b}", *[f"{time:%H:%M}"] * (not step.days)]) for time in times]
