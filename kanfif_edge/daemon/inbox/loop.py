"""The thread that works off the inbox, in groups, and stops while there is no room."""

from __future__ import annotations

import time
from typing import Callable, Iterator, Sequence

from kanfif_edge.daemon.inbox.ingest import Ingest
from kanfif_edge.daemon.inbox.quota import FullError, Quota, drop_ballast
from kanfif_edge.daemon.inbox.watch import Arrival, Arrivals
from kanfif_edge.daemon.journal import JournalError
from kanfif_edge.daemon.status import Health
from kanfif_edge.daemon.system import StopSignal
from kanfif_edge.errors import KanfifError

_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.03, 0.25
_IDLE_AFTER_SECONDS = 2
_RETRY_SECONDS = 1
_RECOUNT_SECONDS = 60
_GROUP_FILES = 32
_GROUP_BYTES = 32 << 20


class Inbox:
    def __init__(
        self,
        arrivals: Arrivals,
        ingest: Ingest,
        quota: Quota,
        health: Health,
        stop: StopSignal,
        on_full: Callable[[], None],
    ) -> None:
        self.beats = 0  # rounds and groups completed
        self.backlog = 0
        self._arrivals, self._ingest, self._quota, self._health = arrivals, ingest, quota, health
        self._stop, self._on_full = stop, on_full
        self._recount_at = 0.0
        self._openings_are_stale = True

    @property
    def is_taking_input(self) -> bool:
        return not (self._health.has("inbox") or self._health.has("paused"))

    def run(self) -> None:
        worked_at = time.monotonic()
        while not self._stop.is_set:
            try:
                if self._round():
                    worked_at, pause = time.monotonic(), 0.0
                    self._openings_are_stale = True
                else:
                    is_idle = time.monotonic() - worked_at > _IDLE_AFTER_SECONDS
                    pause = _IDLE_POLL_SECONDS if is_idle else _BUSY_POLL_SECONDS
                    if is_idle and self._openings_are_stale:
                        self._ingest.retire_openings()
                        self._openings_are_stale = False
                self._health.resolve("inbox", "Taking input again.")
            except (KanfifError, OSError) as error:
                self._stop_taking_input(error)
                pause = _RETRY_SECONDS
            self.beats += 1
            # A crowd of files that cannot be taken yet must not keep a core busy with listing.
            self._stop.sleep(pause * (1 + self.backlog / 500))

    def _round(self) -> bool:
        """Whether there was work."""
        quota = self._quota
        if time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            self._arrivals.folder.mkdir(exist_ok=True)
            quota.recount()
        ready = self._arrivals.poll()
        self.backlog = len(self._arrivals.present)
        quota.expect_back(self._arrivals.folder, sum(arrival.size for arrival in ready))
        quota.require(0)
        self._ingest.tend_waiting()
        for arrival in ready:
            self._ingest.assign_order(arrival)
            self.beats += 1
        ready.sort(key=lambda arrival: arrival.order or "")
        taken = 0
        for group in _groups(ready):
            if self._stop.is_set:
                break
            left = self._ingest.take(group)
            taken, self.backlog = taken + left, self.backlog - left
            self._health.resolve("inbox", "Taking input again.")
            self._ingest.tend_waiting()
            self.beats += 1
        return bool(taken)

    def _stop_taking_input(self, error: Exception) -> None:
        cause = f"{error.strerror}. Check the disk and the folders." if isinstance(error, OSError) else error
        self._health.report("inbox", f"Not taking input; files stay in the inbox. {cause}")
        self._ingest.review_waiting = True
        if isinstance(error, FullError):
            self._on_full()
        elif isinstance(error, (JournalError, OSError)):
            drop_ballast(self._quota.state)
        if isinstance(error, FileNotFoundError):
            self._recount_at = 0  # a folder may have been removed


def _groups(arrivals: Sequence[Arrival]) -> Iterator[list[Arrival]]:
    group: list[Arrival] = []
    for arrival in arrivals:
        group.append(arrival)
        if len(group) == _GROUP_FILES or sum(member.size for member in group) > _GROUP_BYTES:
            yield group
            group = []
    if group:
        yield group
