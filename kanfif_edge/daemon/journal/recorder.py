"""The daemon's side of the journal: everything that writes to it but acknowledgements."""

from __future__ import annotations

import json
from contextlib import contextmanager
from pathlib import Path
from typing import Iterable, Iterator, Mapping, NamedTuple, Tuple

from kanfif_edge.daemon.journal.reader import FORMAT, RESULT_COLUMNS, Journal, Result, Signature, encode_key

Key = Tuple[str, ...]

_SCHEMA = (
    "CREATE TABLE journal (signature TEXT NOT NULL, acknowledged INTEGER NOT NULL, checked INTEGER NOT NULL)",
    """CREATE TABLE results (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, outputs TEXT NOT NULL,
        flags TEXT NOT NULL, model_hash TEXT NOT NULL, device TEXT NOT NULL, computed_at TEXT NOT NULL,
        context TEXT NOT NULL, suspect INTEGER NOT NULL)""",
    """CREATE TABLE receipts (
        key TEXT NOT NULL UNIQUE, name TEXT NOT NULL, track TEXT NOT NULL, checksum INTEGER, held TEXT)""",
    f"PRAGMA user_version = {FORMAT.version}",
)


class Receipt(NamedTuple):
    """What is remembered of an input once its file has left the inbox."""

    name: str  # the file's
    history: tuple[float, ...]  # values that later inputs need; the column is called `track`
    checksum: int | None  # of the bulk data; None if that was unusable or has been given up
    held: str | None = None  # the file's name in the waiting folder, while it lacks its history


class Recorder(Journal):
    def __init__(self, state: Path, signature: Signature | None) -> None:
        """Creates the journal if there is none and `signature` is given."""
        self._new_signature = signature
        super().__init__(state, "rwc" if signature else "rw")
        self._query("PRAGMA journal_size_limit = 1000000")
        self._query("PRAGMA wal_autocheckpoint = 200")

    def record(self, results: Iterable[Result], receipts: Mapping[Key, Receipt] = {}) -> None:
        """All or nothing, and on the disk when this returns. A result replaces any other with its key."""
        result_rows = (
            (
                encode_key(result.key),
                json.dumps(result.outputs),
                json.dumps(result.flags),
                result.model_hash,
                result.device,
                result.computed_at,
                json.dumps(result.context),
            )
            for result in results
        )
        receipt_rows = (
            (encode_key(key), json.dumps(receipt.name), json.dumps(receipt.history), *receipt[2:])
            for key, receipt in receipts.items()
        )
        with self._transaction():
            self._database.executemany(
                f"REPLACE INTO results ({RESULT_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, 0)", result_rows
            )
            self._database.executemany("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", receipt_rows)

    def receipt(self, key: Key) -> Receipt | None:
        rows = self._query("SELECT name, track, checksum, held FROM receipts WHERE key = ?", encode_key(key))
        if not rows:
            return None
        name, history, checksum, held = rows[0]
        return Receipt(json.loads(name), tuple(json.loads(history)), checksum, held)

    def held(self) -> dict[str, Key]:
        """The keys of the waiting files, by their names."""
        rows = self._query("SELECT held, key FROM receipts WHERE held IS NOT NULL")
        return {name: tuple(json.loads(key)) for name, key in rows}

    def has_receipt_between(self, first: Key, last: Key) -> bool:
        span = encode_key(first), encode_key(last)
        return bool(self._query("SELECT 1 FROM receipts WHERE key BETWEEN ? AND ? LIMIT 1", *span))

    def is_suspect(self, key: Key) -> bool:
        return bool(self._query("SELECT 1 FROM results WHERE key = ? AND suspect", encode_key(key)))

    @property
    def has_unchecked(self) -> bool:
        return self.last_sequence > self._value("SELECT checked FROM journal")

    def mark_checked(self, sequence: int) -> None:
        """Records that a good check followed the results up to `sequence`."""
        self._query("UPDATE journal SET checked = ? WHERE checked < ?", sequence, sequence)

    def mark_suspect(self) -> int:
        """Marks the results since the last good check, queues them to go down again, and counts them."""
        columns = RESULT_COLUMNS.replace("suspect", "1")
        with self._transaction():
            return self._database.execute(
                f"REPLACE INTO results ({RESULT_COLUMNS}) SELECT {columns} FROM results "
                "WHERE sequence > (SELECT checked FROM journal) AND NOT suspect ORDER BY sequence"
            ).rowcount

    def evict(self, count: int, receipts_kept: int) -> int:
        """Removes up to `count` of the oldest acknowledged results, and old receipts. Counts the former."""
        with self._transaction():
            evicted = self._database.execute(
                "DELETE FROM results WHERE sequence IN (SELECT sequence FROM results WHERE sequence <= "
                "(SELECT min(acknowledged, checked) FROM journal) ORDER BY sequence LIMIT ?)",
                (count,),
            ).rowcount
            self._query(
                "DELETE FROM receipts WHERE rowid <= (SELECT max(rowid) FROM receipts) - ? "
                "AND held IS NULL AND key NOT IN (SELECT key FROM results)",
                receipts_kept,
            )
        if self._value("PRAGMA freelist_count"):
            with self._lock, self._explained():
                self._database.executescript("PRAGMA incremental_vacuum")
        self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        return evicted

    def _upgrade(self, version: int) -> None:
        if version != FORMAT.version:
            with self._transaction():
                FORMAT.upgrade(self._database, version, self.path)
                self._query(f"PRAGMA user_version = {FORMAT.version}")

    def _create(self) -> None:
        if self._new_signature is None:
            return super()._create()
        self._query("PRAGMA auto_vacuum = INCREMENTAL")
        self._query("PRAGMA journal_mode = WAL")
        with self._transaction():
            for statement in _SCHEMA:
                self._query(statement)
            self._query("INSERT INTO journal VALUES (?, 0, 0)", self._new_signature.model_dump_json())
        return None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._explained():
            self._database.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._database.execute("COMMIT")
            finally:
                if self._database.in_transaction:
                    self._database.execute("ROLLBACK")
