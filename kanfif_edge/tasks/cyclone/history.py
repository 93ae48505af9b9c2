"""Makes sure that a window is one storm moving forward in time, and finds the observations that fill it."""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from typing import Mapping, NamedTuple, Sequence, Tuple

from kanfif_edge.errors import InputError
from kanfif_edge.scans.geometry import EARTH_KM
from kanfif_edge.tasks.cyclone.layout import STEP, STEPS, TRACK_FEATURES
from kanfif_edge.tasks.times import format_time

Row = Tuple[float, ...]  # the values of TRACK_FEATURES

TOLERANCE = timedelta(minutes=20)  # between a slot of the window and the observation that fills it
_LONGEST_BRIDGE = 2 * (STEP + TOLERANCE)
LOOKBACK = STEP * (STEPS - 1) + _LONGEST_BRIDGE  # no older observation can enter a window
OPENING = STEP * (STEPS - 1) - TOLERANCE  # of a storm, before which it can have no window
NEW_STORM_AFTER = timedelta(days=30)  # names recur, years apart

BRIDGED, JUMPS, UNEVEN = "history_bridged", "track_jumps", "track_not_3_hourly"
FLAGS = (BRIDGED, JUMPS, UNEVEN)

_HOUR = timedelta(hours=1)
_STEP_HOURS, _SLACK_HOURS = STEP / _HOUR, 2 * TOLERANCE / _HOUR
# The fastest storms on record moved at about 130 km/h, and an agency may also move a poorly placed centre.
_FASTEST_KM_H, _RELOCATION_KM = 130, 250
_LAT, _LON, _AGE, _CATEGORY = map(TRACK_FEATURES.index, ("lat", "lon", "t", "pre_category"))


class History(NamedTuple):
    """The window that ends at an observation, or why there is none."""

    rows: Tuple[Row, ...]  # oldest first, ending with the observation's own; empty if there is no window
    used: Tuple[datetime, ...] = ()  # the earlier observations that the rows come from
    flags: Tuple[str, ...] = ()
    fault: str = ""  # if there is no window: the cause and the remedy


def window_times(time: datetime) -> list[datetime]:
    """The slots of the window that ends at `time`, oldest first."""
    return [time - STEP * back for back in reversed(range(STEPS))]


def match_history(time: datetime, row: Row, known: Mapping[datetime, Row], bridge: bool = True) -> History:
    """The window of the observation `row` at `time`, from those `known` under the same storm's name.

    Only those of the LOOKBACK before `time` matter. Each slot takes the nearest within TOLERANCE, passing
    over any too far away to be this storm. With `bridge`, one empty slot is interpolated, and flagged.
    """
    earlier = {when: other for when, other in known.items() if time - LOOKBACK <= when < time}
    own = {when: other for when, other in earlier.items() if is_within_reach(row, other, time - when)}
    own[time] = row
    nearest = {slot: min((abs(when - slot), when) for when in own) for slot in window_times(time)}
    matched = {slot: when for slot, (gap, when) in nearest.items() if gap <= TOLERANCE}
    rows, used = {slot: own[when] for slot, when in matched.items()}, set(matched.values())
    empty = [slot for slot in nearest if slot not in matched]
    if bridge and len(empty) == 1:
        (slot,) = empty
        before = max((when for when in own if when < slot), default=datetime.min)
        after = min(when for when in own if when > slot)
        if after - before <= _LONGEST_BRIDGE:
            rows[slot] = _between(own[before], own[after], (slot - before) / (after - before))
            used |= {before, after}
    if len(rows) < STEPS:
        return History((), fault=_lack(empty, row, {when: earlier[when] for when in earlier.keys() - own}))
    flags = (BRIDGED,) if empty else ()
    return History(tuple(rows[slot] for slot in nearest), tuple(sorted(used - {time})), flags)


def _between(before: Row, after: Row, share: float) -> Row:
    changes = [new - old for old, new in zip(before, after)]
    changes[_LON] = (changes[_LON] + 180) % 360 - 180
    row = [old + share * change for old, change in zip(before, changes)]
    row[_LON] %= 360
    row[_CATEGORY] = math.floor(row[_CATEGORY] + 0.5)
    return tuple(row)


def _lack(empty: Sequence[datetime], row: Row, strangers: Mapping[datetime, Row]) -> str:
    times = " and ".join(map(format_time, empty))
    lack = f"It lacks its history: no usable observation within {TOLERANCE.seconds // 60} minutes of {times}."
    if not strangers:
        return f"{lack} Add what is missing."
    when = max(strangers)
    return (
        f"{lack} The one at {format_time(when)} is {distance_km(row, strangers[when]):,.0f} km away, too far "
        "to be the same storm. Correct its position, or give each storm its own name."
    )


def distance_km(one: Sequence[float], other: Sequence[float]) -> float:
    """Along the Earth's surface, between two rows or pairs that start with latitude and longitude."""
    lat, other_lat = math.radians(one[_LAT]), math.radians(other[_LAT])
    across = math.cos(lat) * math.cos(other_lat) * math.sin(math.radians(other[_LON] - one[_LON]) / 2) ** 2
    return 2 * EARTH_KM * math.asin(min(math.sqrt(math.sin((other_lat - lat) / 2) ** 2 + across), 1))


def is_within_reach(one: Sequence[float], other: Sequence[float], elapsed: timedelta) -> bool:
    """Whether one storm can be in both places, that long apart."""
    return distance_km(one, other) <= _RELOCATION_KM + _FASTEST_KM_H * abs(elapsed / _HOUR)


def judge_track(rows: Sequence[Sequence[float]], name: str = "track") -> tuple[str, ...]:
    """The flags of a window's rows, which carry no times but `t`. Refuses rows that run newest first."""
    first, middle, last = rows
    steps = middle[_AGE] - first[_AGE], last[_AGE] - middle[_AGE]
    flags: tuple[str, ...] = ()
    if abs(steps[0] - _STEP_HOURS) > _SLACK_HOURS or abs(steps[1] - _STEP_HOURS) > _SLACK_HOURS:
        if all(abs(step + _STEP_HOURS) < 0.002 for step in steps):
            raise InputError(
                f"{name} runs backwards: its t falls from {first[_AGE]:g} to {last[_AGE]:g}. "
                "Give its rows oldest first: 6 hours ago, 3 hours ago, now."
            )
        flags = (UNEVEN,)
    for one, other in ((first, middle), (middle, last)):
        is_near = abs(one[_LAT] - other[_LAT]) + abs(one[_LON] - other[_LON]) < 5  # spares the trigonometry
        if not is_near and not is_within_reach(one, other, STEP):
            return (*flags, JUMPS)
    return flags
