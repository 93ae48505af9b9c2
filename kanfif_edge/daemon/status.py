"""What the daemon says about itself: its problems, its events, its counters and its status."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Iterable, NamedTuple, Sequence

from kanfif_edge.daemon.journal.entries import time_now
from kanfif_edge.errors import DeviceError
from kanfif_edge.report.text import printable

# What a problem can be about. Each also needs a word in downlink/words.py.
KINDS = (
    "worker",  # no model is running
    "npu",  # the CPU stands in for the NPU
    "files",  # a model's files are damaged
    "revert",  # a model was given up
    "bundle",  # the bundle that `serve` names was not taken
    "checks",  # a check or a thread is stuck
    "suspect",  # suspect results are not marked yet
    "model",  # the model should not be trusted
    "paused",  # the inbox is paused
    "inbox",  # input is not being taken
    "setup",  # something has to be installed
    "quarantine",  # a file was quarantined
    "storm",  # a storm waits for an observation, or for a scan's other segments
    "ignored",  # something in the inbox is ignored
    "file",  # a file stays in the inbox
    "journal",  # the journal is damaged
    "lost",  # data was dropped
    "other",  # something else
    "scan",  # a scan gave no fix
)
PAST_KINDS = ("revert", "lost")  # they tell of the past, so `dismiss` clears them
SHOWN_EVENTS = 20

# Totals since the daemon started.
COUNTERS = {
    "inbox_files": "Files taken from the inbox",
    "inbox_repeats": "Files that repeated an earlier one",
    "quarantined_files": "Files moved to quarantine",
    "bulletins": "New bulletins taken",
    "scans_without_storm": "Scans that came with no active storm in view",
    "missed_fixes": "Storms that a scan covered and could not fix",
    "results": "Results written to the journal",
    "suspect_results": "Results marked suspect",
    "evicted_results": "Acknowledged results removed to make room",
    "evicted_files": "Quarantined files removed to make room",
    "checks": "Full checks passed",
    "failed_checks": "Checks failed",
    "worker_restarts": "Workers replaced after a fault",
    "repaired_files": "Model files restored from a verified copy",
    "npu_fallbacks": "Moves from the NPU to the CPU",
    "updates": "Models switched to",
    "reverts": "Models reverted",
}

_MOST_OF_A_KIND, _OLDER = 50, "Older ones"
_MOST_CHARACTERS = 1000
_MOST_UNSAVED_EVENTS = 200
_EVENTS_A_MINUTE = 30  # of one kind, so that a flood of junk files cannot push the rest out of the record
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}

_log = logging.getLogger(__name__)


class UnavailableError(DeviceError):
    """No worker can answer now; one may later."""


class Problem(NamedTuple):
    kind: str  # of KINDS
    subject: str  # the file, storm, folder or model that it is about, if any
    reason: str
    remedy: str
    severity: str = "warning"  # or "error", if no results come while it stands
    since: str = ""

    def __str__(self) -> str:
        return (f"{self.subject}: " if self.subject else "") + f"{self.reason} {self.remedy}".strip()


class Event(NamedTuple):
    time: str  # UTC, by the board's clock
    severity: str  # "info", "warning" or "error"
    kind: str  # of KINDS, or what was done: start, stop, update, rollback, pause, resume or dismiss
    text: str


def split_remedy(message: str) -> tuple[str, str]:
    """An error's cause, and its last sentence, which is the remedy."""
    match = re.fullmatch(r"(.*\.)\s+([A-Z`].*)", message.strip(), re.DOTALL)
    return (match[1], match[2]) if match else (message.strip(), "")


