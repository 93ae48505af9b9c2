"""Looks after waiting/: takes the files whose time has come, bounds the rest, and says what they lack."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import AbstractSet, Callable, Iterable

from kanfif_edge.daemon.inbox.folders import CROWDED_OUT
from kanfif_edge.daemon.inbox.ingest import GROUP_FILES, Ingest
from kanfif_edge.daemon.inbox.quota import Quota
from kanfif_edge.daemon.inbox.watch import RETRY_SECONDS, Arrival
from kanfif_edge.daemon.status import Health
from kanfif_edge.errors import InputError

_GRACE_SECONDS = 3  # before a file goes ahead without what it lacks, since a delivery comes in any order
_OPENINGS_KEPT = 16  # whatever their age, so that a step of the clock cannot cost a current series its files
_DAY_SECONDS = 86_400


class Waiting:
    def __init__(self, ingest: Ingest, quota: Quota, health: Health, may_work: Callable[[], bool]) -> None:
        self._ingest, self._quota, self._health, self._may_work = ingest, quota, health, may_work
        self._folder = quota.waiting
        self._openings: AbstractSet[str] = frozenset()
        self._due_at: dict[str, float] = {}
        self._review_at = 0.0

    @property
    def count(self) -> int:
        """The files that lack their history. Every series has an opening, so those are no news."""
        return len(set(self._folder.sizes) - self._openings)

    def review_soon(self) -> None:
        """After an interruption, any file may be due."""
        self._review_at = 0.0

    def survey(self) -> None:
        """Asks the intake what the files wait for, and reports it. Works on a full disk."""
        self._openings, problems, due_soon = self._ingest.intake.survey()
        self._health.replace("storm", problems)
        soon = time.monotonic() + _GRACE_SECONDS
        self._due_at = {name: self._due_at.get(name, soon) for name in due_soon}

    def tend(self) -> int:
        """Takes the files that are due, keeps the folder within its limit, and counts those that left."""
        now, due, left = time.monotonic(), self._ingest.due, 0
        if now >= self._review_at:
            due.update(name for name in self._folder.sizes if not self._must_wait(name))
            self._review_at = math.inf
        for name in [name for name, at in self._due_at.items() if at <= now]:
            due.add(name)
            del self._due_at[name]
        while due and self._may_work():
            names = [name for name in self._folder.sizes if name in due][:GROUP_FILES] or list(due)
            due.difference_update(names)
            group = self._arrivals(names)
            left += self._ingest.take(group)
            if any(arrival.obstacle for arrival in group):
                self._review_at = now + RETRY_SECONDS
        return left + self._make_room()

    def retire_openings(self, days: float) -> None:
        """Removes the files that open old series. Their receipts stay, as history."""
        oldest_first = [name for name in self._folder.sizes if name in self._openings]
        deadline = time.time() - days * _DAY_SECONDS
        for name in oldest_first[:-_OPENINGS_KEPT]:
            for arrival in self._arrivals([name]):
                if arrival.path.stat().st_ctime >= deadline or not self._may_work():
                    return
                self._ingest.give_up(arrival, None)

    def _make_room(self) -> int:
        """Openings go first, since they are the least likely to get a result."""
        folder, left = self._folder, 0
        if folder.total > self._quota.waiting_limit:
            self.survey()
            for name in sorted(folder.sizes, key=lambda name: name not in self._openings):
                if folder.total <= self._quota.waiting_limit or not self._may_work():
                    break
                left += sum(self._ingest.give_up(arrival, CROWDED_OUT) for arrival in self._arrivals([name]))
        return left

    def _must_wait(self, name: str) -> bool:
        with suppress(InputError, OSError):  # `take` deals with bad files
            return self._ingest.intake.must_wait(self._folder.path(name))
        return False

    def _arrivals(self, names: Iterable[str]) -> list[Arrival]:
        arrivals = []
        for name in names:
            path = self._folder.path(name)
            try:
                arrivals.append(Arrival(path, path.stat()))
            except FileNotFoundError:
                self._folder.discard(name)
        return arrivals
