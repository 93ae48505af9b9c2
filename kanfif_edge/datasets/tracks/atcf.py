"""ATCF b-decks: one line for each time and wind threshold, with fields known by position."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

from kanfif_edge.datasets.splits import storm_keys
from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.datasets.tracks.fields import NOT_TROPICAL, Rows, mean_radius, number, proper_name
from kanfif_edge.errors import InputError

_BASIN, _NUMBER, _TIME, _MINUTES, _TECHNIQUE, _, _LAT, _LON, _WIND, _PRESSURE, _TYPE = range(11)
_THRESHOLD, _QUADRANT_CODE, _RADII, _RMW, _NAME = 11, 12, slice(13, 17), 19, 27
_STORM_CODE = re.compile("[A-Z]{2}[A-Z0-9][0-9]")


def is_deck_line(row: list[str]) -> bool:
    return len(row) > _TECHNIQUE and row[_TECHNIQUE].strip().upper() == "BEST"


def parse_deck(rows: Rows) -> list[Storm]:
    """A file may hold several storms, and one number in several years."""
    lines = list(_lines(rows))
    by_storm = defaultdict(list)
    for key, (_, name, fix) in zip(storm_keys([(code, fix.time) for code, _, fix in lines]), lines):
        by_storm[key].append((fix, name))
    storms = []
    for key, named_fixes in by_storm.items():
        named_fixes.sort(key=lambda pair: pair[0].time)
        name = next((name for _, name in reversed(named_fixes) if name), "")
        times = groupby((fix for fix, _ in named_fixes), key=lambda fix: fix.time)
        storms.append(Storm(f"{key.name}{key.start.year}", name, [_merged(list(same)) for _, same in times]))
    return storms


def _lines(rows: Rows) -> Iterator[tuple[str, str, Fix]]:
    started = False
    for line, row in rows:
        fields = [cell.strip().upper() for cell in row] + [""] * (_NAME + 1)
        started = started or is_deck_line(fields) or fields[_TIME].isdigit()  # a title may come first
        if not started or fields[_BASIN].startswith("#") or _is_forecast(fields):
            continue
        try:
            code = fields[_BASIN] + fields[_NUMBER].zfill(2)
            if not (is_deck_line(fields) and fields[_LON] and _STORM_CODE.fullmatch(code)):
                raise InputError("it is not a b-deck's BEST line, or is cut short. Mend or remove it.")
            yield code, proper_name(fields[_NAME]), _fix(fields)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None


def _is_forecast(fields: list[str]) -> bool:
    technique = fields[_TECHNIQUE]
    return bool(fields[_LON] and technique != "BEST" and re.fullmatch("[A-Z0-9]{3,4}", technique))


def _fix(fields: list[str]) -> Fix:
    radii = [number(text, "radius", "a wind radius") for text in fields[_RADII]]
    is_circle = fields[_QUADRANT_CODE] == "AAA"
    is_gale = fields[_THRESHOLD] in ("34", "35")
    return Fix(
        _time(fields[_TIME], fields[_MINUTES]),
        _degrees(fields[_LAT], "latitude", "NS", 90),
        _degrees(fields[_LON], "longitude", "EW", 360) % 360,
        number(fields[_WIND], "wind", "the wind"),
        number(fields[_PRESSURE], "pressure", "the pressure"),
        number(fields[_RMW], "radius", "the RMW"),
        mean_radius(radii[:1] if is_circle else radii) if is_gale else math.nan,
        fields[_TYPE] not in NOT_TROPICAL,
    )


def _time(stamp: str, minutes: str) -> datetime:
    try:
        if re.fullmatch(r"(1[89]|2[01])[0-9]{8}", stamp) and len(minutes) <= 2:
            return datetime.strptime(stamp + minutes.zfill(2), "%Y%m%d%H%M")
    except ValueError:
        pass
    raise InputError(
        f"the time {stamp!r:.40} and minutes {minutes!r:.20} are not YYYYMMDDHH and MM. "
        "If a spreadsheet rounded or reformatted the time, use the original file."
    )


def _degrees(text: str, label: str, hemispheres: str, limit: int) -> float:
    match = re.fullmatch(rf"([0-9]{{1,4}}) ?([{hemispheres}])|0+", text)
    if not match or int(match[1] or 0) > 10 * limit:
        raise InputError(f"the {label} is {text!r:.40}. Give tenths of a degree, as in 125{hemispheres[0]}.")
    return int(match[1] or 0) / (-10 if match[2] == hemispheres[1] else 10)


def _merged(same_time: list[Fix]) -> Fix:
    """Each value comes from the first line that has it."""
    first = same_time[0]
    if any(abs(fix.lat - first.lat) > 1 or 1 < abs(fix.lon - first.lon) < 359 for fix in same_time):
        raise InputError(
            f"one storm is in two places at {first.time}. Keep one of them or, "
            "if a spreadsheet rounded the times, use the original file."
        )
    columns = zip(*(fix[1:] for fix in same_time))
    known = (next((value for value in column if value == value), math.nan) for column in columns)
    return Fix._make((first.time, *known))
