"""IBTrACS CSV files, of any version: columns are found by name."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.datasets.tracks.times import Stamp, read_times
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.track_fields import NOT_TROPICAL, Rows, mean_radius, number, proper_name

_REQUIRED = ("SID", "ISO_TIME", "USA_WIND", "USA_PRES", "USA_RMW")
_POSITIONS = (("USA_LAT", "USA_LON"), ("LAT", "LON"))  # the agency's own, then the merged one
_GALE_RADII = tuple(f"USA_R34_{quadrant}" for quadrant in ("NE", "SE", "SW", "NW"))
_OPTIONAL = ("NAME", "TRACK_TYPE", "USA_STATUS", "USA_SSHS", *_GALE_RADII, *_POSITIONS[0], *_POSITIONS[1])
_NOT_TROPICAL_SSHS = ("-2", "-3", "-4")


def _heading(cell: str) -> str:
    return "_".join(cell.upper().split())


def is_header(row: list[str]) -> bool:
    return any(_heading(cell) in _REQUIRED for cell in row)


def parse_ibtracs(rows: Rows) -> list[Storm]:
    names: dict[str, str] = {}
    stamps, fixes = [], []
    for line, cells in _records(rows):
        try:
            fix = _fix(cells)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        sid = cells["SID"].upper()
        names[sid] = proper_name(cells["NAME"]) or names.get(sid, "")
        stamps.append(Stamp(line, sid, cells["ISO_TIME"]))
        fixes.append(fix)
    by_storm: dict[str, dict[datetime, Fix]] = defaultdict(dict)
    for stamp, time, undated in zip(stamps, read_times(stamps), fixes):
        fix = undated._replace(time=time)
        first = by_storm[stamp.sid].setdefault(time, fix)
        if first is not fix and repr(first) != repr(fix):  # NaN equals nothing
            raise InputError(
                f"line {stamp.line}: storm {stamp.sid!r:.40} has two different rows at {time}. Keep one or, "
                "if a spreadsheet dropped the hours from ISO_TIME, use the original file."
            )
    return [Storm(sid, names[sid], sorted(timed.values())) for sid, timed in by_storm.items()]


def _records(rows: Rows) -> Iterator[tuple[int, dict[str, str]]]:
    header = next(row for _, row in rows if is_header(row))
    columns = _columns([_heading(cell) for cell in header])
    blanks = dict.fromkeys(_OPTIONAL, "")
    for line, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise InputError(f"line {line} has more cells than the header. Remove the stray separators.")
        row += [""] * (len(header) - len(row))
        cells = blanks | {name: row[index].strip() for name, index in columns.items()}
        is_units = not cells["ISO_TIME"] and not cells["SID"]
        if is_units or _heading(cells["SID"]) == "SID" or "spur" in cells["TRACK_TYPE"].lower():
            continue
        if not cells["SID"]:
            raise InputError(f"line {line} has no SID. Give the storm's id on every row.")
        yield line, cells


def _columns(headings: list[str]) -> dict[str, int]:
    missing = [name for name in _REQUIRED if name not in headings]
    if not any(set(pair) <= set(headings) for pair in _POSITIONS):
        missing += [name for name in _POSITIONS[1] if name not in headings]
    if missing:
        raise InputError(f"the header lacks {', '.join(missing)}. Keep IBTrACS's columns and their names.")
    wanted = [name for name in (*_REQUIRED, *_OPTIONAL) if name in headings]
    for name in wanted:
        if headings.count(name) > 1:
            raise InputError(f"the header has two {name} columns. Keep one.")
    return {name: headings.index(name) for name in wanted}


def _fix(cells: dict[str, str]) -> Fix:
    def read(column: str, kind: str) -> float:
        return number(cells[column], kind, column)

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
        cells["USA_STATUS"].upper() not in NOT_TROPICAL and category not in _NOT_TROPICAL_SSHS,
    )
