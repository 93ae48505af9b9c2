"""A time as results give it: UTC, such as 2021-04-17T06:00:00Z."""

from datetime import datetime


def format_time(time: datetime) -> str:
    return f"{time.isoformat(timespec='seconds')}Z"


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.rstrip("Z"))
