"""Takes a group of files: computes, proves the worker, commits, and only then touches the files.

A kill at any point leaves each file either recorded or in place, and taking one again changes nothing.
"""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Sequence

from kanfif_edge.daemon.arrivals import SETTLE_SECONDS, Arrival, may_be_unfinished, require_admissible
from kanfif_edge.daemon.batch import Batch
from kanfif_edge.daemon.engine import Engine
from kanfif_edge.daemon.intake import Intake
from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.daemon.shelf import size_on_disk
from kanfif_edge.daemon.state import remove
from kanfif_edge.daemon.status import UnavailableError
from kanfif_edge.daemon.storage import Storage
from kanfif_edge.daemon.vitals import Vitals
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import DeviceError, InputError, KanfifError
from kanfif_edge.extras import explain_missing_extra
from kanfif_edge.report.text import printable

_LARGEST_COMMIT = 10 << 20  # bytes; a group ends early beyond this, to bound the memory
_OPENINGS_KEPT = 16  # whatever their age, so that a step of the clock cannot cost a current storm its images
_DAY_SECONDS = 86_400
_CROWDED_OUT = (
    "It waited longest for its history when the waiting folder reached half of the quota. "
    "It still counts as history; to get its result, put it in the inbox with the observations before it."
)

_log = logging.getLogger(__name__)


class _Fate(NamedTuple):
    """A file is removed, unless it is `held` under that name or is quarantined for a `reason`."""

    arrival: Arrival
    held: str | None = None
    reason: str | None = None


