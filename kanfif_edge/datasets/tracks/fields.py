"""What the two track formats share: numbers, names and storm types."""

import math
import re
from collections.abc import Iterator, Sequence

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE

Rows = Iterator[tuple[int, list[str]]]  # line numbers and cells

# Disturbances, lows, waves, monsoon depressions, and subtropical, extratropical and post-tropical storms.
NOT_TROPICAL = frozenset(["DB", "LO", "WV", "MD", "SD", "SS", "EX", "ET", "PT"])

_BLANKS = frozenset(["", "NA", "N/A", "#N/A", "NAN", "NULL", "NONE", "-"])
_NO_NAME = re.compile(r"|INVEST|NO.?NAME|NOT.?NAMED|UNNAMED|GENESIS\d*")
_LIMITS = {**POSSIBLE, "wind": (0, 250, "kt"), "radius": (0, 2000, "nmi")}
_GROUPED_PRESSURE = re.compile(r"1[.,'\u2019\s](0\d\d)([.,]\d*)?")


def number(text: str, kind: str, column: str) -> float:
    """A value of a kind in _LIMITS, or NaN if it is missing. Only a position can be zero or negative."""
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if plain.upper() in _BLANKS:
        return math.nan
    if kind == "pressure" and (grouped := _GROUPED_PRESSURE.fullmatch(plain)):
        plain = f"1{grouped[1]}{grouped[2] or ''}"
    low, high, unit = _LIMITS[kind]
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        value = math.inf
    if value <= 0 and kind not in ("lat", "lon"):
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
    return "" if name in _BLANKS or _NO_NAME.fullmatch(name) else name
