"""Cyclone results as ATCF fixes: f-deck lines of format 70, an analysis."""

from __future__ import annotations

import logging
import re
import zlib
from typing import Any, Callable, Dict, Iterable, Iterator, Sequence
from urllib.parse import quote

import numpy as np

from kanfif_edge.daemon.downlink.records import hundredths, time_of
from kanfif_edge.daemon.journal import REVISED, SUSPECT, Result
from kanfif_edge.errors import InputError
from kanfif_edge.runtime.encoding import SYNTHETIC_MODEL

log = logging.getLogger(__name__)

_WIDTHS = (2, 2, 12, 3, 4, 10, 1, 5, 6, 5, 1, 3, 1, 4, 1, 4, 3, 4, 4, 4, 4, 4, 1, 1, 1, 1, 1, 3, 3, 1, 5, 3)
_ANALYSIS_WIDTHS = (3, 12, 12, 3, 4, 24, 52)
_COMMENT_WIDTH, _NAME_WIDTH = _ANALYSIS_WIDTHS[-1], 32
_GOOD, _FAIR, _POOR = 1, 2, 3
_WIDEST_KT = {_GOOD: 15, _FAIR: 30}  # of the 80% interval
_NOT_FOR_USE = (SUSPECT, SYNTHETIC_MODEL)
_ALWAYS_SHOWN = (*_NOT_FOR_USE, REVISED)
# With any other flag, the interval may understate the error.
_HARMLESS = {REVISED, "estimated_calibration", "no_bulletin", "bulletin_ignored", "scan_repaired"}
_NO_NUMBER = "00"  # real storms count from 01

_BASINS = {"AL": "L", "CP": "C", "EP": "E", "IO": "AB", "SH": "PS", "SL": "Q", "WP": "W"}
_SUBREGIONS = {letter: basin for basin, letters in _BASINS.items() for letter in letters}
_LONG_ID = re.compile(rf"({'|'.join(_BASINS)})([0-9]{{2}})(?:[0-9]{{4}})?")
_SHORT_ID = re.compile(rf"([0-9]{{2}})([{''.join(_SUBREGIONS)}])")
# Degrees north and east along Central America, which parts the Pacific from the Atlantic.
_DIVIDE = ((0, 8, 8.6, 9, 14, 17, 20), (282, 282, 280, 277, 273, 265, 260))

_Fields = Dict[int, Any]  # by their places in a line


def parse_storm_ids(options: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Basin and number by name, from texts such as SURIGAE=WP02."""
    ids = {}
    for option in options:
        name, _, text = option.rpartition("=")
        identity = _identity(text)
        if not name.strip() or not identity:
            raise InputError(
                f"--storm-id is {option!r:.60}. Write it as SURIGAE=WP02. Basins: {', '.join(_BASINS)}."
            )
        ids[name.strip().casefold()] = identity
    return ids


def fixes(results: Iterable[Result], options: Sequence[str]) -> Iterator[str]:
    """KAN-FIF's. `options` are those given as --storm-id."""
    return _lines(results, options, _intensity_only)


def onboard_fixes(results: Iterable[Result], options: Sequence[str]) -> Iterator[str]:
    return _lines(results, options, _centre_and_interval)


def _intensity_only(result: Result) -> _Fields:
    """The centre and the pressure were inputs."""
    return {5: "I", 12: _POOR if set(result.flags) - {REVISED} else ""}


def _centre_and_interval(result: Result) -> _Fields:
    """The centre is fixed only where the image showed an eye. Otherwise it is the bulletin's."""
    outputs, is_in_doubt = result.outputs, not _HARMLESS.issuperset(result.flags)
    width = outputs["wind_high_kt"] - outputs["wind_low_kt"]
    confidence = min((grade for grade, widest in _WIDEST_KT.items() if width <= widest), default=_POOR)
    return {
        5: "C" * bool(outputs["eye"]) + "I" + "P" * ("pressure_hpa" in outputs),
        10: (_FAIR if is_in_doubt else _GOOD) if outputs["eye"] else _POOR,
        12: _POOR if is_in_doubt else confidence,
        13: _whole(outputs.get("pressure_hpa", -1), 1100),
    }


def _lines(
    results: Iterable[Result], options: Sequence[str], own: Callable[[Result], _Fields]
) -> Iterator[str]:
    storm_ids = parse_storm_ids(options)
    unnumbered: dict[str, None] = {}
    for result in results:
        storm = result.key[0]
        identity = storm_ids.get(storm.casefold()) or _identity(storm)
        if not identity:
            unnumbered[storm] = None
            identity = _basin_at(*hundredths(result)), _NO_NUMBER
        yield _fix(result, *identity, own(result))
    if unnumbered:
        log.warning(
            f"No basin and number are known for {', '.join(map(repr, unnumbered)):.200}. "
            f"Their fixes have the number {_NO_NUMBER} and the basin of their position. "
            "Give the real ones as --storm-id NAME=WP02."
        )


def _identity(text: str) -> tuple[str, str] | None:
    """From WP02, WP022021 or 02W."""
    long, short = (pattern.fullmatch(text.strip().upper()) for pattern in (_LONG_ID, _SHORT_ID))
    if long:
        return long[1], long[2]
    return (_SUBREGIONS[short[2]], short[1]) if short else None


def _basin_at(lat: int, lon: int) -> str:
    east = lon / 100 % 360
    if lat < 0:
        return "SH" if 20 <= east < 290 else "SL"
    eastern_edges = {"IO": 100, "WP": 180, "CP": 220, "EP": np.interp(lat / 100, *_DIVIDE)}
    return next((basin for basin, edge in eastern_edges.items() if 40 <= east <= edge), "AL")


def _fix(result: Result, basin: str, number: str, own: _Fields) -> str:
    lat, lon = hundredths(result)
    time = f"{time_of(result):%Y%m%d%H%M}"
    fields = {
        0: basin,
        1: number,
        2: time,
        3: 70,
        4: "ANAL",
        6: "F" if any(flag in _NOT_FOR_USE for flag in result.flags) else "",
        7: f"{abs(lat)}{'S' if lat < 0 else 'N'}",
        8: f"{abs(lon)}{'W' if lon < 0 else 'E'}",
        11: _whole(result.outputs["wind_kt"], 300),
        27: _whole(result.outputs.get("rmw_nmi", -1), 999),
        30: "KFIF",
        33: time,
        34: time,
        37: "i",
        38: _comment(result),
        **own,
    }
    widths = (*_WIDTHS, *_ANALYSIS_WIDTHS)
    return ", ".join(str(fields.get(place, "")).rjust(width) for place, width in enumerate(widths)) + "\n"


def _whole(value: float, most: int) -> object:
    """Blank, which is missing, where the format cannot hold the value."""
    return round(value) if 0 <= value <= most else ""


def _comment(result: Result) -> str:
    """The name and as many flags as fit, in ASCII without commas. Different names stay different."""
    comment = quote(result.context.get("name") or result.key[0], safe="", errors="surrogatepass")
    vital = "".join(f" {flag}" for flag in _ALWAYS_SHOWN if flag in result.flags)
    room = min(_NAME_WIDTH, _COMMENT_WIDTH - len(vital))
    if len(comment) > room:
        comment = f"{comment[: room - 9]}#{zlib.crc32(comment.encode()):08x}"
    comment += vital
    for flag in sorted(result.flags, key=_HARMLESS.__contains__):
        if flag not in _ALWAYS_SHOWN and len(f"{comment} {flag}") <= _COMMENT_WIDTH:
            comment += f" {flag}"
    return comment.ljust(_COMMENT_WIDTH)