class Clerk:
    def __init__(
        self, intake: Intake, engine: Engine, journal: Recorder, storage: Storage, vitals: Vitals
    ) -> None:
        self.review_waiting = True  # after an interruption, any waiting file may be due
        self._intake, self._engine, self._journal = intake, engine, journal
        self._storage, self._vitals, self._config = storage, vitals, engine.config.inbox
        self._due: set[str] = set()
        self._openings: set[str] = set()

    @property
    def waiting_count(self) -> int:
        """The files behind a gap in their storm. Every storm has an opening, so those are no news."""
        return len(set(self._storage.waiting.sizes) - self._openings)

    def assign_order(self, arrival: Arrival) -> None:
        if arrival.order is None:
            arrival.order = ""
            with suppress(Exception):  # `take` deals with bad files
                arrival.order = self._intake.order(arrival.path)

    def take(self, group: Sequence[Arrival]) -> int:
        """Counts the files that have left their folder."""
        try:
            return self._engine.run(partial(self._take, group), attempts=int(len(group) > 1))
        except UnavailableError:
            raise
        except DeviceError as error:
            if len(group) > 1:
                return sum(self.take([arrival]) for arrival in group)
            # The file is to blame only if the device can do as much work without it.
            self._engine.run(_exercise, attempts=1)
            return self._reject(group[0], f"Every worker that was given this file failed. {error}")

    def tend_waiting(self) -> None:
        """Takes the waiting files whose history has come, and keeps the rest within their limit."""
        waiting = self._storage.waiting
        if self.review_waiting:
            self._due = {name for name in waiting.sizes if not self._intake.must_wait(waiting.folder / name)}
            self.review_waiting = False
        while self._due and not self._vitals.stopping:
            self.take(self._waiting_arrivals([self._due.pop() for _ in range(min(len(self._due), 32))]))
        while waiting.sizes and waiting.total > self._storage.waiting_limit and not self._vitals.stopping:
            oldest = next(iter(waiting.sizes))
            if not sum(self._reject(arrival, _CROWDED_OUT) for arrival in self._waiting_arrivals([oldest])):
                break

    def retire_openings(self) -> None:
        """Removes the images that open old storms. Their track values stay, as history."""
        waiting, self._openings = self._storage.waiting, self._intake.openings()
        oldest_first = [name for name in waiting.sizes if name in self._openings]
        deadline = time.time() - self._config.history_days * _DAY_SECONDS
        for arrival in self._waiting_arrivals(oldest_first[:-_OPENINGS_KEPT]):
            if arrival.path.stat().st_ctime < deadline and not self._vitals.stopping:
                self._reject(arrival, None)

    def _waiting_arrivals(self, names: Sequence[str]) -> list[Arrival]:
        arrivals, waiting = [], self._storage.waiting
        for name in names:
            try:
                arrivals.append(Arrival(waiting.folder / name, (waiting.folder / name).stat()))
            except FileNotFoundError:
                waiting.discard(name)
        return arrivals

    def _is_waiting(self, arrival: Arrival) -> bool:
        return arrival.path.parent == self._storage.waiting.folder

    def _take(self, group: Sequence[Arrival], worker: Worker) -> int:
        batch, fates, left = Batch(self._journal, worker), [], 0
        for arrival in group:
            fate = self._decide(arrival, batch)
            fates += [fate] if fate else []
            if batch.size > min(_LARGEST_COMMIT, self._storage.waiting_limit / 8):
                left += self._settle(batch, fates)
                batch, fates = Batch(self._journal, worker), []
        return left + self._settle(batch, fates)

    def _decide(self, arrival: Arrival, batch: Batch) -> _Fate | None:
        """None if the file must be left for later."""
        is_waiting = self._is_waiting(arrival)
        if not is_waiting and (arrival.is_being_written() or not arrival.is_unchanged()):
            return None
        mark, size = batch.mark(), batch.size
        try:
            with explain_missing_extra():
                require_admissible(arrival, self._config)
                held = self._intake.take(arrival.path, batch)
            if batch.size - size > self._storage.waiting_limit:
                raise InputError(
                    "Its results would take over half of the quota. Split it, or raise the quota."
                )
        except InputError as error:
            reason = str(error)
        except KanfifError:
            raise
        except Exception as error:  # whatever it is, one file must not stop the daemon for good
            reason = f"Reading it failed with {error!r}. Check the file."
        else:
            if arrival.is_unchanged():
                return _Fate(arrival, held)
            reason = "It changed while it was being read."
        batch.return_to(mark)
        patience = self._config.patience_seconds
        # Even a whole file gets a moment: its writer may be about to rename it.
        arrival.not_before = patience if may_be_unfinished(arrival.path) else min(patience, SETTLE_SECONDS)
        if not is_waiting and (arrival.still_seconds < arrival.not_before or not arrival.is_unchanged()):
            return None
        self._intake.salvage(arrival.path, batch, is_waiting)
        return _Fate(arrival, reason=reason)

    def _reject(self, arrival: Arrival, reason: str | None) -> int:
        """Gives up on a file's result. With a `reason` it goes to quarantine; without, it is removed."""

        def reject(worker: Worker) -> int:
            batch = Batch(self._journal, worker)
            self._intake.salvage(arrival.path, batch, self._is_waiting(arrival))
            return self._settle(batch, [_Fate(arrival, reason=reason)])

        return self._engine.run(reject)

    def _settle(self, batch: Batch, fates: Sequence[_Fate]) -> int:
        if batch.results:
            batch.worker.probe()
        if batch.receipts:
            self._storage.require(batch.size)
            with self._engine.vouching_for(batch.worker):
                self._journal.record(batch.results, batch.receipts)
            self._vitals.count("results", len(batch.results))
        self._vitals.count("inbox_repeats", batch.repeats)
        left = sum(map(self._try_to_carry_out, fates))
        for name in batch.released:
            self._storage.waiting.discard(name)
        self._due |= self._intake.unblocked_by(batch.receipts)
        return left

    def _try_to_carry_out(self, fate: _Fate) -> bool:
        try:
            return self._carry_out(fate)
        except PermissionError:
            return _leave(fate.arrival, "this user may not move it")

    def _carry_out(self, fate: _Fate) -> bool:
        arrival, held, reason = fate
        path, storage, is_waiting = arrival.path, self._storage, self._is_waiting(arrival)
        if not arrival.is_unchanged() or (is_waiting and held == path.name):
            return False
        if (held or reason) and not is_waiting:
            size = size_on_disk(path)
            if size > storage.waiting_limit:
                return _leave(
                    arrival, f"the quota has no room to keep it. {reason or 'It lacks its history'}"
                )
            storage.require(size)
        if reason:
            storage.quarantine.admit(path, reason)
            self._vitals.count("quarantined_files")
            _log.warning("Quarantined %r: %s", path.name, printable(reason))
        elif held:
            storage.waiting.move_in(path, held)
        if is_waiting:
            storage.waiting.discard(path.name)
        else:
            if not (held or reason):
                remove(path)
            self._vitals.count("inbox_files")
        return True


def _exercise(worker: Worker) -> None:
    for _ in range(4):
        worker.probe()


def _leave(arrival: Arrival, cause: str) -> bool:
    """Until it changes, so that one file cannot hold up the rest."""
    arrival.not_before = math.inf
    _log.warning("%r stays where it is, as %s.", arrival.path.name, printable(cause.rstrip(".")))
    return False
