"""One output of one storm against time, as inline SVG."""

from __future__ import annotations

import math
from typing import Sequence

from kanfif_edge.daemon.downlink.records import time_of
from kanfif_edge.daemon.journal import SUSPECT, Result

_WIDTH, _HEIGHT = 460, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 450, 10, 146


def draw(results: Sequence[Result], output: str, label: str) -> str:
    """`results` are in time order."""
    results = [result for result in results if math.isfinite(result.outputs[output])]
    if not results:
        return ""
    values = [result.outputs[output] for result in results]
    times = [time_of(result) for result in results]
    ticks = _ticks(min(0, *values), max(1, *values))

    def height(value: float) -> float:
        return _BOTTOM - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (_BOTTOM - _TOP)

    span = times[-1] - times[0]
    shares = [(time - times[0]) / span if span else 1 for time in times]
    points = [(_LEFT + share * (_RIGHT - _LEFT), height(value)) for share, value in zip(shares, values)]
    parts = [
        f'<path class="grid" d="M{_LEFT} {height(tick):.1f}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{height(tick) + 4:.1f}" text-anchor="end">{tick:g}</text>'
        for tick in ticks
    ]
    ends = [(_RIGHT, "end", times[-1])] + [(_LEFT, "start", times[0])] * bool(span)
    parts += [
        f'<text x="{x}" y="{_HEIGHT - 5}" text-anchor="{anchor}">{time:%Y-%m-%d %H:%M}</text>'
        for x, anchor, time in ends
    ]
    parts.append(f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>')
    for (x, y), result, value in zip(points, results, values):
        kind = "suspect" if SUSPECT in result.flags else "flagged" if result.flags else "sound"
        parts.append(
            f'<circle class="{kind}" cx="{x:.1f}" cy="{y:.1f}" r="3">'
            f"<title>{time_of(result):%Y-%m-%d %H:%M}: {value:.1f}</title></circle>"
        )
    return (
        f'<figure class="{output}"><figcaption>{label}</figcaption>'
        f'<svg role="img" aria-label="{label}" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover the range."""
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 5 * power * factor >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