class Health:
    """The one list of problems, the events and the counters. Any thread may use it, and it never blocks."""

    def __init__(self) -> None:
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.counted_at: dict[str, float] = {}  # when each counter last rose, by `time.monotonic`
        self._problems: dict[tuple[str, str], Problem] = {}
        self._events: deque[Event] = deque(maxlen=SHOWN_EVENTS)
        self._unsaved: deque[Event] = deque(maxlen=_MOST_UNSAVED_EVENTS)
        self._times: dict[str, deque[float]] = {}  # of each kind's last events
        self._lock = threading.RLock()

    @property
    def problems(self) -> list[Problem]:
        """Errors first, and otherwise the oldest first."""
        with self._lock:
            return sorted(self._problems.values(), key=lambda problem: problem.severity != "error")

    @property
    def events(self) -> list[Event]:
        with self._lock:
            return list(self._events)

    def has(self, kind: str) -> bool:
        return bool(self.of_kind(kind))

    def of_kind(self, kind: str) -> list[Problem]:
        with self._lock:
            return [problem for problem in self._problems.values() if problem.kind == kind]

    def count(self, counter: str, amount: int = 1) -> None:
        with self._lock:
            self.counters[counter] += amount
            if amount:
                self.counted_at[counter] = time.monotonic()

    def report(
        self, kind: str, reason: str, remedy: str | None = None, subject: str = "", severity: str = "warning"
    ) -> None:
        """Lists a problem until it is resolved. With no `remedy`, that is `reason`'s last sentence."""
        if remedy is None:
            reason, remedy = split_remedy(reason)
        with self._lock:
            self._list(Problem(kind, subject, reason, remedy, severity))
            for oldest in self.of_kind(kind)[: -_MOST_OF_A_KIND - 1]:
                del self._problems[oldest[:2]]

    def resolve(self, kind: str, news: str = "", subject: str = "") -> None:
        with self._lock:
            problem = self._problems.pop((kind, _as_text(subject)), None)
            if problem:
                self.event(kind, news or f"No longer so: {problem._replace(remedy='')}")

    def replace(self, kind: str, problems: Iterable[Problem]) -> None:
        """Makes `problems`, oldest first, the only ones of their kind. Of many, the old are only counted."""
        given = list(problems)
        older, shown = given[:-_MOST_OF_A_KIND], given[-_MOST_OF_A_KIND:]
        subjects = {_as_text(problem.subject) for problem in shown}
        with self._lock:
            for problem in self.of_kind(kind):
                if problem.subject in subjects or (older and problem.subject == _OLDER):
                    continue
                if older:  # it may be among those
                    del self._problems[problem[:2]]
                else:
                    self.resolve(kind, subject=problem.subject)
            for problem in shown:
                self._list(problem)
            if older:
                reason = f"There are {len(older)} more of this kind."
                self._list(Problem(kind, _OLDER, reason, "Deal with the others to see them."))

    def event(self, kind: str, text: str, severity: str = "info") -> None:
        """Logs something that happened, and puts it on record."""
        text, now = _as_text(text), time.monotonic()
        _log.log(_LEVELS[severity], "%s", text)
        with self._lock:
            times = self._times.setdefault(kind, deque(maxlen=_EVENTS_A_MINUTE))
            if len(times) < _EVENTS_A_MINUTE or now - times[0] > 60:
                times.append(now)
                self._events.append(Event(time_now(), severity, kind, text))
                self._unsaved.append(self._events[-1])

    def restore(self, problems: Iterable[Problem]) -> None:
        """Puts what an earlier run left before what this one has found."""
        with self._lock:
            self._problems = {**{problem[:2]: problem for problem in problems}, **self._problems}

    def unsaved_events(self) -> list[Event]:
        with self._lock:
            return list(self._unsaved)

    def note_stored(self, saved: Iterable[Event], newest: Iterable[Event]) -> None:
        """The events `saved` are on record, which now ends in `newest`."""
        with self._lock:
            for event in saved:
                with suppress(ValueError):  # newer ones have pushed it out
                    self._unsaved.remove(event)
            self._events = deque([*newest, *self._unsaved], SHOWN_EVENTS)

    def _list(self, problem: Problem) -> None:
        subject, reason, remedy = map(_as_text, problem[1:4])
        known = self._problems.get((problem.kind, subject))
        since = known.since if known else time_now()
        problem = Problem(problem.kind, subject, reason, remedy, problem.severity, since)
        if problem != known:
            self._problems[problem[:2]] = problem
            self.event(problem.kind, str(problem), problem.severity)


def _as_text(text: str) -> str:
    with suppress(UnicodeError):  # under an ASCII locale, a name's UTF-8 arrives as escaped bytes
        text = text.encode(errors="surrogateescape").decode()
    return printable(text)[:_MOST_CHARACTERS]


class Status(NamedTuple):
    ready: bool  # whether inference is being answered
    problems: list[Problem]  # the gravest first; none when all is well
    model_hash: str
    on_trial: bool
    device: str  # the one in use
    npu_fallback: bool  # `auto` has left a failing NPU
    taking_input: bool  # False while paused, or while the disk or the quota is full
    uptime_seconds: float
    seconds_since_check: float  # since the last good full check
    inbox_backlog: int  # files
    waiting_observations: int  # for their history
    unacknowledged_results: int
    used_bytes: int
    quota_bytes: int
    temperature_celsius: float | None  # the chip's, where its driver gives them
    power_watts: float | None
    counters: dict[str, int]  # by the names in COUNTERS
    paused: bool = False
    model_name: str = ""  # as in the inference URL
    model_created: str | None = None  # when it was converted, if its bundle says
    synthetic: bool = False  # the model was trained on synthetic data
    previous_model: bool = False  # there is one for `rollback`
    signed_only: bool = False  # started with --trust
    inbox: str = ""
    seconds_since_input: float | None = None  # since a file was last taken; None if none has been yet
    events: Sequence[Event] = ()  # the newest few, oldest first
