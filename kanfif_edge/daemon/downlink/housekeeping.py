"""The daemon's health as it goes down beside the results. docs/downlink.md has the layout."""

from __future__ import annotations

import io
import math
import struct
from typing import TYPE_CHECKING, NamedTuple, Optional, Tuple

from kanfif_edge.daemon.downlink.packets import Carried
from kanfif_edge.daemon.downlink.records import MALFORMED, Kind, kind_from
from kanfif_edge.daemon.downlink.words import decode_time, decode_words, encode_time, encode_words
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.journal.entries import time_now

if TYPE_CHECKING:
    from kanfif_edge.daemon.report import Report

_FIRST_BYTE = _NO_TASK = 15
_STATES = ("running", "ready", "taking_input", "paused", "on_trial", "npu_fallback")
# Unsigned, so the largest value means unknown, and the one below it that many or more.
_COUNTS = {
    "pending": "I",
    "uptime_seconds": "I",
    "seconds_since_check": "H",
    "files_taken": "I",
    "inbox_backlog": "H",
    "waiting": "H",
    "used_percent": "B",
    "problems": "B",
}
# The first byte, task, time, model, states and temperature, and then the counts.
_FIXED = struct.Struct(f">BB5s4sBe{''.join(_COUNTS.values())}")
_UNKNOWN = [256 ** struct.calcsize(code) - 1 for code in _COUNTS.values()]


class Housekeeping(NamedTuple):
    """What only a daemon that answers can tell is None, False or empty without one."""

    time: str  # of the export, by the board's clock
    last_sequence: int
    pending: int
    running: bool
    problems: int
    problem_kinds: Tuple[str, ...]
    ready: bool = False
    taking_input: bool = False
    paused: bool = False
    on_trial: bool = False
    npu_fallback: bool = False
    model_hash: str = ""
    device: str = ""
    uptime_seconds: Optional[int] = None
    seconds_since_check: Optional[int] = None
    files_taken: Optional[int] = None  # since the daemon started
    inbox_backlog: Optional[int] = None
    waiting: Optional[int] = None
    used_percent: Optional[int] = None  # of the quota
    temperature_celsius: Optional[float] = None

    @classmethod
    def of(cls, report: Report, journal: Journal) -> Housekeeping:
        kinds = tuple(dict.fromkeys(problem.kind for problem in report.problems))
        pending, status = journal.count(journal.acknowledged), report.status
        known = cls(time_now(), journal.last_sequence, pending, report.running, len(report.problems), kinds)
        if status is None:
            return known._replace(paused="paused" in kinds)
        return known._replace(
            **{name: getattr(status, name) for name in _STATES[1:]},
            model_hash=status.model_hash[:8],
            device=status.device,
            uptime_seconds=int(status.uptime_seconds),
            seconds_since_check=int(status.seconds_since_check),
            files_taken=status.counters["inbox_files"],
            inbox_backlog=status.inbox_backlog,
            waiting=status.waiting_observations,
            used_percent=round(100 * status.used_bytes / status.quota_bytes),
            temperature_celsius=status.temperature_celsius,
        )

    def __str__(self) -> str:
        if self.uptime_seconds is None:
            facts = ["the daemon does not answer" if self.running else "the daemon is not running"]
        else:
            facts = [
                f"running for {self.uptime_seconds:,} s",
                f"model {self.model_hash} on {self.device}{' (on trial)' * self.on_trial}",
                f"checked {self.seconds_since_check:,} s ago",
                f"{self.files_taken:,} file(s) taken, {self.inbox_backlog:,} in the inbox",
                f"{self.waiting:,} waiting for history",
                f"{self.used_percent}% of the quota",
            ]
            facts += ["not ready"] * (not self.ready) + ["taking no input"] * (not self.taking_input)
            facts += ["off its NPU"] * self.npu_fallback
            facts += [] if self.temperature_celsius is None else [f"{self.temperature_celsius:.0f} C"]
        facts += ["paused"] * self.paused + [f"{self.pending:,} result(s) pending"]
        faults = f"{self.problems} problem(s): {', '.join(self.problem_kinds)}"
        return (
            f"Housekeeping at {self.time}: {'; '.join(facts)}; {faults if self.problems else 'all is well'}."
        )


def encode_housekeeping(kind: Kind | None, health: Housekeeping) -> bytes:
    counts = [getattr(health, name) for name in _COUNTS]
    fixed = _FIXED.pack(
        _FIRST_BYTE,
        kind.first_byte if kind else _NO_TASK,
        encode_time(health.time),
        bytes.fromhex(health.model_hash),
        sum(getattr(health, name) << place for place, name in enumerate(_STATES)),
        math.nan if health.temperature_celsius is None else min(max(health.temperature_celsius, -999), 999),
        *(none if count is None else min(max(count, 0), none - 1) for count, none in zip(counts, _UNKNOWN)),
    )
    return fixed + encode_words(health.device, health.problem_kinds)


def decode_housekeeping(carried: Carried) -> tuple[Kind | None, Housekeeping] | None:
    """The kind of its daemon's results, and the health. None if it is not a housekeeping record."""
    if carried.version == 1 or carried.content[0] != _FIRST_BYTE:
        return None
    stream = io.BytesIO(carried.content)
    try:
        _, task, seconds, model, states, celsius, *counts = _FIXED.unpack(stream.read(_FIXED.size))
        kind, time = None if task == _NO_TASK else kind_from(task), decode_time(seconds)
        device, kinds = decode_words(stream)
    except MALFORMED:
        return None
    fields = {name: None if count == none else count for name, count, none in zip(_COUNTS, counts, _UNKNOWN)}
    fields.update({name: bool(states >> place & 1) for place, name in enumerate(_STATES)})
    fields.update(model_hash=model.hex() if any(model) else "", device=device, problem_kinds=kinds)
    fields.update(temperature_celsius=None if math.isnan(celsius) else celsius)
    return kind, Housekeeping(time, carried.sequence, **fields)  # type: ignore[arg-type]
