"""The journal's two SQLite files, used as one database that survives damage to either.

Every statement runs on both, and their answers must agree. When they do not, or one fails, each copy is
verified on its own, and the whole one with the most commits replaces the other.
"""

from __future__ import annotations

import logging
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence, TypeVar

from kanfif_edge.daemon.journal import schema
from kanfif_edge.daemon.journal.files import JOURNAL, MIRROR, NAMES, Files
from kanfif_edge.daemon.state import DAEMON_LOCK, MODELS, is_locked
from kanfif_edge.errors import KanfifError

_FAULTS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # the last two from damaged names and sizes
_NOT_DAMAGE = ("database or disk is full", "database is locked")
_ADVICE = "Check the disk's free space and the folder's permissions."
_SALVAGE = "restore a backup or start a new state folder; `sqlite3 FILE .recover` can save its rows."

T = TypeVar("T")
_log = logging.getLogger(__name__)


class JournalError(KanfifError):
    """The journal cannot be read or written."""


class Copies:
    """Threads may share one. `on_repair` is told of each repair, and may commit."""

    def __init__(self, files: Files, mode: str, on_repair: Callable[[str], None]) -> None:
        """`mode` is "ro", which leaves an older version's file as it is, "rw", or "daemon"."""
        self.fault = ""  # why there is only one copy
        self._files, self._state, self._mode, self._on_repair = files, files.state, mode, on_repair
        self._databases: list[sqlite3.Connection] = []
        self._seen: list[Any] = []  # the files' identity when they were opened
        self._repairs: list[str] = []
        self._thread_lock = threading.RLock()
        self._is_held = self._is_working = self._is_private = self._is_closed = False

    def create(self, own: dict[str, Any]) -> None:
        """Starts a journal with these notes of its own."""
        with self._held(), closing(sqlite3.connect(":memory:", isolation_level=None)) as new:
            new.execute("PRAGMA auto_vacuum = INCREMENTAL")
            schema.create(new, own)
            for name in NAMES:
                self._files.restore(name, new)

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._thread_lock:
            if self._is_working:
                return self._agreed(statement, values)
            # The daemon reads too often to look at the files each time. Its commits and scrubs do.
            if self._databases and (self._mode == "daemon" or self._seen == self._files.identity()):
                try:
                    return self._agreed(statement, values)
                except _FAULTS:
                    pass  # most likely another process is between its two commits
            return self._with_repair(lambda: self._agreed(statement, values))

    def put(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        """Within `commit`: stores rows, in place of any with their keys."""
        sealed = list(map(schema.sealed, rows))
        for database in self._databases if sealed else ():
            database.executemany(schema.replacing(table, sealed[0]), sealed)

    def commit(self, work: Callable[[], T]) -> T:
        """Runs `work` as one transaction, which is on the disk when this returns. It may be run twice."""
        return self._with_repair(lambda: self._transact(work))

    def shrink(self) -> None:
        """Gives unused room back to the disk."""

        def work() -> None:
            for database in self._databases:
                if database.execute("PRAGMA freelist_count").fetchall()[0][0]:
                    database.executescript("PRAGMA incremental_vacuum")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        self._with_repair(work)

    def scrub(self) -> None:
        """Looks for damage in all of both files, and repairs it. Commits go on while it reads."""
        is_whole = all(map(self._seems_whole, NAMES))
        with self._thread_lock:
            if not (self._is_closed or self._is_private):
                self._with_repair(self._compare if is_whole else self._heal)

    def close(self) -> None:
        with self._thread_lock:
            self._is_closed = True
            self._disconnect()

    def _agreed(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        answers = [database.execute(statement, values).fetchall() for database in self._databases]
        if answers[0] != answers[-1]:
            raise schema.DamageError("its two copies differ")
        return answers[0]

    def _compare(self) -> None:
        self._agreed(schema.SEAL)

    def _transact(self, work: Callable[[], T]) -> T:
        if self._is_private or not self._files.are_writable:
            raise JournalError(
                f"This user may not write to the journal in {self._state}, or it is read-only."
            )
        first, last = self._databases[0], self._databases[-1]
        try:
            self._agreed("BEGIN IMMEDIATE")
            changes, outcome = first.total_changes, work()
            if changes != first.total_changes:
                for database in self._databases:
                    schema.count_commit(database)
                self._compare()
                first.commit()
                try:
                    last.commit()
                except _FAULTS:  # the first copy has it, so it must not be done again
                    last.rollback()
                    self._heal()
            return outcome
        finally:
            for database in self._databases:
                database.rollback()

    def _with_repair(self, work: Callable[[], T]) -> T:
        """Runs `work` with no other process writing, and once more after a repair if it meets damage."""
        with self._held():
            self._is_working = True
            try:
                if not self._databases:
                    self._open()
                elif self._seen != self._files.identity():
                    self._heal()
                outcome = work()
            except _FAULTS as error:
                if str(error) in _NOT_DAMAGE:
                    raise
                self._heal()
                outcome = work()
            finally:
                self._is_working = False
            repairs, self._repairs = self._repairs, []
            for news in repairs:
                with suppress(JournalError):  # the log has it too
                    self._on_repair(news)
            return outcome

    def _open(self) -> None:
        try:
            for name in NAMES:
                self._databases.append(self._files.connect(name))
            if self._agreed("PRAGMA user_version") != [(schema.FORMAT.version,)]:
                raise schema.DamageError("it has another version")
            self._compare()
        except _FAULTS:
            self._disconnect()
            raise
        self._seen = self._files.identity()

    def _disconnect(self) -> None:
        while self._databases:
            self._databases.pop().close()

    def _seems_whole(self, name: str) -> bool:
        """Through a new connection, which reads the disk and not a cache."""
        with self._held():
            try:
                database = self._files.connect(name)
            except _FAULTS:
                return False
        with closing(database), suppress(*_FAULTS):
            schema.verify(database)
            return True
        return False

    def _heal(self) -> None:
        """Verifies each copy, and replaces one that is damaged or behind."""
        whole: dict[str, sqlite3.Connection] = {}
        seals, faults, versions = {}, {}, {}
        for name in NAMES:
            try:
                whole[name] = database = self._files.connect(name)
                versions[name] = schema.version_of(database)
                seals[name] = schema.verify(database)
                if self._files.are_writable:  # one bit in its header makes a file read-only
                    database.executescript("BEGIN IMMEDIATE; UPDATE seal SET crc = 0; ROLLBACK")
            except _FAULTS as error:
                faults[name] = f"{error!s:.200}" if self._files.has(name) else "it is missing"
                if name in whole:
                    whole.pop(name).close()
        if not whole:
            self._last_resort(faults, versions)
            return
        best = max(whole, key=lambda name: seals[name][0])
        other = MIRROR if best == JOURNAL else JOURNAL
        self._disconnect()
        self._databases, self._is_private = [whole[best]], False
        if other in whole and seals[other] == seals[best]:
            self._databases, self.fault = list(whole.values()), ""
        else:
            if other in whole:
                whole[other].close()
                faults[other] = f"it lacks the last {seals[best][0] - seals[other][0]} commit(s)"
            self._replace(other, whole[best], f"{self._state / other} was not whole ({faults[other]}).")
        self._seen = self._files.identity()

    def _replace(self, name: str, source: sqlite3.Connection, news: str) -> None:
        try:
            if not self._files.are_writable:
                raise PermissionError("this user may not write there")
            self._files.restore(name, source)
            self._databases.append(self._files.connect(name))
        except (OSError, sqlite3.Error) as error:
            if not self.fault:
                self.fault = f"{news} It cannot be restored ({error}), so one copy is in use. {_ADVICE}"
                _log.warning("%s", self.fault)
            if self._files.are_writable:  # left there, it could one day pass for the journal
                self._files.remove(name)
        else:
            self.fault = ""
            self._repairs.append(f"{news} It was restored from the other copy.")
            _log.warning("%s", self._repairs[-1])

    def _last_resort(self, faults: dict[str, str], versions: dict[str, int]) -> None:
        """With no whole file of this version: one of another, or what this process still has open."""
        if versions.get(JOURNAL) == 1 and not self._files.has(MIRROR):
            self._migrate()
            return
        if min(versions.values(), default=0) > schema.FORMAT.version:
            schema.FORMAT.check(max(versions.values()), self._state / JOURNAL)
        for database in self._databases if self._files.are_writable else ():
            with suppress(*_FAULTS):
                schema.verify(database)
                for name in NAMES:
                    self._files.restore(name, database)
                self._repairs.append(f"Both copies of the journal in {self._state} were lost, and restored.")
                _log.warning("%s", self._repairs[-1])
                self._disconnect()
                self._open()
                return
        causes = "; ".join(f"{name}: {fault}" for name, fault in faults.items())
        raise JournalError(
            f"Neither copy of the journal in {self._state} can be used ({causes}). {_ADVICE} "
            f"If it is damaged, {_SALVAGE}"
        )

    def _migrate(self) -> None:
        """Works on a private copy. The mirror is written first, so a kill leaves a whole journal."""
        self._disconnect()
        in_place = self._files.are_writable and self._mode != "ro"
        if in_place and self._mode != "daemon" and is_locked(self._state / DAEMON_LOCK):
            raise JournalError(f"The daemon on {self._state} is of an earlier release. Restart it first.")
        private = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        with closing(self._files.connect(JOURNAL)) as old:
            old.backup(private)
        private.execute("BEGIN")
        schema.FORMAT.upgrade(private, 1, self._state / JOURNAL)
        _flag_synthetic(private, self._state)
        private.commit()
        if in_place:
            with closing(private):
                private.executescript("PRAGMA incremental_vacuum")
                for name in (MIRROR, JOURNAL):
                    self._files.restore(name, private)
            self._open()
        else:
            self._databases, self._seen, self._is_private = [private], self._files.identity(), True

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Holds the lock, if it is not held already, and explains any failure."""
        with self._thread_lock:
            was_held, path = self._is_held, self._state / JOURNAL
            try:
                with nullcontext() if was_held else self._files.locked():
                    self._is_held = True
                    yield
            except (sqlite3.OperationalError, OSError) as error:
                raise JournalError(f"Cannot use {path}: {error}. {_ADVICE}") from None
            except _FAULTS as error:
                raise JournalError(f"{path} is damaged ({error}), so {_SALVAGE}") from None
            finally:
                self._is_held = was_held


def _flag_synthetic(database: sqlite3.Connection, state: Path) -> None:
    """Version 1 did not flag a synthetic model's results. Only the stored models can say which those are."""
    from kanfif_edge.bundle.manifest import read_manifest
    from kanfif_edge.runtime.encoding import SYNTHETIC_MODEL

    synthetic = set()
    for path in (state / MODELS).glob("*/*/manifest.json"):
        with suppress(KanfifError):  # its other copy may be whole
            manifest = read_manifest(path)
            if manifest.synthetic:
                synthetic.add(manifest.model_hash)
    for model_hash in synthetic:
        schema.add_flag(database, SYNTHETIC_MODEL, model_hash)
