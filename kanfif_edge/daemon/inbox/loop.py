"""The thread that works off the inbox, in groups, and keeps the list of problems true to the folders."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from itertools import takewhile
from typing import Callable, Iterator, Sequence

from kanfif_edge.daemon.inbox.bell import Bell
from kanfif_edge.daemon.inbox.ingest import GROUP_FILES, Ingest
from kanfif_edge.daemon.inbox.quota import FullError, Quota, drop_ballast
from kanfif_edge.daemon.inbox.waiting import Waiting
from kanfif_edge.daemon.inbox.watch import Arrival, Arrivals
from kanfif_edge.daemon.journal import JournalError
from kanfif_edge.daemon.status import Health, Problem, split_remedy
from kanfif_edge.daemon.system import StopSignal
from kanfif_edge.errors import KanfifError

_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.03, 0.25
_IDLE_AFTER_SECONDS = 2
_RETRY_SECONDS = 1
_RECOUNT_SECONDS = 60
_REPORT_SECONDS = 0.5
_JUNK_SECONDS = 0.3  # spent on bad files before the inbox is listed again
_REST_FACTOR = 4  # listings and reports are this many times as far apart as they are long
_GROUP_BYTES = 64 << 20
_DELIVERY_LOOKS, _DELIVERY_SECONDS = 10, 0.01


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
        self.waiting = Waiting(ingest, quota, health, self._may_work)
        self._arrivals, self._ingest, self._quota, self._health = arrivals, ingest, quota, health
        self._stop, self._on_full, self._bell = stop, on_full, Bell()
        self._recount_at = self._report_at = self._listing_seconds = 0.0
        self._has_news = True
        health.resolve("setup")
        with suppress(KanfifError, OSError):  # the first round reports it
            self.waiting.survey()

    @property
    def is_taking_input(self) -> bool:
        return not self._health.has("inbox") and not self._health.has("paused")

    def run(self) -> None:
        worked_at = time.monotonic()
        while not self._stop.is_set:
            try:
                has_worked = self._round()
                self._health.resolve("inbox", "Taking input again.")
            except (KanfifError, OSError) as error:
                self._stop_taking_input(error)
                self._stop.sleep(_RETRY_SECONDS)
            else:
                if has_worked:
                    worked_at = time.monotonic()
                else:
                    self._rest(time.monotonic() - worked_at > _IDLE_AFTER_SECONDS)
            self.beats += 1

    def _rest(self, is_idle: bool) -> None:
        # A crowd of files that cannot be taken yet must not keep a core busy with listing.
        self._stop.sleep(max(0 if is_idle else _BUSY_POLL_SECONDS, _REST_FACTOR * self._listing_seconds))
        if is_idle:
            self._bell.wait(_IDLE_POLL_SECONDS)

    def _may_work(self) -> bool:
        return not self._stop.is_set and not self._health.has("paused")

    def _round(self) -> bool:
        """Lists the inbox and takes what is ready. Tells whether any file left."""
        self._recount()
        ready = self._list()
        self._report()
        if not self._may_work():
            return False
        self._quota.expect_back(self._arrivals.folder, sum(arrival.size for arrival in ready))
        self._quota.require(0)
        left = self.waiting.tend()
        ready = self._in_order()
        doubted = [arrival for arrival in ready if arrival.is_doubted]
        left += self._work_off([arrival for arrival in ready if not arrival.is_doubted], math.inf)
        left += self._work_off(doubted, max(_JUNK_SECONDS, _REST_FACTOR * self._listing_seconds))
        self._has_news |= bool(left)
        return bool(left)

    def _list(self) -> list[Arrival]:
        """Lets a large delivery finish, since a part of one would mostly have to wait for its history."""
        for _ in range(_DELIVERY_LOOKS):
            began, before = time.thread_time(), self._arrivals.present
            ready = self._arrivals.poll()
            self.backlog, self._listing_seconds = len(self._arrivals.present), time.thread_time() - began
            if len(self._arrivals.present.keys() - before.keys()) <= GROUP_FILES:
                break
            self._stop.sleep(_DELIVERY_SECONDS)
        return ready

    def _in_order(self) -> list[Arrival]:
        """The files that are worth a look, as far as the first that holds up the rest."""
        present = self._arrivals.present.values()
        awaited = set(filter(self._ingest.holds_up, present))
        arrivals = [arrival for arrival in present if arrival.is_ready or arrival in awaited]
        for arrival in arrivals:
            self._ingest.assign_order(arrival)
            self.beats += 1
        arrivals.sort(key=lambda arrival: (arrival.order, arrival.written_at, arrival.name))
        return list(takewhile(lambda arrival: arrival not in awaited, arrivals))

    def _work_off(self, arrivals: Sequence[Arrival], seconds: float) -> int:
        deadline, left = time.monotonic() + seconds, 0
        for group in _groups(arrivals):
            if not self._may_work() or time.monotonic() > deadline:
                break
            taken = self._ingest.take(group)
            self.backlog -= taken
            self._has_news |= bool(taken)
            self._health.resolve("inbox", "Taking input again.")
            left += taken + self.waiting.tend()
            self.beats += 1
        return left

    def _recount(self) -> None:
        quota = self._quota
        if time.monotonic() >= self._recount_at:
            self._arrivals.folder.mkdir(parents=True, exist_ok=True)
            self._bell.watch(self._arrivals.folder)
            quota.recount()
            self._recount_at, self._has_news = time.monotonic() + _RECOUNT_SECONDS, True
        for folder in (quota.waiting, quota.quarantine):
            if folder.was_changed:
                folder.recount()
                self._has_news = True

    def _report(self) -> None:
        began, health, present = time.thread_time(), self._health, self._arrivals.present.values()
        health.replace("ignored", self._arrivals.ignored)
        health.replace("file", [arrival.obstacle for arrival in present if arrival.obstacle])
        if not self._has_news or time.monotonic() < self._report_at:
            return
        health.replace("quarantine", map(_quarantined, self._quota.quarantine.reasons.items()))
        self.waiting.survey()
        self._report_at = time.monotonic() + max(_REPORT_SECONDS, _REST_FACTOR * (time.thread_time() - began))
        self._has_news = False
        if self.is_taking_input:
            self.waiting.retire_openings(self._ingest.config.history_days)

    def _stop_taking_input(self, error: Exception) -> None:
        cause = f"{error.strerror}. Check the disk and the folders." if isinstance(error, OSError) else error
        self._health.report("inbox", f"Not taking input; files stay in the inbox. {cause}", severity="error")
        self.waiting.review_soon()
        if isinstance(error, FullError):
            self._on_full()
        elif isinstance(error, (JournalError, OSError)):
            with suppress(OSError):
                drop_ballast(self._quota.state)
        if isinstance(error, FileNotFoundError):
            self._recount_at = 0  # a folder may have been removed


def _quarantined(entry: tuple[str, str]) -> Problem:
    name, message = entry
    reason, remedy = split_remedy(message)
    return Problem("quarantine", name, reason, f"{remedy} Take it out of quarantine/ to clear this.".strip())


def _groups(arrivals: Sequence[Arrival]) -> Iterator[list[Arrival]]:
    group: list[Arrival] = []
    size = 0
    for arrival in arrivals:
        group.append(arrival)
        size += arrival.size
        if len(group) == GROUP_FILES or size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
