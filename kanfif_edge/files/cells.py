"""Numbers and times as people and spreadsheets write them.

Each function gives every way in which a text can be read, and leaves the choice to a caller that
knows more, such as the rest of the column.
"""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta

BLANKS = frozenset(["", "NA", "N/A", "#N/A", "<NA>", "NAN", "NAT", "NULL", "NONE", "-"])  # in capitals

_LONGEST = 80
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} '\u2019])\d{{3}}(\2\d{{3}})*)(\{mark}\d*)?(E[+-]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_ZONE = r" ?(?:Z|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?"
_SECONDS = r"(?P<second>\d\d)(?P<fraction>[.,]\d+)?"
_CLOCK = rf"(?:(?:T|_|,? )(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?{_SECONDS})?)? ?(?P<half>[AP]M)?{_ZONE})?"
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<month>[A-Z]{3,9})\.?"
_COMPACT = r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "day first", "month first", "year first"
_ANY_ORDER = (_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST)
_TIMES = [
    (re.compile(pattern, re.ASCII), orders)
    for pattern, orders in (
        (rf"(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}", _ANY_ORDER),
        (rf"{_COMPACT}(?:[T_ ]?(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?{_SECONDS})?)?{_ZONE})?", _ANY_ORDER),
        (rf"{_DAY}[- /]?{_NAME}[- /]?{_YEAR}{_CLOCK}", _ANY_ORDER),
        (rf"{_NAME} {_DAY},? {_YEAR}{_CLOCK}", _ANY_ORDER),
        (rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_CLOCK}", (_DAY_FIRST,)),
        (rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_CLOCK}", (_MONTH_FIRST,)),  # nobody writes this with points
        (rf"(?P<year>\d\d)-{_MONTH}-{_DAY}{_CLOCK}", (_YEAR_FIRST,)),
    )
]


def number_readings(text: str) -> dict[str, float]:
    """The finite numbers that `text` can mean, by the decimal mark that each assumes."""
    plain, readings = _plain(text), {}
    for mark, pattern in _NUMBERS.items():
        match = pattern.fullmatch(plain)
        if match:
            with suppress(ValueError):
                readings[mark] = float((plain.replace(match[2], "") if match[2] else plain).replace(",", "."))
    return {mark: value for mark, value in readings.items() if math.isfinite(value)}


def time_readings(text: str) -> dict[str, datetime]:
    """The times, in naive UTC, that `text` can mean, by the order of day and month that each assumes."""
    plain = _plain(text)
    readings: dict[str, datetime] = {}
    for pattern, orders in _TIMES:
        match = pattern.fullmatch(plain)
        if match:
            with suppress(ValueError):
                readings.update(dict.fromkeys(orders, _time(match.groupdict(""))))
            if orders is _ANY_ORDER:
                break
    return readings


def _plain(text: str) -> str:
    if len(text) > _LONGEST:
        return ""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").upper().split())


def _time(parts: dict[str, str]) -> datetime:
    year, day, hour, minute, second, hours, minutes = (
        int(parts[name] or 0) for name in ("year", "day", "hour", "minute", "second", "hours", "minutes")
    )
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as strptime does
    if not 1800 <= year < 2200 or (parts.get("half") and not 1 <= hour <= 12):
        raise ValueError
    if parts.get("half"):
        hour = hour % 12 + 12 * (parts["half"] == "PM")
    named = [name.startswith(parts["month"]) for name in _MONTHS.split()]
    month = named.index(True) + 1 if any(named) else int(parts["month"])
    ends_day = (hour, minute, second) == (24, 0, 0)
    time = datetime(year, month, day, 0 if ends_day else hour, minute, second)
    time += timedelta(days=ends_day, seconds=float(parts["fraction"].replace(",", ".") or 0))
    return time - timedelta(hours=hours, minutes=minutes) * (-1 if parts["sign"] == "-" else 1)
