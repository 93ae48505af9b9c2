"""The journal's recent results as storms, for the status page and the metrics."""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from typing import NamedTuple, Sequence

from kanfif_edge.daemon.downlink.records import time_of
from kanfif_edge.daemon.http.page import View
from kanfif_edge.daemon.journal import SUSPECT, Result
from kanfif_edge.tasks.cyclone.history import BRIDGED, TOLERANCE, window_times
from kanfif_edge.tasks.times import parse_time

MAX_STORMS = 50
MAX_RESULTS = 5000
ENDED_AFTER = timedelta(hours=24)
_LIFETIME = timedelta(days=45)  # longer than any storm has lasted: older results are a namesake's
_NEAR = timedelta(minutes=45)


class Fix(NamedTuple):
    time: datetime
    result: Result

    @property
    def is_suspect(self) -> bool:
        return SUSPECT in self.result.flags

    def value(self, name: str) -> float | None:
        """An output, or a fact about the input. None if there is no such finite number."""
        value = self.result.outputs.get(name, self.result.context.get(name))
        return value if isinstance(value, (int, float)) and math.isfinite(value) else None

    def sound(self, name: str) -> float | None:
        return None if self.is_suspect else self.value(name)


class Storm(NamedTuple):
    key: str
    fixes: list[Fix]  # in time order

    @property
    def last(self) -> Fix:
        return self.fixes[-1]

    def change(self, hours: int) -> float | None:
        """In the wind, if there is a sound one now and about that long ago."""

        def miss(fix: Fix) -> timedelta:
            return abs(self.last.time - fix.time - timedelta(hours=hours))

        earlier = min(self.fixes, key=miss)
        new, old = self.last.sound("wind_kt"), earlier.sound("wind_kt")
        return None if new is None or old is None or miss(earlier) > _NEAR else new - old

    def missed_times(self) -> list[datetime]:
        """If the last result interpolated an observation, the times that it may be: those with no result."""
        slots = window_times(self.last.time) if BRIDGED in self.last.result.flags else []
        return [slot for slot in slots if all(abs(fix.time - slot) > TOLERANCE for fix in self.fixes)]


def recent_storms(view: View) -> list[Storm]:
    """The one that was seen last comes first."""
    storms: dict[str, list[Fix]] = {}
    # A check has failed, and the journal could not take the marks, as on a full disk.
    owes_marks = any(problem.kind == "suspect" for problem in view.status.problems)
    fixes = [Fix(time_of(result), result) for result in view.journal.latest(MAX_RESULTS)]
    fixes.sort(key=lambda fix: fix.time, reverse=True)
    firsts = {fix.result.key[0]: fix for fix in fixes}
    became: dict[object, str] = {}  # an invest's code is soon used again, so only its earlier fixes move
    for fix in fixes:
        code = fix.result.key[0]
        key = became.get(code, code)
        if fix is firsts[code]:
            became[fix.result.context.get("former")] = key
        later = storms.setdefault(key, [])
        if not later and owes_marks and not fix.is_suspect:
            fix = Fix(fix.time, fix.result._replace(flags=(*fix.result.flags, SUSPECT)))
        if not later or later[0].time - fix.time <= _LIFETIME:
            later.append(fix)
    return [Storm(key, later[::-1]) for key, later in list(storms.items())[:MAX_STORMS]]


def ended(storms: Sequence[Storm], now: datetime) -> set[str]:
    """The storms with no result for a day.

    Time runs on from the newest observation since it was computed, so a replay of past storms and a board
    with a wrong clock both have current ones. A date in the future counts only if there is no other.
    """
    lasts = [storm.last for storm in storms]
    newest = max(lasts, key=lambda fix: (fix.time < now + ENDED_AFTER, fix.time))
    since = max(now - parse_time(newest.result.computed_at), timedelta())
    behind = {storm.key: max(newest.time - storm.last.time, timedelta()) for storm in storms}
    return {key for key in behind if behind[key] + since > ENDED_AFTER}
