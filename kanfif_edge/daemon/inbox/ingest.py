"""Takes a group of files: decides each, computes them together, commits, and only then touches the files.

A kill at any point leaves each file either recorded or in place, and taking one again changes nothing.
"""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple, Sequence

from kanfif_edge.daemon.inbox.intake import Intake
from kanfif_edge.daemon.inbox.quota import Quota
from kanfif_edge.daemon.inbox.transaction import Transaction
from kanfif_edge.daemon.inbox.watch import SETTLE_SECONDS, Arrival, may_be_unfinished, require_admissible
from kanfif_edge.daemon.journal import Recorder
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.models.store import Loaded
from kanfif_edge.daemon.state import remove, size_on_disk
from kanfif_edge.daemon.status import Health, UnavailableError
from kanfif_edge.daemon.system import StopSignal
from kanfif_edge.errors import DeviceError, InputError, KanfifError, SetupError
from kanfif_edge.extras import explain_missing_extra
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.encoding import Encoded
from kanfif_edge.runtime.known_answers import require_close
from kanfif_edge.tasks.base import Prediction

# A group ends early beyond these, to bound the memory.
_LARGEST_COMMIT, _MOST_SAMPLE_BYTES = 10 << 20, 12_000_000
_OPENINGS_KEPT = 16  # whatever their age, so that a step of the clock cannot cost a current series its files
_DAY_SECONDS = 86_400
_CROWDED_OUT = (
    "It waited longest for its history when the waiting folder reached half of the quota. "
    "It still counts as history; to get its result, put it in the inbox with the files before it."
)

_log = logging.getLogger(__name__)


class _Fate(NamedTuple):
    """A file is removed, unless it is `held` under that name or is quarantined for a `reason`."""

    arrival: Arrival
    held: str | None = None
    reason: str | None = None


