"""Best tracks, and the 3-hourly observations that they give."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.history import NEW_STORM_AFTER
from kanfif_edge.tasks.cyclone.layout import STEP
from kanfif_edge.tasks.cyclone.observation import Observation

GALE_KT = 34
_CATEGORY_FLOORS_KT = (GALE_KT, 64, 83, 96, 113, 137)
_LONGEST_GAP = timedelta(hours=12) / STEP  # between two fixes
_LONGEST_HOLE = timedelta(hours=6) / STEP  # between two values, where a fix between them lacks its own
_NAME_CHARACTERS = 20


class Fix(NamedTuple):
    """One best-track record. A missing number is NaN."""

    time: datetime
    lat: float
    lon: float
    wind_kt: float
    pressure: float
    rmw_nmi: float
    r34_nmi: float
    tropical: bool = True


class Storm(NamedTuple):
    id: str
    name: str  # empty if it has none
    fixes: list[Fix]  # by time, none repeated

    def centre(self, time: datetime) -> tuple[float, float]:
        """Latitude and longitude, held still beyond the track's ends."""
        known = [(fix.time - time) / STEP for fix in self.fixes]
        lon = np.unwrap([fix.lon for fix in self.fixes], period=360)
        return float(np.interp(0, known, [fix.lat for fix in self.fixes])), float(np.interp(0, known, lon))


class Track(NamedTuple):
    """A storm's usable observations, and how many 3-hourly times each reason excluded."""

    storm: Storm
    observations: list[Observation]
    left_out: Counter[str]


def category_of(wind_kt: float) -> int:
    """Saffir-Simpson, with 0 for a tropical storm and -1 for a depression."""
    return bisect_right(_CATEGORY_FLOORS_KT, wind_kt) - 1


def file_names(storms: Sequence[Storm]) -> list[str]:
    """A name for each storm that is safe in a file name, and that no storm near it in time shares."""
    names = [_safe(storm.name) for storm in storms]
    namesakes = defaultdict(list)
    for index, storm in enumerate(storms):
        namesakes[names[index]].append(storm)
    taken: Counter[str] = Counter()
    for index, storm in enumerate(storms):
        name = names[index]
        if not name or any(other is not storm and _are_near(storm, other) for other in namesakes[name]):
            name = f"{name or 'UNNAMED'}-{_safe(storm.id)}"
            taken[name] += 1
            names[index] = name if taken[name] == 1 else f"{name}-{taken[name]}"
    return names


def _safe(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub("[^A-Z0-9]+", "-", unaccented.upper())[:_NAME_CHARACTERS].strip("-")


def _are_near(one: Storm, other: Storm) -> bool:
    gap = max(one.fixes[0].time, other.fixes[0].time) - min(one.fixes[-1].time, other.fixes[-1].time)
    return gap <= NEW_STORM_AFTER


def three_hourly(fixes: Sequence[Fix]) -> list[Fix]:
    midnight = fixes[0].time.replace(hour=0, minute=0, second=0)
    first, last = ((fix.time - midnight) / STEP for fix in (fixes[0], fixes[-1]))
    return interpolated(
        fixes, [midnight + STEP * step for step in range(math.ceil(first), math.floor(last) + 1)]
    )


def interpolated(fixes: Sequence[Fix], times: Sequence[datetime]) -> list[Fix]:
    """Linear in time, the short way round the globe. Long gaps and missing values stay missing."""
    midnight = fixes[0].time.replace(hour=0, minute=0, second=0)
    known = np.array([(fix.time - midnight) / STEP for fix in fixes])
    steps = np.array([(time - midnight) / STEP for time in times])
    columns = np.array([fix[1:] for fix in fixes], float).T
    columns[1] = np.unwrap(columns[1], period=360)
    lat, lon, *rest = (_bridged(steps, known, column) for column in columns[:-1])
    # Of two fixes of different types, a time between them takes the earlier one's.
    tropical = columns[-1][np.searchsorted(known, steps, side="right") - 1]
    rows = np.stack([lat, lon.round(6) % 360, *rest], axis=1).tolist()
    return [Fix._make((time, *row, bool(kind))) for time, row, kind in zip(times, rows, tropical)]


def _bridged(steps: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    (held,) = np.nonzero(np.isfinite(values))
    if not len(held):
        return np.full(len(steps), np.nan)
    before = held[np.maximum(np.searchsorted(times[held], steps, side="right") - 1, 0)]
    after = held[np.minimum(np.searchsorted(times[held], steps), len(held) - 1)]
    longest = np.where(after - before > 1, _LONGEST_HOLE, _LONGEST_GAP)
    between = np.interp(steps, times[held], values[held], left=np.nan, right=np.nan)
    return np.where(times[after] - times[before] <= longest, between, np.nan)


def tracks_of(storms: Sequence[Storm]) -> list[Track]:
    return [_track(storm, name) for storm, name in zip(storms, file_names(storms))]


def usable(tracks: Sequence[Track]) -> list[Track]:
    """The tracks that give any observation."""
    found = [track for track in tracks if track.observations]
    if not found:
        left_out = sum((track.left_out for track in tracks), Counter[str]())
        reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items()) or "none is covered"
        raise InputError(
            f"The tracks give no usable 3-hourly time ({reasons}). "
            "Give a tropical storm's track with its wind, pressure and RMW."
        )
    return found


def _track(storm: Storm, name: str) -> Track:
    """Its tropical times since it first reached tropical-storm strength, which stands for its naming."""
    track = Track(storm, [], Counter())
    named_at, earlier_category = None, -1
    for fix in three_hourly(storm.fixes):
        wind, pressure, rmw = np.round([fix.wind_kt, fix.pressure, fix.rmw_nmi]).tolist()
        category = earlier_category if math.isnan(wind) else category_of(wind)
        if named_at is None and fix.tropical and wind >= GALE_KT:
            named_at = fix.time
        needed = {"position": fix.lat, "wind": wind, "pressure": pressure, "RMW": rmw}
        missing = [label for label, value in needed.items() if math.isnan(value)]
        if named_at is None:
            track.left_out["before tropical-storm strength"] += 1
        elif not fix.tropical:
            track.left_out["not tropical"] += 1
        elif missing:
            track.left_out[f"with no {missing[0]}"] += 1
        else:
            age = (fix.time - named_at) / timedelta(hours=1)
            values = (round(fix.lat, 4), round(fix.lon, 4), age, earlier_category, pressure)
            r34 = 0.0 if wind < GALE_KT else round(fix.r34_nmi, 2)
            labels = {"wind_kt": wind, "rmw_nmi": rmw, "r34_nmi": r34, "category": category}
            track.observations.append(Observation(name, fix.time, values, labels))
        earlier_category = category
    return track
