"""Which storms are active at a time, and where each should be, by the bulletins that had arrived."""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta
from typing import Any, Iterable, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from kanfif_edge.scans.geometry import EARTH_KM, Place
from kanfif_edge.tasks.cyclone.history import distance_km
from kanfif_edge.tasks.onboard.bulletins import Bulletin, Bulletins, standing

RETIRED_AFTER = timedelta(hours=36)  # with no bulletin

_HOUR = timedelta(hours=1)
_INVEST = re.compile(r"[A-Z]{2}9\d|.*INVEST.*")
_NUMBERED = re.compile(r"[A-Z]{2}\d\d")
_SAME_DEGREES, _DRIFT_DEGREES_AN_HOUR = 2.0, 0.1  # between two accounts of one storm's place
_FASTEST_DEGREES_AN_HOUR, _FASTEST_INVEST = 1.2, 0.5
_LEAST_MOTION_HOURS = 3  # positions in tenths of a degree show no motion over less


class Track:
    """A storm's positions, then its official forecast or else its motion, as a function of time."""

    def __init__(self, placed: Sequence[Bulletin]) -> None:
        """`placed` are bulletins with a position, oldest first."""
        last = placed[-1]
        self.start, self.end = placed[0].time, last.time
        points = _unwrapped((self._hours(each.time), each.lat, each.lon) for each in placed)
        ahead = self._forecast(placed)
        self._points = _unwrapped([*points, *(points[-1] + ahead)])
        if last.motion and not len(ahead):
            heading, degrees = math.radians(last.motion[0]), last.motion[1] / 60
            narrowing = max(math.cos(math.radians(points[-1, 1])), 0.1)
            self._velocity = degrees * np.array([math.cos(heading), math.sin(heading) / narrowing])
        else:
            self._velocity = _last_velocity(self._points)

    def _hours(self, time: datetime) -> float:
        return (time - self.end) / _HOUR

    def _forecast(self, placed: Sequence[Bulletin]) -> np.ndarray:
        """The newest forecast's steps from the latest position, which may be newer than it."""
        said = next((each for each in reversed(placed) if each.forecast), None)
        if said is None:
            return np.zeros((0, 3))
        points = _unwrapped([(0, said.lat, said.lon), *said.forecast])
        points[:, 0] += self._hours(said.time)
        return points[points[:, 0] > 0] - (0, *_along(points, 0))

    def __call__(self, time: datetime) -> Place:
        lat, lon = _along(self._points, self._hours(time)) + self._velocity * self.hours_beyond(time)
        return float(np.clip(lat, -90, 90)), float((lon + 180) % 360 - 180)

    def hours_beyond(self, time: datetime) -> float:
        """For how long the position has been carried on from the last one that was given or forecast."""
        return max(self._hours(time) - float(self._points[-1, 0]), 0)


def _unwrapped(rows: Iterable[Sequence[float | None]]) -> np.ndarray:
    """Rows of hours, latitude and longitude, with no jump at the date line."""
    points = np.array(list(rows), float)
    points[:, 2] = np.unwrap(points[:, 2], period=360)
    return points


def _along(points: np.ndarray, hours: float) -> np.ndarray:
    return np.array([np.interp(hours, points[:, 0], axis) for axis in points.T[1:]])


def _last_velocity(points: np.ndarray) -> np.ndarray:
    """Degrees an hour. A jump that no storm could make is a mistake, and gives none."""
    earlier = points[points[:, 0] <= points[-1, 0] - _LEAST_MOTION_HOURS]
    if len(earlier):
        step = points[-1] - earlier[-1]
        if degrees_apart(points[-1, 1:], earlier[-1, 1:]) <= _FASTEST_DEGREES_AN_HOUR * step[0]:
            return step[1:] / step[0]
    return np.zeros(2)


def degrees_apart(one: Any, other: Any) -> float:
    """Along the Earth's surface, in degrees of latitude."""
    return math.degrees(distance_km(one, other) / EARTH_KM)