class Ingest:
    def __init__(
        self,
        intake: Intake,
        keeper: Keeper,
        journal: Recorder,
        quota: Quota,
        health: Health,
        stop: StopSignal,
    ) -> None:
        self.review_waiting = True  # after an interruption, any waiting file may be due
        self._intake, self._keeper, self._journal = intake, keeper, journal
        self._quota, self._health, self._config = quota, health, keeper.config.inbox
        self._stop = stop
        self._due: set[str] = set()
        self._openings: set[str] = set()

    @property
    def waiting_count(self) -> int:
        """The files behind a gap in their series. Every series has an opening, so those are no news."""
        return len(set(self._quota.waiting.sizes) - self._openings)

    def assign_order(self, arrival: Arrival) -> None:
        if arrival.order is None:
            arrival.order = ""
            with suppress(Exception):  # `take` deals with bad files
                arrival.order = self._intake.order(arrival.path)

    def take(self, group: Sequence[Arrival]) -> int:
        """Counts the files that have left their folder."""
        try:
            return self._keeper.run(self._take, group, attempts=int(len(group) > 1))
        except UnavailableError:
            raise
        except DeviceError as error:
            if len(group) > 1:
                return sum(self.take([arrival]) for arrival in group)
            # The file is to blame only if the device can do as much work without it.
            self._keeper.run(_exercise, attempts=1)
            return self._keeper.run(
                self._reject, group[0], f"Every worker that was given this file failed. {error}"
            )

    def tend_waiting(self) -> None:
        """Takes the waiting files whose history has come, and keeps the rest within their limit."""
        waiting = self._quota.waiting
        if self.review_waiting:
            self._due = {name for name in waiting.sizes if not self._intake.must_wait(waiting.folder / name)}
            self.review_waiting = False
        while self._due and not self._stop.is_set:
            self.take(self._waiting_arrivals([self._due.pop() for _ in range(min(len(self._due), 32))]))
        while waiting.sizes and waiting.total > self._quota.waiting_limit and not self._stop.is_set:
            for oldest in self._waiting_arrivals([next(iter(waiting.sizes))]):
                if not self._keeper.run(self._reject, oldest, _CROWDED_OUT):
                    return

    def retire_openings(self) -> None:
        """Removes the files that open old series. Their receipts stay, as history."""
        waiting, self._openings = self._quota.waiting, self._intake.openings()
        oldest_first = [name for name in waiting.sizes if name in self._openings]
        deadline = time.time() - self._config.history_days * _DAY_SECONDS
        for arrival in self._waiting_arrivals(oldest_first[:-_OPENINGS_KEPT]):
            if arrival.path.stat().st_ctime < deadline and not self._stop.is_set:
                self._keeper.run(self._reject, arrival, None)

    def _waiting_arrivals(self, names: Sequence[str]) -> list[Arrival]:
        arrivals, waiting = [], self._quota.waiting
        for name in names:
            try:
                arrivals.append(Arrival(waiting.folder / name, (waiting.folder / name).stat()))
            except FileNotFoundError:
                waiting.discard(name)
        return arrivals

    def _is_waiting(self, arrival: Arrival) -> bool:
        return arrival.path.parent == self._quota.waiting.folder

    def _take(self, loaded: Loaded, group: Sequence[Arrival]) -> int:
        transaction, fates, left = Transaction(self._journal, loaded.model), [], 0
        largest = min(_LARGEST_COMMIT, self._quota.waiting_limit / 8)
        for arrival in group:
            fate = self._decide(arrival, transaction)
            fates += [fate] if fate else []
            if transaction.size > largest or transaction.sample_bytes > _MOST_SAMPLE_BYTES:
                left += self._settle(loaded, transaction, fates)
                transaction, fates = Transaction(self._journal, loaded.model), []
        return left + self._settle(loaded, transaction, fates)

    def _decide(self, arrival: Arrival, transaction: Transaction) -> _Fate | None:
        """None if the file must be left for later."""
        is_waiting = self._is_waiting(arrival)
        if not is_waiting and (arrival.is_being_written() or not arrival.is_unchanged()):
            return None
        mark, size = transaction.mark(), transaction.size
        try:
            with explain_missing_extra():
                require_admissible(arrival, self._intake.suffixes, self._config)
                held = self._intake.take(arrival.path, transaction)
            if transaction.size - size > self._quota.waiting_limit:
                raise InputError(
                    "Its results would take over half of the quota. Split it, or raise the quota."
                )
        except InputError as error:
            reason = str(error)
        except SetupError as error:
            transaction.return_to(mark)
            self._health.report("setup", f"Some files stay in the inbox until the next start. {error}")
            arrival.not_before = math.inf
            return None
        except KanfifError:
            raise
        except Exception as error:  # whatever it is, one file must not stop the daemon for good
            reason = f"Reading it failed with {error!r}. Check the file."
        else:
            if arrival.is_unchanged():
                return _Fate(arrival, held)
            reason = "It changed while it was being read."
        transaction.return_to(mark)
        patience = self._config.patience_seconds
        # Even a whole file gets a moment: its writer may be about to rename it.
        is_unfinished = may_be_unfinished(arrival.path, self._intake.suffixes)
        arrival.not_before = patience if is_unfinished else min(patience, SETTLE_SECONDS)
        if not is_waiting and (arrival.still_seconds < arrival.not_before or not arrival.is_unchanged()):
            return None
        self._intake.salvage(arrival.path, transaction, is_waiting)
        return _Fate(arrival, reason=reason)

    def _reject(self, loaded: Loaded, arrival: Arrival, reason: str | None) -> int:
        """Gives up on a file's result. With a `reason` it goes to quarantine; without, it is removed."""
        transaction = Transaction(self._journal, loaded.model)
        self._intake.salvage(arrival.path, transaction, self._is_waiting(arrival))
        return self._settle(loaded, transaction, [_Fate(arrival, reason=reason)])

    def _settle(self, loaded: Loaded, transaction: Transaction, fates: Sequence[_Fate]) -> int:
        results = (
            transaction.results(_compute(loaded, [job.samples for job in transaction.jobs]))
            if transaction.jobs
            else []
        )
        if transaction.receipts:
            self._quota.require(transaction.size)
            with self._keeper.while_in_service(loaded):
                self._journal.record(results, transaction.receipts)
            self._health.count("results", len(results))
        self._health.count("inbox_repeats", transaction.repeats)
        left = sum(map(self._try_to_carry_out, fates))
        for name in transaction.released:
            self._quota.waiting.discard(name)
        self._due |= self._intake.unblocked_by(transaction.receipts)
        return left

    def _try_to_carry_out(self, fate: _Fate) -> bool:
        try:
            return self._carry_out(fate)
        except PermissionError:
            return _leave(fate.arrival, "this user may not move it")

    def _carry_out(self, fate: _Fate) -> bool:
        arrival, held, reason = fate
        path, quota, is_waiting = arrival.path, self._quota, self._is_waiting(arrival)
        if not arrival.is_unchanged() or (is_waiting and held == path.name):
            return False
        if (held or reason) and not is_waiting:
            size = size_on_disk(path)
            if size > quota.waiting_limit:
                return _leave(
                    arrival, f"the quota has no room to keep it. {reason or 'It lacks its history'}"
                )
            quota.require(size)
        if reason:
            quota.quarantine.admit(path, reason)
            self._health.count("quarantined_files")
            _log.warning("Quarantined %r: %s", path.name, printable(reason))
        elif held:
            quota.waiting.move_in(path, held)
        if is_waiting:
            quota.waiting.discard(path.name)
        else:
            if not (held or reason):
                remove(path)
            self._health.count("inbox_files")
        return True


def _compute(loaded: Loaded, entries: Sequence[Encoded]) -> list[Prediction]:
    """Every entry twice, in separate calls, and then a known answer. Raises DeviceError.

    A bit that flips in one answer leaves no trace for a later check to find, except by comparison.
    """
    model = loaded.model
    first, second = list(model.map(entries)), list(model.map(entries))
    limits = model.bundle.manifest.tolerance
    tolerance = limits.fp16 if model.queue.device.fp16 else limits.fp32
    for one, other in zip(first, second):
        require_close(one, other, tolerance, f"The {model.device} worker gave two answers to one sample")
    loaded.probe()
    return first


def _exercise(loaded: Loaded) -> None:
    for _ in range(4):
        loaded.probe()


def _leave(arrival: Arrival, cause: str) -> bool:
    """Until it changes, so that one file cannot hold up the rest."""
    arrival.not_before = math.inf
    _log.warning("%r stays where it is, as %s.", arrival.path.name, printable(cause.rstrip(".")))
    return False
