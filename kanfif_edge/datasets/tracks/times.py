"""IBTrACS's times, as written or as a spreadsheet rewrote them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

from kanfif_edge.errors import InputError

_REMEDY = "Write ISO_TIME as 2021-04-17 06:00:00, or use the file as it was before a spreadsheet saved it."
_YEAR_FIRST = re.compile(r"[0-9]{4}\D")
_LIFE = (timedelta(days=-5), timedelta(days=60))  # from the day in a SID


class Stamp(NamedTuple):
    line: int
    sid: str
    text: str


def read_times(stamps: Sequence[Stamp]) -> list[datetime]:
    """A SID starts with its storm's year and day, which settles whether 05/06 is in May or in June."""
    month_first = [_time(stamp, day_first=False) for stamp in stamps]
    if all(_YEAR_FIRST.match(stamp.text) for stamp in stamps):
        return month_first
    day_first = [_time(stamp, day_first=True) for stamp in stamps]
    fitting = [times for times in (month_first, day_first) if all(map(_fits, stamps, times))]
    if not fitting:
        stamp = next(stamp for stamp, time in zip(stamps, month_first) if not _fits(stamp, time))
        raise InputError(f"line {stamp.line}: the time {stamp.text!r:.40} does not fit its SID. {_REMEDY}")
    for stamp, one, other in zip(stamps, fitting[0], fitting[-1]):
        if one != other:
            raise InputError(
                f"line {stamp.line}: the time {stamp.text!r:.40} is ambiguous: "
                f"{one:%d %B} or {other:%d %B}. {_REMEDY}"
            )
    return fitting[0]


def _fits(stamp: Stamp, time: datetime) -> bool:
    born = re.match(r"([12][0-9]{3})([0-9]{3})[NS]", stamp.sid)
    if not born:
        return True
    return _LIFE[0] <= time - datetime(int(born[1]), 1, 1) - timedelta(days=int(born[2]) - 1) <= _LIFE[1]


def _time(stamp: Stamp, day_first: bool) -> datetime:
    try:
        return _parsed(stamp.text, day_first and not _YEAR_FIRST.match(stamp.text))
    except (ValueError, ArithmeticError):
        raise InputError(f"line {stamp.line}: {stamp.text!r:.40} is not a date and time. {_REMEDY}") from None


@lru_cache(maxsize=4096)
def _parsed(text: str, day_first: bool) -> datetime:
    if len(re.findall(r"[0-9]+|[^\W\d]+", text)) < 3:
        raise ValueError("a bare number is a spreadsheet's count of days, from an unknown start")
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = parser.parse(text, dayfirst=day_first, default=datetime.min)
    if not 1800 <= time.year < 2200:
        raise ValueError("no year")
    return time.astimezone(timezone.utc).replace(tzinfo=None) if time.tzinfo else time
