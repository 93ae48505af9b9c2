"""Reads bulletins (ATCF a-decks and b-decks, TCVitals or a CSV), and tells which had arrived when."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Iterable, NamedTuple, Optional, Tuple

from kanfif_edge.errors import InputError
from kanfif_edge.files.packed import unpacked
from kanfif_edge.files.table import Table, openings, split_rows, table_bytes
from kanfif_edge.tasks.cyclone import track_fields as deck
from kanfif_edge.tasks.cyclone.observation import MAX_STORM_CHARACTERS
from kanfif_edge.tasks.onboard.frames import LABELS, PLACE, numbers_of, plain_name

MAX_BULLETIN_BYTES = 1 << 27
CURRENT_FOR = timedelta(days=3)  # an older bulletin says nothing of a storm, and may be a namesake's

_ANALYSES, _FORECASTS = ("BEST", "CARQ"), ("OFCL", "JTWC")
_LIMITS = {"wind_kt": LABELS["wind_kt"], **PLACE, "pressure_hpa": LABELS["pressure_hpa"]}
_KT_PER_METRE_A_SECOND = 3600 / 1852
_BASINS = dict(zip("LECWABSPUQ", ("AL", "EP", "CP", "WP", "IO", "IO", "SH", "SH", "SH", "SL")))
_VITALS = re.compile(
    r"\W*[A-Z]+ +(\d\d)([A-Z]) +(\S+) +(\d{8}) +(\d\d)(\d\d) +(\d+[NS]) +(\d+[EW])"
    r" +(-?\d+) +(-?\d+) +(-?\d+) +-?\d+ +-?\d+ +(-?\d+)(?: |$)"
)
_CODE = re.compile(r"([A-Z]{2})(\d\d)(?:\d{4})?|(\d\d)([A-Z])")


class Bulletin(NamedTuple):
    """What was said of one storm at one time. None stands for what was not said."""

    storm: str  # a basin and number such as WP14, or a CSV's own name for it
    time: datetime
    received: datetime
    wind_kt: Optional[float] = None
    lat: Optional[float] = None
    lon: Optional[float] = None
    pressure_hpa: Optional[float] = None
    name: str = ""
    motion: Optional[Tuple[float, float]] = None  # degrees from north, and knots
    forecast: Tuple[Tuple[float, float, float], ...] = ()  # hours after `time`, latitude and longitude


def read_bulletins(path: Path) -> list[Bulletin]:
    """In the file's order. A file with a faulty line is refused whole."""
    content = unpacked(path.name, table_bytes(path, MAX_BULLETIN_BYTES), MAX_BULLETIN_BYTES)
    for separator, rows in openings(path.name, content):
        if any(_is_deck_line(cells) for _, cells in rows):
            return _deck(path.name, split_rows(path.name, content, separator))
        if any(_VITALS.match(" ".join(cells).upper()) for _, cells in rows):
            return _vitals(path.name, split_rows(path.name, content, separator))
    try:
        table = Table(path.name, content, ("storm", "time"), (*_LIMITS, "received"))
    except InputError as error:
        raise InputError(f"Bulletins are an a-deck, a b-deck, TCVitals or a CSV. As a CSV, {error}") from None
    return _table(table, path.name)


def _table(table: Table, name: str) -> list[Bulletin]:
    if not table.columns.keys() & _LIMITS.keys():
        raise InputError(f"{name} has none of the columns {', '.join(_LIMITS)}. Add those that you know.")
    bulletins = []
    for row in table:
        storm, time = row.text("storm"), row.time("time")
        if not storm or time is None:
            raise row.error("time" if storm else "storm", "it is blank. Fill it in, or remove the row.")
        if len(storm) > MAX_STORM_CHARACTERS:
            raise row.error("storm", f"it has over {MAX_STORM_CHARACTERS} characters. Give a name or number.")
        received = row.time("received") or time
        if received < time:
            raise row.error("received", "it is before `time`. Give both in UTC, and list no forecasts.")
        known = numbers_of(row, _LIMITS)
        bulletins.append(Bulletin(storm, time, received, *map(known.get, _LIMITS)))  # type: ignore[arg-type]
    return bulletins


