"""Takes a group of files: decides each, computes them together, commits, and only then touches the files.

A kill at any point leaves each file either recorded or in place, and taking one again changes nothing.
"""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import partial
from typing import Sequence

from kanfif_edge.daemon.config import InboxConfig
from kanfif_edge.daemon.inbox.computation import Computation
from kanfif_edge.daemon.inbox.filing import Filing
from kanfif_edge.daemon.inbox.intake import Intake
from kanfif_edge.daemon.inbox.quota import FullError, Quota
from kanfif_edge.daemon.inbox.transaction import Transaction
from kanfif_edge.daemon.inbox.watch import Arrival, Fate
from kanfif_edge.daemon.inbox.wholeness import (
    SETTLE_SECONDS,
    is_being_written,
    may_be_unfinished,
    require_admissible,
)
from kanfif_edge.daemon.journal import JournalError, Recorder
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.models.store import Loaded
from kanfif_edge.daemon.status import Health, UnavailableError
from kanfif_edge.errors import DeviceError, InputError, SetupError
from kanfif_edge.extras import explain_missing_extra

GROUP_FILES = 64
_HOLD_UP_SECONDS = 2 * SETTLE_SECONDS
_LARGEST_COMMIT = 20 << 20  # a group ends early beyond this, to bound the memory
_NOT_THE_FILES_FAULT = (JournalError, FullError, UnavailableError)


class Ingest:
    def __init__(
        self, intake: Intake, keeper: Keeper, journal: Recorder, quota: Quota, health: Health
    ) -> None:
        self.intake = intake
        self.config: InboxConfig = keeper.config.inbox
        self.due: set[str] = set()  # waiting files that committed ones have unblocked
        self._keeper, self._journal, self._quota, self._health = keeper, journal, quota, health
        self._filing = Filing(quota, health)

    def assign_order(self, arrival: Arrival) -> None:
        if arrival.order is None:
            try:
                arrival.order = self.intake.order(arrival.path)
            except Exception:  # `take` finds the reason
                arrival.order, arrival.is_doubted = "", True

    def holds_up(self, arrival: Arrival) -> bool:
        """Whether the files after it must wait for it. One that never settles costs them only a moment."""
        is_awaited = time.monotonic() - arrival.seen_at < _HOLD_UP_SECONDS and self.intake.holds_up(
            arrival.path
        )
        return is_awaited and is_being_written(arrival, self.config.patience_seconds)

    def take(self, group: Sequence[Arrival]) -> int:
        """Takes the files together, or one by one if that fails. Counts those that have left their folder."""
        try:
            return self._keeper.run(self._take, group, attempts=int(len(group) > 1))
        except (*_NOT_THE_FILES_FAULT, OSError):
            raise
        except Exception as error:  # whatever it is, one file must not stop the rest
            if len(group) != 1:
                return sum(self.take([arrival]) for arrival in group)
            if not isinstance(error, DeviceError):
                return self.give_up(group[0], _reason_for(error))
            # The file is to blame only if the device can do as much work without it.
            self._keeper.run(_exercise, attempts=1)
            return self.give_up(group[0], f"Every worker that was given this file failed. {error}")

    def give_up(self, arrival: Arrival, reason: str | None) -> int:
        """Gives up on a file's result. With a `reason` it goes to quarantine; without, it is removed."""

        def work(loaded: Loaded, salvages: bool) -> int:
            computation = self._begin(loaded)
            if salvages:
                self.intake.salvage(arrival.path, computation.transaction, self._filing.is_waiting(arrival))
            return self._settle(computation, {arrival: Fate(reason=reason)})

        try:
            return self._keeper.run(work, True)
        except (*_NOT_THE_FILES_FAULT, DeviceError):
            raise
        except Exception:
            return self._keeper.run(work, False)

    def _begin(self, loaded: Loaded) -> Computation:
        on_accept = partial(self._keeper.recent.note, "inbox")
        return Computation(loaded, Transaction(self._journal, loaded.model, on_accept))

    def _take(self, loaded: Loaded, group: Sequence[Arrival]) -> int:
        computation, fates, left = self._begin(loaded), {}, 0
        largest = min(_LARGEST_COMMIT, self._quota.waiting_limit / 8)
        for arrival in group:
            fate = arrival.fate or self._decide(arrival, computation.transaction)
            if fate:
                fates[arrival] = fate
            computation.send_if_full()
            self._filing.make_room(fates)
            if computation.transaction.size > largest:
                left += self._settle(computation, fates)
                computation, fates = self._begin(loaded), {}
        return left + self._settle(computation, fates)

    def _decide(self, arrival: Arrival, transaction: Transaction) -> Fate | None:
        """None if the file must be left for later."""
        is_waiting, patience = self._filing.is_waiting(arrival), self.config.patience_seconds
        if not is_waiting and (is_being_written(arrival, patience) or not arrival.is_unchanged()):
            return None
        mark = transaction.mark()
        try:
            fate = self._read(arrival, transaction)
            if arrival.is_unchanged():
                return fate
            reason = "It changed while it was being read. Send it again."
        except SetupError as error:
            transaction.return_to(mark)
            self._health.report("setup", f"Some files stay in the inbox until the next start. {error}")
            arrival.not_before = math.inf
            return None
        except _NOT_THE_FILES_FAULT:
            raise
        except Exception as error:
            reason = _reason_for(error)
        transaction.return_to(mark)
        if not is_waiting:
            # Even a whole file gets a moment: its writer may be about to rename it.
            is_unfinished = may_be_unfinished(arrival.path, self.intake.suffixes)
            arrival.not_before = patience if is_unfinished else min(patience, SETTLE_SECONDS)
            was_doubted, arrival.is_doubted = arrival.is_doubted, True
            if not was_doubted or not arrival.is_ready or not arrival.is_unchanged():
                return None
        with suppress(OSError):  # which `take` would blame on the disk
            self.intake.salvage(arrival.path, transaction, is_waiting)
        return Fate(reason=reason)

    def _read(self, arrival: Arrival, transaction: Transaction) -> Fate:
        size, intake = transaction.size, self.intake
        with explain_missing_extra():
            is_bounded = intake.is_read_whole(arrival.path)
            require_admissible(arrival, intake.suffixes, self.config.max_file_mb if is_bounded else math.inf)
            held = intake.take(arrival.path, transaction)
        if transaction.size - size > self._quota.waiting_limit:
            raise InputError("Its results would take over half of the quota. Split it, or raise the quota.")
        return Fate(held, kept=transaction.kept.get(arrival.path))

    def _settle(self, computation: Computation, fates: dict[Arrival, Fate]) -> int:
        transaction, predictions = computation.transaction, computation.predictions()
        if transaction.receipts or transaction.notes or transaction.jobs or transaction.outdated:
            self._quota.require(transaction.size)
            with self._keeper.while_in_service(computation.loaded):
                results = transaction.results(predictions)
                self._journal.record(results, transaction.receipts, transaction.notes)
            self._health.count("results", len(results))
        self._health.count("inbox_repeats", transaction.repeats)
        self.due.update(transaction.due)
        for tell in transaction.on_commit:
            tell(self._health)
        if transaction.kept:
            self._quota.trim_recent()
        left = sum(self._filing.carry_out(arrival, fate) for arrival, fate in fates.items())
        for name in transaction.released:
            self._quota.waiting.discard(name)
        return left


def _reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"It failed with {error!r:.300}. Check the file."


def _exercise(loaded: Loaded) -> None:
    """Makes about as many calls as one file takes, but with known answers."""
    for _ in range(4):
        loaded.probe()
