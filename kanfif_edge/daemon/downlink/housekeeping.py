"""The daemon's health as it goes down beside the results."""

from __future__ import annotations

from typing import NamedTuple, Optional, Tuple


class Housekeeping(NamedTuple):
    """A number is None where it is not known."""

    time: str = ""  # of the export, by the board's clock
    running: bool = False
    ready: bool = False  # whether inference is being answered
    paused: bool = False
    taking_input: bool = False
    on_trial: bool = False
    npu_fallback: bool = False
    model_hash: str = ""
    device: str = ""
    last_sequence: int = 0
    pending: int = 0
    uptime_seconds: Optional[float] = None
    seconds_since_check: Optional[float] = None
    seconds_since_input: Optional[float] = None
    inbox_backlog: Optional[int] = None
    waiting: Optional[int] = None
    quarantined: Optional[int] = None
    used_percent: Optional[float] = None  # of the quota
    temperature_celsius: Optional[float] = None
    problems: Tuple[str, ...] = ()  # a word for each one's topic
