"""ATCF b-decks: one line for each time and wind threshold, with fields known by position."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

from kanfif_edge.datasets.splits import storm_keys
from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone import track_fields as at
from kanfif_edge.tasks.cyclone.track_fields import NOT_TROPICAL, Rows, mean_radius, number, proper_name

_STORM_CODE = re.compile("[A-Z]{2}[A-Z0-9][0-9]")


def is_deck_line(row: list[str]) -> bool:
    return len(row) > at.TECHNIQUE and row[at.TECHNIQUE].strip().upper() == "BEST"


def parse_deck(rows: Rows, on_fault: Callable[[str], None]) -> list[Storm]:
    """A file may hold several storms, and one number in several years."""
    lines = list(_lines(rows, on_fault))
    by_storm = defaultdict(list)
    for key, (_, name, fix) in zip(storm_keys([(code, fix.time) for code, _, fix in lines]), lines):
        by_storm[key].append((fix, name))
    storms = []
    for key, named_fixes in by_storm.items():
        named_fixes.sort(key=lambda pair: pair[0].time)
        name = next((name for _, name in reversed(named_fixes) if name), "")
        times = groupby((fix for fix, _ in named_fixes), key=lambda fix: fix.time)
        if fixes := [fix for _, same in times for fix in _merged(list(same), on_fault)]:
            storms.append(Storm(f"{key.name}{key.start.year}", name, fixes))
    return storms


def _lines(rows: Rows, on_fault: Callable[[str], None]) -> Iterator[tuple[str, str, Fix]]:
    started = False
    for line, row in rows:
        fields = [cell.strip().upper() for cell in row] + [""] * (at.NAME + 1)
        started = started or is_deck_line(fields) or fields[at.TIME].isdigit()  # a title may come first
        if not started or fields[at.BASIN].startswith("#") or _is_forecast(fields):
            continue
        try:
            code = fields[at.BASIN] + fields[at.NUMBER].zfill(2)
            if not (is_deck_line(fields) and fields[at.LON] and _STORM_CODE.fullmatch(code)):
                raise InputError("it is not a b-deck's BEST line, or is cut short. Mend or remove it.")
            yield code, proper_name(fields[at.NAME]), _fix(fields)
        except InputError as error:
            on_fault(f"line {line}: {error}")


def _is_forecast(fields: list[str]) -> bool:
    technique = fields[at.TECHNIQUE]
    return bool(fields[at.LON] and technique != "BEST" and re.fullmatch("[A-Z0-9]{3,4}", technique))


def _fix(fields: list[str]) -> Fix:
    radii = [number(text, "radius", "a wind radius") for text in fields[at.RADII]]
    is_circle = fields[at.QUADRANT_CODE] == "AAA"
    is_gale = fields[at.THRESHOLD] in ("34", "35")
    return Fix(
        at.deck_time(fields[at.TIME], fields[at.MINUTES]),
        at.deck_degrees(fields[at.LAT], "latitude", "NS", 90),
        at.deck_degrees(fields[at.LON], "longitude", "EW", 360) % 360,
        number(fields[at.WIND], "wind", "the wind"),
        number(fields[at.PRESSURE], "pressure", "the pressure"),
        number(fields[at.RMW], "radius", "the RMW"),
        mean_radius(radii[:1] if is_circle else radii) if is_gale else math.nan,
        fields[at.TYPE] not in NOT_TROPICAL,
    )


def _merged(same_time: list[Fix], on_fault: Callable[[str], None]) -> list[Fix]:
    """One fix, each of whose values comes from the first line that has it, or none if the lines disagree."""
    first = same_time[0]
    if any(abs(fix.lat - first.lat) > 1 or 1 < abs(fix.lon - first.lon) < 359 for fix in same_time):
        on_fault(
            f"one storm is in two places at {first.time}. Keep one of them or, "
            "if a spreadsheet rounded the times, use the original file."
        )
        return []
    columns = zip(*(fix[1:] for fix in same_time))
    known = (next((value for value in column if value == value), math.nan) for column in columns)
    return [Fix._make((first.time, *known))]