def _is_deck_line(cells: list[str]) -> bool:
    if len(cells) <= deck.LON:
        return False
    basin, lat = cells[deck.BASIN].strip(), cells[deck.LAT].strip()
    return len(basin) == 2 and basin.isalpha() and bool(re.fullmatch(r"(?i)\d+ ?[NS]", lat))


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _place(lat: str, lon: str) -> tuple[float, float]:
    return deck.deck_degrees(lat, "latitude", "NS", 90), deck.deck_degrees(lon, "longitude", "EW", 360)


def _motion(direction: str, speed: str, knots_in_unit: float) -> tuple[float, float] | None:
    """Best tracks write 0, 0 for a motion that they do not give."""
    is_given = direction.isdecimal() and speed.isdecimal() and int(direction) <= 360 and 0 < int(speed) < 999
    return (float(direction), int(speed) * knots_in_unit) if is_given else None


def _deck(name: str, rows: deck.Rows) -> list[Bulletin]:
    analyses: dict[tuple[str, datetime, datetime], Bulletin] = {}
    forecasts: dict[tuple[str, datetime], dict[float, tuple[float, float]]] = defaultdict(dict)
    for line, cells in rows:
        fields = [cell.strip().upper() for cell in cells] + [""] * (deck.NAME + 1)
        technique = fields[deck.TECHNIQUE]
        is_title = not fields[deck.NUMBER].isdecimal()
        if is_title or (fields[deck.LON] and technique not in (*_ANALYSES, *_FORECASTS)):
            continue
        try:
            if len(cells) <= deck.PRESSURE or not re.fullmatch(r"-?\d{1,3}", fields[deck.LEAD]):
                raise InputError("it is cut short, or is not a deck's line. Mend or remove it.")
            storm, lead = fields[deck.BASIN] + fields[deck.NUMBER].zfill(2), int(fields[deck.LEAD])
            issued = deck.deck_time(fields[deck.TIME], fields[deck.MINUTES] if technique == "BEST" else "")
            lat, lon = _place(fields[deck.LAT], fields[deck.LON])
            if lead > 0:
                if lat or lon:  # a forecast ends in zeros where the storm does
                    forecasts[storm, issued][lead] = lat, lon
                continue
            said = Bulletin(
                storm,
                issued + timedelta(hours=lead),
                issued,
                _known(deck.number(fields[deck.WIND], "wind", "the wind")),
                lat,
                lon,
                _known(deck.number(fields[deck.PRESSURE], "pressure", "the pressure")),
                deck.proper_name(fields[deck.NAME]),
                _motion(fields[deck.DIRECTION], fields[deck.SPEED], 1),
            )
        except InputError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        if technique in _ANALYSES or (storm, said.time, issued) not in analyses:
            analyses[storm, said.time, issued] = said
    if not analyses:
        raise InputError(f"{name} has no BEST, CARQ, OFCL or JTWC line at hour 0. Give a deck that has.")
    return [
        said._replace(forecast=tuple((lead, *place) for lead, place in sorted(ahead.items())))
        for said in analyses.values()
        for ahead in [forecasts[said.storm, said.time] if said.time == said.received else {}]
    ]


