"""The journal's two SQLite files, used as one database that survives damage to either.

Every statement runs on both, and their answers must agree. When they do not, or one fails, each copy is
verified on its own, and the whole one with the most commits replaces the other.
"""

from __future__ import annotations

import fcntl
import logging
import os
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence, TypeVar

from kanfif_edge.daemon.journal import schema
from kanfif_edge.daemon.state import DAEMON_LOCK, is_locked, remove, size_on_disk
from kanfif_edge.errors import KanfifError
from kanfif_edge.files.atomic import sync

JOURNAL, MIRROR = NAMES = "journal.sqlite", "mirror.sqlite"

_SUFFIXES = ("", "-wal", "-shm")
_PATIENCE_SECONDS = 30
_SCRUB_SHARE = 0.02  # of the time, however long the journal grows
_FAULTS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # the last two from damaged names and sizes
_NOT_DAMAGE = ("database or disk is full", "database is locked")
_ADVICE = "Check the disk's free space and the folder's permissions."
_SETTINGS = (
    "synchronous = FULL",
    "recursive_triggers = ON",  # or a row that is replaced would stay in the seal
    "cell_size_check = ON",
    "journal_size_limit = 1000000",
    "wal_autocheckpoint = 200",
)

T = TypeVar("T")
_log = logging.getLogger(__name__)


class JournalError(KanfifError):
    """The journal cannot be read or written."""


def files_of(state: Path) -> list[Path]:
    return [state / f"{name}{suffix}" for name in NAMES for suffix in _SUFFIXES]


