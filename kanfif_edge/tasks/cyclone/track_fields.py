"""The fields of best tracks and bulletins: numbers, names, storm types, and ATCF's times and positions."""

from __future__ import annotations

import math
import re
from datetime import datetime
from typing import Iterator, List, Sequence, Tuple

from kanfif_edge.errors import InputError
from kanfif_edge.files.cells import BLANKS
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE

Rows = Iterator[Tuple[int, List[str]]]  # line numbers and cells

# Where the line of an a-deck or a b-deck holds each field. Only a b-deck has minutes.
BASIN, NUMBER, TIME, MINUTES, TECHNIQUE, LEAD, LAT, LON, WIND, PRESSURE, TYPE = range(11)
THRESHOLD, QUADRANT_CODE, RADII, RMW, DIRECTION, SPEED, NAME = 11, 12, slice(13, 17), 19, 25, 26, 27

# Disturbances, lows, waves, monsoon depressions, and subtropical, extratropical and post-tropical storms.
NOT_TROPICAL = frozenset(["DB", "LO", "WV", "MD", "SD", "SS", "EX", "ET", "PT"])

_NO_NAME = re.compile(r"|INVEST|NO.?NAME|NOT.?NAMED|UNNAMED|GENESIS\d*")
_LIMITS = {**POSSIBLE, "wind": (0, 250, "kt"), "radius": (0, 2000, "nmi")}
_NINES = {"pressure": (9999,), "wind": (999, 9999), "radius": (999, 9999)}  # how agencies write "missing"
_GROUPED_PRESSURE = re.compile(r"1[.,'\u2019\s](0\d\d)([.,]\d*)?")


def number(text: str, kind: str, column: str) -> float:
    """A value of a kind in _LIMITS, or NaN if it is missing. Only a position can be zero or negative."""
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if plain.upper() in BLANKS:
        return math.nan
    grouped = _GROUPED_PRESSURE.fullmatch(plain)
    if kind == "pressure" and grouped:
        plain = f"1{grouped[1]}{grouped[2] or ''}"
    low, high, unit = _LIMITS[kind]
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        value = math.inf
    if kind not in ("lat", "lon") and (value <= 0 or value in _NINES[kind]):
        return math.nan
    if not low <= value <= high:
        raise InputError(
            f"{column} is {text!r:.40}, which is not a number from {low} to {high} {unit}. "
            "Correct it or, if a spreadsheet changed it, use the original file."
        )
    return value


def mean_radius(quadrants: Sequence[float]) -> float:
    """A quadrant without a radius has no such wind, unless all four lack one."""
    known = [radius for radius in quadrants if not math.isnan(radius)]
    return sum(known) / len(quadrants) if known else math.nan


def proper_name(text: str) -> str:
    """Empty for the words that stand in for a name."""
    name = text.strip().upper()
    return "" if name in BLANKS or _NO_NAME.fullmatch(name) else name


def deck_time(stamp: str, minutes: str) -> datetime:
    try:
        if re.fullmatch(r"(1[89]|2[01])[0-9]{8}", stamp) and len(minutes) <= 2:
            return datetime.strptime(stamp + minutes.zfill(2), "%Y%m%d%H%M")
    except ValueError:
        pass
    raise InputError(
        f"the time {stamp!r:.40} and minutes {minutes!r:.20} are not YYYYMMDDHH and MM. "
        "If a spreadsheet rounded or reformatted the time, use the original file."
    )


def deck_degrees(text: str, label: str, hemispheres: str, limit: int) -> float:
    match = re.fullmatch(rf"([0-9]{{1,4}}) ?([{hemispheres}])|0+", text)
    if not match or int(match[1] or 0) > 10 * limit:
        raise InputError(f"the {label} is {text!r:.40}. Give tenths of a degree, as in 125{hemispheres[0]}.")
    return int(match[1] or 0) / (-10 if match[2] == hemispheres[1] else 10)
