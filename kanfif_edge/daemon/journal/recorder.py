"""The daemon's side of the journal: creating it, receipts, suspect results, eviction and scrubbing."""

from __future__ import annotations

import json
import logging
import math
import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator

from kanfif_edge.daemon.journal.copies import JournalError
from kanfif_edge.daemon.journal.entries import SUSPECT, Key, Receipt, Signature, encode_key
from kanfif_edge.daemon.journal.files import NAMES
from kanfif_edge.daemon.journal.reader import QUICK_BYTES, Journal
from kanfif_edge.daemon.journal.schema import OWN
from kanfif_edge.daemon.state import CHOICE, MODELS

_SCRUB_SHARE = 0.02  # of a core, for a journal that is not small

_log = logging.getLogger(__name__)


class Recorder(Journal):
    def __init__(self, state: Path, signature: Signature | None) -> None:
        """Creates the journal if the folder is new and `signature` is given."""
        self._new_signature, self._next_scrub = signature, 0.0
        super().__init__(state, "daemon")
        self.scrub()

    def scrub(self) -> None:
        """Looks for damage in all of the journal, and repairs it: in a large one, in the background."""
        if self.size_on_disk <= QUICK_BYTES:
            self._copies.scrub()
        elif time.monotonic() >= self._next_scrub:
            self._next_scrub = math.inf
            threading.Thread(target=self._scrub_at_length, name="scrub", daemon=True).start()

    def discard(self) -> None:
        """Closes the journal, and removes its files."""
        self.close()
        for name in NAMES:
            self._files.remove(name)

    def receipt(self, key: Key) -> Receipt | None:
        rows = self._copies.query("SELECT * FROM receipts WHERE key = ?", encode_key(key))
        return _receipt(rows[0])[1] if rows else None

    def receipts_between(self, first: Key, last: Key) -> dict[Key, Receipt]:
        """In the order of the keys' text."""
        span = encode_key(first), encode_key(last)
        rows = self._copies.query("SELECT * FROM receipts WHERE key BETWEEN ? AND ? ORDER BY key", *span)
        return dict(map(_receipt, rows))

    def receipts_backwards(self, first: Key, before: Key) -> Iterator[tuple[Key, Receipt]]:
        """The last first, read only as far as they are wanted."""
        statement = "SELECT * FROM receipts WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT 8"
        rows = self._copies.query(statement, encode_key(first), encode_key(before))
        while rows:
            yield from map(_receipt, rows)
            rows = self._copies.query(statement, encode_key(first), rows[-1][0])

    def has_receipt_between(self, first: Key, last: Key) -> bool:
        span = encode_key(first), encode_key(last)
        return bool(self._copies.query("SELECT 1 FROM receipts WHERE key BETWEEN ? AND ? LIMIT 1", *span))

    def held(self) -> dict[str, Key]:
        """The keys of the waiting files, by their names."""
        rows = self._copies.query("SELECT held, key FROM receipts WHERE held IS NOT NULL")
        return {json.loads(name): tuple(json.loads(key)) for name, key in rows}

    @property
    def has_unchecked(self) -> bool:
        return self.last_sequence > self._checked

    def mark_checked(self, sequence: int) -> None:
        """Records that a good check followed the results up to `sequence`."""
        self.change("checked", lambda checked: max(checked or 0, sequence))

    def mark_suspect(self) -> int:
        """Marks the results since the last good check, queues them to go down again, and counts them."""

        def work() -> int:
            count = 0
            for result in self.results(after=self._checked):
                if SUSPECT not in result.flags:
                    self._put_results([result._replace(flags=(*result.flags, SUSPECT))])
                    count += 1
            return count

        return self._copies.commit(work)

    def evict(self, count: int, receipts_kept: int) -> int:
        """Removes up to `count` of the oldest acknowledged results, and old receipts. Counts the former."""

        def work() -> int:
            self._copies.query(
                "DELETE FROM results WHERE sequence IN "
                "(SELECT sequence FROM results WHERE sequence <= ? ORDER BY sequence LIMIT ?)",
                min(self.acknowledged, self._checked),
                count,
            )
            evicted = self._copies.query("SELECT changes()")[0][0]
            self._copies.query(
                "DELETE FROM receipts WHERE rowid <= (SELECT max(rowid) FROM receipts) - ? "
                "AND held IS NULL AND key NOT IN (SELECT key FROM results)",
                receipts_kept,
            )
            return evicted

        evicted = self._copies.commit(work)
        self._copies.shrink()
        return evicted

    @property
    def _checked(self) -> int:
        return self.note(OWN, "checked", 0)

    def _scrub_at_length(self) -> None:
        try:
            self._copies.scrub()
        except JournalError as error:
            _log.error("%s", error)
        finally:
            self._next_scrub = time.monotonic() + time.thread_time() / _SCRUB_SHARE

    def _create(self, state: Path) -> None:
        if (state / MODELS / CHOICE).exists():
            raise JournalError(
                f"{state} has been in use, and every copy of its journal is gone. A new one would reuse "
                f"sequence numbers. Restore {self.path.name} from a backup, or start a new state folder."
            )
        if self._new_signature is None:
            return super()._create(state)
        own = {"signature": self._new_signature.model_dump(mode="json"), "acknowledged": 0, "checked": 0}
        return self._copies.create(own)


@lru_cache(maxsize=1024)  # each observation of a storm reads the same few before it
def _receipt(row: Any) -> tuple[Key, Receipt]:
    key, name, history, checksum, held, model, _ = row
    receipt = Receipt(
        json.loads(name), tuple(json.loads(history)), checksum, held and json.loads(held), model
    )
    return tuple(json.loads(key)), receipt