class Copies:
    """Threads may share one. `on_repair` is told of each repair, and may write."""

    def __init__(self, state: Path, mode: str, on_repair: Callable[[str], None]) -> None:
        """`mode` is "ro", which leaves an older version's file as it is, "rw", or "daemon"."""
        self.state, self.fault = state, ""  # the fault says why there is only one copy
        self._mode, self._on_repair = mode, on_repair
        self._files = [str(path) for path in files_of(state)]
        present = [path for path in (state, *files_of(state)) if path.exists()]
        self.is_writable = all(os.access(path, os.W_OK) for path in present)
        self._databases: list[sqlite3.Connection] = []
        self._seen: list[Any] = []
        self._thread_lock, self._is_held, self._is_working = threading.RLock(), False, False
        self._next_scrub = 0.0
        self._news: list[str] = []

    @property
    def size_on_disk(self) -> int:
        return sum(map(size_on_disk, files_of(self.state)))

    def create(self, own: dict[str, Any]) -> None:
        """Starts a journal with these notes of its own."""
        with self._held(), self._explained(), closing(
            sqlite3.connect(":memory:", isolation_level=None)
        ) as new:
            new.execute("PRAGMA auto_vacuum = INCREMENTAL")
            schema.create(new, own)
            for name in NAMES:
                self._restore(name, new)

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._thread_lock:
            if self._is_working:
                return self._agreed(statement, values)
            # The daemon reads too often to look at the files each time. Its commits and scrubs do.
            if self._databases and (self._mode == "daemon" or self._seen == self._identity()):
                try:
                    return self._agreed(statement, values)
                except _FAULTS:
                    pass  # most likely another process is between its two commits
            return self._surely(lambda: self._agreed(statement, values))

    def put(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        """Within `commit`: stores rows, in place of any with their keys."""
        sealed = list(map(schema.sealed, rows))
        for database in self._databases if sealed else ():
            database.executemany(schema.replacing(table, sealed[0]), sealed)

    def commit(self, work: Callable[[], T]) -> T:
        """Runs `work` as one transaction, which is on the disk when this returns. It may be run twice."""
        if not self.is_writable:
            raise JournalError(f"This user cannot write to {self.state}, or its disk is read-only.")
        return self._surely(lambda: self._transact(work))

    def shrink(self) -> None:
        """Gives unused room back to the disk."""

        def work() -> None:
            for database in self._databases:
                if database.execute("PRAGMA freelist_count").fetchall()[0][0]:
                    database.executescript("PRAGMA incremental_vacuum")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        self._surely(work)

    def scrub(self) -> None:
        """Looks for damage in all of both files, and repairs it. It does nothing if called again too soon."""
        if time.monotonic() < self._next_scrub:
            return
        began = time.process_time()
        try:
            for name in NAMES:  # afresh, to read the disk and not a cache; unlocked, so that commits go on
                with self._held():
                    database = self._connect(name)
                with closing(database):
                    schema.verify(database)
        except _FAULTS:
            self._surely(self._heal)
        else:
            self._surely(lambda: self._agreed(schema.SEAL, ()))
        self._next_scrub = time.monotonic() + (time.process_time() - began) / _SCRUB_SHARE

    def close(self) -> None:
        with self._thread_lock:
            while self._databases:
                self._databases.pop().close()

    def _agreed(self, statement: str, values: Sequence[object]) -> list[Any]:
        answers = [database.execute(statement, values).fetchall() for database in self._databases]
        if answers[0] != answers[-1]:
            raise schema.DamageError("its two copies differ")
        return answers[0]

    def _transact(self, work: Callable[[], T]) -> T:
        try:
            self._agreed("BEGIN IMMEDIATE", ())
            changes = self._databases[0].total_changes
            outcome = work()
            if changes == self._databases[0].total_changes:
                return outcome
            self._agreed(schema.COUNT_COMMIT, ())
            self._agreed(schema.SEAL, ())
            self._databases[0].commit()
            try:
                self._databases[-1].commit()
            except _FAULTS:  # the first copy has it, so it must not be done again
                self._databases[-1].rollback()
                self._heal()
            return outcome
        finally:
            for database in self._databases:
                database.rollback()

    def _surely(self, work: Callable[[], T]) -> T:
        """Runs `work` with no other process writing, and once more after a repair if it meets damage."""
        with self._held():
            self._is_working = True
            try:
                with self._explained():
                    try:
                        if not self._databases or self._seen != self._identity():
                            self._open()
                        outcome = work()
                    except _FAULTS as error:
                        if str(error) in _NOT_DAMAGE:
                            raise
                        self._heal()
                        outcome = work()
            finally:
                self._is_working = False
            news, self._news = self._news, []
            for text in news:
                with suppress(JournalError):  # the log has it too
                    self._on_repair(text)
            return outcome

    def _open(self) -> None:
        """Opens both files, if they have never been open here. Files that changed under us need verifying."""
        if self._databases:
            return self._heal()
        try:
            for name in NAMES:
                self._databases.append(self._connect(name))
            if self._agreed("PRAGMA user_version", ()) != [(schema.FORMAT.version,)]:
                raise schema.DamageError("it has another version")
            self._agreed(schema.SEAL, ())
        except _FAULTS:
            self.close()
            raise
        self._seen = self._identity()
        return None

    def _heal(self) -> None:
        """Verifies each copy, and replaces one that is damaged or behind."""
        whole: dict[str, tuple[int, sqlite3.Connection]] = {}
        faults: dict[str, str] = {}
        versions: dict[str, int] = {}
        for name in NAMES:
            try:
                whole[name] = self._verified(name, versions)
            except _FAULTS as error:
                faults[name] = str(error) if (self.state / name).exists() else "it is missing"
        if not whole:
            return self._last_resort(faults, versions)
        best = max(whole, key=lambda name: whole[name][0])
        commits, source = whole.pop(best)
        (other,) = set(NAMES) - {best}
        self.close()
        self._databases, self.fault = [source], ""
        if (
            whole
            and whole[other][1].execute(schema.SEAL).fetchall() == source.execute(schema.SEAL).fetchall()
        ):
            self._databases.append(whole[other][1])
        else:
            if whole:
                whole[other][1].close()
                faults[other] = f"it lacks the last {commits - whole[other][0]} commit(s)"
            self._replace(other, source, f"{self.state / other} was not whole ({faults[other]:.200}).")
        self._seen = self._identity()
        return None

    def _verified(self, name: str, versions: dict[str, int]) -> tuple[int, sqlite3.Connection]:
        database = self._connect(name)
        try:
            versions[name] = schema.version_of(database)
            if self.is_writable:  # one bit in its header makes a file read-only
                database.executescript(f"BEGIN IMMEDIATE; {schema.COUNT_COMMIT}; ROLLBACK")
            return schema.verify(database), database
        except BaseException:
            database.close()
            raise

    def _replace(self, name: str, source: sqlite3.Connection, news: str) -> None:
        try:
            if not self.is_writable:
                raise PermissionError("this user cannot write there")
            self._restore(name, source)
            self._databases.append(self._connect(name))
        except (OSError, sqlite3.Error) as error:
            self.fault = f"{news} Only the other copy is in use, as it cannot be restored: {error}. {_ADVICE}"
            _log.warning("%s", self.fault)
            if self.is_writable:  # left there, it could one day pass for the journal
                self._remove(name)
        else:
            self._news.append(f"{news} It was restored from the other copy.")
            _log.warning("%s", self._news[-1])

    def _last_resort(self, faults: dict[str, str], versions: dict[str, int]) -> None:
        """With no whole file of this version: one of another, or what this process still has open."""
        if versions.get(JOURNAL) == 1 and not (self.state / MIRROR).exists():
            return self._migrate()
        for database in self._databases:
            with suppress(*_FAULTS):
                schema.verify(database)
                self._restore(JOURNAL, database)
                return self._heal()
        self.close()
        if len(versions) == len(NAMES) and min(versions.values()) > schema.FORMAT.version:
            schema.FORMAT.check(versions[JOURNAL], self.state / JOURNAL)
        causes = "; ".join(f"{name}: {fault:.200}" for name, fault in faults.items())
        raise JournalError(
            f"Neither copy of the journal in {self.state} can be used ({causes}). {_ADVICE} If it is "
            "damaged, restore a backup or start a new state folder; `sqlite3 FILE .recover` can save rows."
        )

    def _migrate(self) -> None:
        """Works on a private copy, so the file is either as it was or wholly new."""
        self.close()
        in_place = self.is_writable and self._mode != "ro"
        if in_place and self._mode != "daemon" and is_locked(self.state / DAEMON_LOCK):
            raise JournalError(f"The daemon on {self.state} is of an earlier release. Restart it first.")
        private = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        with closing(self._connect(JOURNAL)) as old:
            old.backup(private)
        private.execute("BEGIN")
        schema.FORMAT.upgrade(private, 1, self.state / JOURNAL)
        private.commit()
        if in_place:
            with closing(private):
                private.executescript("PRAGMA incremental_vacuum")
                for name in reversed(NAMES):
                    self._restore(name, private)
            self._open()
        else:
            self._databases, self._seen, self.is_writable = [private], self._identity(), False

    def _restore(self, name: str, source: sqlite3.Connection) -> None:
        draft = self.state / f".{name}.new"  # the lock keeps it ours
        try:
            remove(draft)
            with closing(sqlite3.connect(str(draft), isolation_level=None)) as database:
                database.execute("PRAGMA journal_mode = OFF")
                source.backup(database)
                database.execute("PRAGMA journal_mode = WAL")
            if os.geteuid() == 0:  # or the daemon's own user could not write to it
                models = [self.state / each for each in (*NAMES, DAEMON_LOCK, ".")]
                owner = next(path for path in models if path.exists()).stat()
                os.chown(draft, owner.st_uid, owner.st_gid)
            sync(draft)
            self._remove(name)
            draft.replace(self.state / name)
            sync(self.state)
        finally:
            remove(draft)

    def _remove(self, name: str) -> None:
        for suffix in _SUFFIXES:
            remove(self.state / f"{name}{suffix}")

    def _connect(self, name: str) -> sqlite3.Connection:
        path, settings = self.state.resolve() / name, _SETTINGS
        # A reader cannot make the files through which SQLite shares a log. Without them, no one is writing.
        if self.is_writable or all(Path(f"{path}{suffix}").exists() for suffix in _SUFFIXES):
            options = "mode=rw" if self.is_writable else "mode=ro"
        elif Path(f"{path}-wal").exists():
            options, settings = "mode=ro&vfs=unix-none", ("locking_mode = EXCLUSIVE", *settings)  # type: ignore[assignment]
        else:
            options = "mode=ro&immutable=1"
        database = sqlite3.connect(
            f"{path.as_uri()}?{options}",
            _PATIENCE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            for setting in settings:
                database.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            database.close()
            raise
        return database

    def _identity(self) -> list[Any]:
        """Changes when one of the files is removed or replaced, or a database is emptied."""
        marks: list[Any] = []
        for file in self._files:
            try:
                status = os.stat(file)  # noqa: PTH116 (paths are slow, and every commit comes here)
                marks.append((status.st_ino, file.endswith(NAMES) and not status.st_size))
            except OSError:
                marks.append(None)
        return marks

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Shuts out other writers. The lock is on the folder, so it needs no file and no right to write."""
        with self._thread_lock:
            if self._is_held:
                yield
                return
            with self._explained():
                folder = os.open(self.state, os.O_RDONLY)
            try:
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while not _try_to_lock(folder):
                    if time.monotonic() > deadline:
                        raise JournalError(
                            f"Another process keeps the journal in {self.state} locked. End it."
                        )
                    time.sleep(0.002)
                self._is_held = True
                yield
            finally:
                self._is_held = False
                os.close(folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise JournalError(f"Cannot use {self.state / JOURNAL}: {error}. {_ADVICE}") from None
        except _FAULTS as error:
            raise JournalError(
                f"{self.state / JOURNAL} is damaged ({error}). `sqlite3 FILE .recover` can save its rows."
            ) from None


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