def _vitals(name: str, rows: deck.Rows) -> list[Bulletin]:
    bulletins = []
    for line, cells in rows:
        text = " ".join(" ".join(cells).upper().split())
        match = _VITALS.match(text)
        if not match and not re.search(r"\b\d\d[A-Z]\b", text):  # a title
            continue
        try:
            if not match or match[2] not in _BASINS:
                raise InputError("it is cut short, or is not a TCVitals line. Mend or remove it.")
            number, basin, title, day, hour, minute, lat, lon, direction, speed, pressure, wind = (
                match.groups()
            )
            time = deck.deck_time(day + hour, minute)
            wind_kt = deck.number(f"{int(wind) * _KT_PER_METRE_A_SECOND:.1f}", "wind", "the wind")
            bulletins.append(
                Bulletin(
                    _BASINS[basin] + number,
                    time,
                    time,
                    _known(wind_kt),
                    *_place(lat, lon),
                    _known(deck.number(pressure, "pressure", "the pressure")),
                    deck.proper_name(title),
                    _motion(direction, speed, _KT_PER_METRE_A_SECOND / 10),
                )
            )
        except InputError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
    return bulletins


def storm_key(storm: str) -> str:
    """One spelling of a storm's name or code: wp142022, WP14 and 14W are all WP14."""
    text = plain_name(storm)
    code = _CODE.fullmatch(text)
    if not code:
        return text
    return code[1] + code[2] if code[1] else _BASINS.get(code[4], code[4]) + code[3]


def hemisphere_of(storm: str) -> int:
    """1 for a northern basin's code such as WP14, -1 for a southern one's such as 14S, and 0 for a name."""
    basin = re.fullmatch(r"(AL|EP|CP|WP|IO)\d\d|(S[HL])\d\d", storm_key(storm))
    return 0 if not basin else 1 if basin[1] else -1


class Bulletins:
    """Bulletins by storm. A storm answers to its code, and to each name that it had around that time."""

    def __init__(self, bulletins: Iterable[Bulletin] = ()) -> None:
        self._every = sorted(bulletins, key=lambda each: each.received)
        self._every_arrival = [each.received for each in self._every]
        by_code = defaultdict(list)
        for bulletin in self._every:
            by_code[storm_key(bulletin.storm)].append(bulletin)
        filed: dict[str, list[Bulletin]] = defaultdict(list)
        for code, every in by_code.items():
            ends = [
                at for at in range(1, len(every)) if every[at].received - every[at - 1].received > CURRENT_FOR
            ]
            for start, end in zip([0, *ends], [*ends, len(every)]):
                for key in {code, *(each.name for each in every[start:end] if each.name)}:
                    filed[key] += every[start:end]
        self._filed = {key: sorted(every, key=lambda each: each.received) for key, every in filed.items()}
        self._arrivals = {key: [each.received for each in every] for key, every in self._filed.items()}

    def __contains__(self, storm: str) -> bool:
        return storm_key(storm) in self._filed

    def known_at(self, storm: str, time: datetime) -> list[Bulletin]:
        """The current ones that had arrived by `time`, oldest first. A correction replaces its original."""
        key = storm_key(storm)
        return standing(_current(self._filed.get(key, []), self._arrivals.get(key, []), time))

    def current_at(self, time: datetime) -> dict[str, list[Bulletin]]:
        """Likewise for every storm, by the `storm_key` that the bulletins themselves give."""
        by_code = defaultdict(list)
        for said in _current(self._every, self._every_arrival, time):
            by_code[storm_key(said.storm)].append(said)
        return {code: standing(every) for code, every in by_code.items()}


def _current(bulletins: list[Bulletin], arrivals: list[datetime], time: datetime) -> list[Bulletin]:
    oldest = time - CURRENT_FOR
    arrived = bulletins[bisect_left(arrivals, oldest) : bisect_right(arrivals, time)]
    return [said for said in arrived if said.time >= oldest]


def standing(arrived: Iterable[Bulletin]) -> list[Bulletin]:
    """One storm's bulletins, given in order of arrival, as one for each time, oldest first."""
    latest: dict[datetime, Bulletin] = {}
    for said in arrived:
        latest[said.time] = _corrected(latest[said.time], said) if said.time in latest else said
    return [latest[moment] for moment in sorted(latest)]


def _corrected(earlier: Bulletin, later: Bulletin) -> Bulletin:
    """What a correction leaves unsaid still holds."""
    return Bulletin._make(old if new in (None, "", ()) else new for old, new in zip(earlier, later))