class Storm(NamedTuple):
    label: str  # what its results are filed under: its number if it has one, as the bulletins spell it
    codes: Tuple[str, ...]  # each `storm_key` that it goes by, the label's first
    bulletins: Sequence[Bulletin]  # oldest first
    track: Track

    @property
    def name(self) -> str:
        return next((each.name for each in reversed(self.bulletins) if each.name), "")


def active_storms(bulletins: Bulletins, time: datetime) -> list[Storm]:
    """The storms that have a position and are not retired, by label. Nothing received later counts."""
    current = bulletins.current_at(time)
    unplaced = {code: said for code, said in current.items() if not any(map(is_placed, said))}
    accounts = [_account(code, said, unplaced) for code, said in current.items() if code not in unplaced]
    storms: list[Storm] = []
    for storm in sorted(accounts, key=lambda each: (_stage(each), each.track.end, each.codes)):
        for earlier in [each for each in storms if _becomes(each, storm)]:
            storms.remove(earlier)
            storm = _joined(earlier, storm)
        storms.append(storm)
    heard = (each for each in storms if time - max(said.received for said in each.bulletins) <= RETIRED_AFTER)
    return sorted(heard, key=lambda storm: storm.label)


def is_placed(bulletin: Bulletin) -> bool:
    return bulletin.lat is not None and bulletin.lon is not None


def _account(code: str, said: list[Bulletin], unplaced: Mapping[str, list[Bulletin]]) -> Storm:
    """What was said under one code, and under its name by bulletins that have no position to go by."""
    if _INVEST.fullmatch(code):  # its number soon passes to another disturbance
        placed = list(filter(is_placed, said))
        starts = [after.time for before, after in zip(placed, placed[1:]) if _is_another(before, after)]
        said = [each for each in said if not starts or each.time >= starts[-1]]
    by_name = [each for name in sorted({each.name for each in said}) for each in unplaced.get(name, [])]
    return _storm(said[0].storm, (code,), [*said, *by_name])


def _is_another(before: Bulletin, after: Bulletin) -> bool:
    gap = after.time - before.time
    distance = degrees_apart((before.lat or 0, before.lon or 0), (after.lat or 0, after.lon or 0))
    return gap > RETIRED_AFTER or distance > _SAME_DEGREES + _FASTEST_INVEST * (gap / _HOUR)


def _storm(label: str, codes: tuple[str, ...], said: list[Bulletin]) -> Storm:
    said = standing(sorted(said, key=lambda each: each.received))
    return Storm(label, codes, said, Track(list(filter(is_placed, said))))


def _stage(storm: Storm) -> int:
    """0 for an invest, 1 for a number, and 2 for a name alone."""
    code = storm.codes[0]
    return 0 if _INVEST.fullmatch(code) else 1 if _NUMBERED.fullmatch(code) else 2


def _becomes(old: Storm, new: Storm) -> bool:
    """Whether `new` is `old` under a later number or name. No bulletin says so, but their places agree."""
    is_namesake = bool(old.name) and old.name in (new.name, *new.codes)
    gap = max(new.track.start - old.track.end, timedelta())
    if gap > RETIRED_AFTER or not (is_namesake or _stage(old) < _stage(new)):
        return False
    # From the first, so that a storm does not take in an invest that it merely passes.
    first = max(old.track.start, new.track.start)
    last = max(first, min(old.track.end, new.track.end))
    limit = _SAME_DEGREES * (1 + is_namesake) + _DRIFT_DEGREES_AN_HOUR * (gap / _HOUR)
    return all(degrees_apart(old.track(time), new.track(time)) <= limit for time in (first, last))


def _joined(old: Storm, new: Storm) -> Storm:
    said = new.bulletins
    if _stage(new) == 2:
        said = [each._replace(name=each.name or new.codes[0]) for each in said]
    # A number outlasts a name, since ATCF's fixes need it.
    lead, other = (old, new) if (_stage(old), _stage(new)) == (1, 2) else (new, old)
    return _storm(lead.label, lead.codes + other.codes, [*old.bulletins, *said])
