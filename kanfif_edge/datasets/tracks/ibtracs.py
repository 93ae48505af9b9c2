"""IBTrACS CSV files, of any version: columns are found by name."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.datasets.tracks.times import Stamp, read_times
from kanfif_edge.errors import InputError
from kanfif_edge.files.table import Table, heading
from kanfif_edge.tasks.cyclone.track_fields import NOT_TROPICAL, mean_radius, number, proper_name

log = logging.getLogger(__name__)

_REQUIRED = ("SID", "ISO_TIME", "USA_WIND", "USA_PRES", "USA_RMW")
_POSITIONS = (("USA_LAT", "USA_LON"), ("LAT", "LON"))  # the agency's own, then the merged one
_GALE_RADII = tuple(f"USA_R34_{quadrant}" for quadrant in ("NE", "SE", "SW", "NW"))
_KINDS = ("NATURE", "USA_STATUS", "USA_SSHS")
_OPTIONAL = ("NAME", "TRACK_TYPE", *_KINDS, *_GALE_RADII, *_POSITIONS[0], *_POSITIONS[1])
_NOT_TROPICAL_SSHS = ("-2", "-3", "-4")
_NOT_TROPICAL_NATURE = ("DS", "ET", "SS")  # a disturbance, extratropical, subtropical


def is_header(row: list[str]) -> bool:
    return not set(map(heading, _REQUIRED)).isdisjoint(map(heading, row))


def parse_ibtracs(name: str, content: bytes, on_fault: Callable[[str], None]) -> list[Storm]:
    """`on_fault` is told of each row that cannot be used."""
    table = Table(name, content, _REQUIRED, _OPTIONAL)
    if not any(set(pair) <= table.columns.keys() for pair in _POSITIONS):
        raise InputError(f"{name} lacks LAT and LON. Keep IBTrACS's columns and their names.")
    if table.columns.keys().isdisjoint(_KINDS):
        log.warning("%s has none of %s, so every time counts as tropical.", name, ", ".join(_KINDS))
    names: dict[str, str] = {}
    stamps, fixes = [], []
    for row in table:
        line, cells = row.line, {column: row.text(column) for column in (*_REQUIRED, *_OPTIONAL)}
        is_units = not cells["ISO_TIME"] and not cells["SID"]
        if is_units or "spur" in cells["TRACK_TYPE"].lower():
            continue
        try:
            fix = _fix(cells)
        except InputError as error:
            on_fault(f"{name}, line {line}: {error}")
            continue
        sid = cells["SID"].upper()
        names[sid] = proper_name(cells["NAME"]) or names.get(sid, "")
        stamps.append(Stamp(line, sid, cells["ISO_TIME"]))
        fixes.append(fix)
    by_storm: dict[str, dict[datetime, Fix]] = defaultdict(dict)
    for stamp, time, undated in zip(stamps, read_times(name, stamps), fixes):
        fix = undated._replace(time=time)
        first = by_storm[stamp.sid].setdefault(time, fix)
        if first is not fix and repr(first) != repr(fix):  # NaN equals nothing
            on_fault(
                f"{name}, line {stamp.line}: storm {stamp.sid!r:.40} has two different rows at {time}. "
                "Keep one or, if a spreadsheet dropped the hours from ISO_TIME, use the original file."
            )
    return [Storm(sid, names[sid], sorted(timed.values())) for sid, timed in by_storm.items()]


def _fix(cells: dict[str, str]) -> Fix:
    def read(column: str, kind: str) -> float:
        return number(cells[column], kind, column)

    if not cells["SID"]:
        raise InputError("it has no SID. Give the storm's id on every row.")
    positions = ((read(lat, "lat"), read(lon, "lon")) for lat, lon in _POSITIONS)
    position = next((pair for pair in positions if not math.isnan(sum(pair))), None)
    if position is None:
        raise InputError("it has no position. Give LAT and LON, or remove the row.")
    category = cells["USA_SSHS"].replace("\N{MINUS SIGN}", "-")[:2]
    return Fix(
        datetime.min,
        position[0],
        position[1] % 360,
        read("USA_WIND", "wind"),
        read("USA_PRES", "pressure"),
        read("USA_RMW", "radius"),
        mean_radius([read(column, "radius") for column in _GALE_RADII]),
        cells["USA_STATUS"].upper() not in NOT_TROPICAL
        and category not in _NOT_TROPICAL_SSHS
        and cells["NATURE"].upper() not in _NOT_TROPICAL_NATURE,
    )
