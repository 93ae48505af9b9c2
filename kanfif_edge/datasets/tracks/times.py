"""IBTrACS's times, as written or as a spreadsheet rewrote them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from kanfif_edge.errors import InputError
from kanfif_edge.files.cells import time_readings

_REMEDY = "Write ISO_TIME as 2021-04-17 06:00:00, or use the file as it was before a spreadsheet saved it."
_LIFE = (timedelta(days=-5), timedelta(days=60))  # from the day in a SID


class Stamp(NamedTuple):
    line: int
    sid: str
    text: str


def read_times(name: str, stamps: Sequence[Stamp]) -> list[datetime]:
    """A SID starts with its storm's year and day, which settles whether 05/06 is in May or in June."""
    readings = {text: time_readings(text) for text in {stamp.text for stamp in stamps}}
    orders: set[str] | None = None  # of day and month, that suit every row so far
    for stamp in stamps:
        ways = readings[stamp.text]
        is_plain = len(ways) == 3 and len(set(ways.values())) == 1
        fitting = {order for order, time in ways.items() if is_plain or _fits(stamp, time)}
        orders = fitting if orders is None else orders & fitting
        if not orders:
            fault = "does not fit its SID or the rows above" if ways else "is not a date and time"
            raise InputError(f"{name}, line {stamp.line}: {stamp.text!r:.40} {fault}. {_REMEDY}")
    times = []
    for stamp in stamps:
        time, *others = sorted({readings[stamp.text][order] for order in orders or ()})
        if others:
            raise InputError(
                f"{name}, line {stamp.line}: the time {stamp.text!r:.40} is ambiguous: "
                f"{time:%d %B} or {others[0]:%d %B}. {_REMEDY}"
            )
        times.append(time)
    return times


def _fits(stamp: Stamp, time: datetime) -> bool:
    born = re.match(r"([12][0-9]{3})([0-9]{3})[NS]", stamp.sid)
    if not born:
        return True
    return _LIFE[0] <= time - datetime(int(born[1]), 1, 1) - timedelta(days=int(born[2]) - 1) <= _LIFE[1]
