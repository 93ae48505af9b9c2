"""Keeps the state folder within its quota and its disk."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.config import MB, StorageConfig
from kanfif_edge.daemon.inbox.folders import Quarantine, RecentFiles, SizedFolder
from kanfif_edge.daemon.journal import JournalError, Recorder
from kanfif_edge.daemon.models.store import ModelStore
from kanfif_edge.daemon.state import QUARANTINE, RECENT, WAITING, remove, size_on_disk
from kanfif_edge.daemon.status import Health
from kanfif_edge.errors import KanfifError

_RECENT_BYTES = 50 * MB  # 64 KAN-FIF images
_RECEIPT_BYTES = 600
_BALLAST = "ballast"
_BALLAST_BYTES = 1 << 19
_MOST_RECEIPTS = 10_000  # kept when room is short: years of inputs, for late files to find their history


class FullError(KanfifError):
    """There is no room now, and there may be later."""


def drop_ballast(state: Path) -> None:
    """On a disk with nothing free, makes enough room to open the journal and work off the inbox."""
    if shutil.disk_usage(state).free < _BALLAST_BYTES:
        remove(state / _BALLAST)


class Quota:
    def __init__(
        self, state: Path, config: StorageConfig, store: ModelStore, journal: Recorder, health: Health
    ) -> None:
        self.state, self.limit = state, int(config.quota_mb * MB)
        self.waiting = SizedFolder(state / WAITING, durable=True)
        self.recent, self.quarantine = RecentFiles(state / RECENT), Quarantine(state / QUARANTINE)
        self.recent_limit = 0.0
        self._reclaimable = 0
        self._reserve, self._journal, self._health = config.reserve_mb * MB, journal, health
        self._store = store

    @property
    def used(self) -> int:
        files = self.waiting.total + self.recent.total + self.quarantine.total
        return self._journal.size_on_disk + size_on_disk(self.state / _BALLAST) + self._store.used + files

    @property
    def waiting_limit(self) -> int:
        """Half of what the models leave, so that waiting images can never crowd out results."""
        return (self.limit - self._store.used - _BALLAST_BYTES) // 2

    def recount(self) -> None:
        """Catches up with changes made by hand, and lays the ballast again if there is room."""
        for folder in (self.waiting, self.recent, self.quarantine):
            folder.recount()
        self._store.measure()
        self.trim_recent()
        ballast = self.state / _BALLAST
        if size_on_disk(ballast) < _BALLAST_BYTES < self._free() - self._reclaimable:
            with suppress(OSError):
                ballast.write_bytes(os.urandom(_BALLAST_BYTES))  # zeros would take no room if compressed

    def trim_recent(self) -> None:
        """Recent files use only room that is plentiful."""
        spare = min(self.limit - self.used, self._free() - self._reclaimable) + self.recent.total
        self.recent_limit = min(_RECENT_BYTES, spare / 4)
        self.recent.trim(self.recent_limit)

    def expect_back(self, inbox: Path, size: int) -> None:
        """Counts a backlog on this disk as free, or an inbox that filled the disk could never be emptied."""
        self._reclaimable = size if size and inbox.stat().st_dev == self.state.stat().st_dev else 0

    def require(self, size: int) -> None:
        """Makes room for `size` bytes: from recent files, acknowledged results, and then quarantine."""
        shortfall = self._shortfall(size)
        if shortfall <= 0:
            return
        self.recent.trim(self.recent.total - shortfall)
        if self._shortfall(size) > 0:
            self._evict_results(size)
        if self._shortfall(size) > 0:
            self._evict_quarantined(size)
        if self._free() < size:
            raise FullError(f"The disk that holds {self.state} is full. Free some space on it.")
        if self._shortfall(size) > 0:
            raise FullError(
                f"The state folder's quota of {self.limit / MB:g} MB is full. "
                "Acknowledge results, or raise `quota_mb` under [storage]."
            )

    def _evict_results(self, size: int) -> None:
        receipts = min(_MOST_RECEIPTS, max(self.waiting_limit, 0) // (4 * _RECEIPT_BYTES))
        with suppress(JournalError):  # a full disk may refuse even a deletion
            self._journal.evict(0, receipts)  # emptying the write-ahead log may be enough
            while self._shortfall(size) > 0:
                # In bulk, since each round rewrites part of the journal.
                evicted = self._journal.evict(100 + self._journal.count() // 20, receipts)
                self._health.count("evicted_results", evicted)
                if not evicted:
                    return

    def _evict_quarantined(self, size: int) -> None:
        self.quarantine.recount()
        if self._shortfall(size) > self.quarantine.total:
            return  # it would not help
        for name in self.quarantine.expendable():
            if self._shortfall(size) <= 0:
                return
            reason = self.quarantine.reasons.get(name)
            self.quarantine.evict(name)
            if reason:
                self._health.count("evicted_files")
                remedy = "Free some space or raise `quota_mb`, then run `kanfif-edge dismiss`."
                self._health.report("lost", f"Removed from quarantine to make room. {reason}", remedy, name)

    def _shortfall(self, size: int) -> float:
        return size - min(self.limit - self.used, self._free())

    def _free(self) -> float:
        return shutil.disk_usage(self.state).free + self._reclaimable - self._reserve
