"""The journal's files on the disk: opening, replacing and locking them."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterator

from kanfif_edge.daemon.state import DAEMON_LOCK, remove, size_on_disk
from kanfif_edge.files.atomic import sync

JOURNAL, MIRROR = NAMES = "journal.sqlite", "mirror.sqlite"

_SUFFIXES = ("", "-wal", "-shm")
_PATIENCE_SECONDS = 30
_SETTINGS = (
    "synchronous = FULL",
    "recursive_triggers = ON",  # or a row that is replaced would stay in the seal
    "cell_size_check = ON",
    "journal_size_limit = 1000000",
    "wal_autocheckpoint = 200",
)


class Files:
    def __init__(self, state: Path) -> None:
        self.state = state
        self._paths = [state / f"{name}{suffix}" for name in NAMES for suffix in _SUFFIXES]
        self._texts = list(map(str, self._paths))
        self.are_writable = all(
            os.access(path, os.W_OK) or not path.exists() for path in (state, *self._paths)
        )

    @property
    def size_on_disk(self) -> int:
        return sum(map(size_on_disk, self._paths))

    def has(self, name: str) -> bool:
        return (self.state / name).exists()

    def identity(self) -> list[Any]:
        """Changes when one of the files is removed or replaced, or a database is emptied."""
        marks: list[Any] = []
        for text in self._texts:
            try:
                status = os.stat(text)  # noqa: PTH116 (paths are slow, and every commit comes here)
                marks.append((status.st_ino, text.endswith(NAMES) and not status.st_size))
            except OSError:
                marks.append(None)
        return marks

    def connect(self, name: str) -> sqlite3.Connection:
        # A reader cannot make the files through which SQLite shares a log. Without them, no one is writing.
        settings = list(_SETTINGS)
        if self.are_writable:
            options = "mode=rw"
        elif not self.has(f"{name}-wal"):
            options = "mode=ro&immutable=1"
        elif self.has(f"{name}-shm"):
            options = "mode=ro"
        else:
            options = "mode=ro&vfs=unix-none"
            settings.insert(0, "locking_mode = EXCLUSIVE")
        address = f"{(self.state.resolve() / name).as_uri()}?{options}"
        database = sqlite3.connect(
            address, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            for setting in settings:
                database.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            database.close()
            raise
        return database

    def restore(self, name: str, source: sqlite3.Connection) -> None:
        """Makes the copy `name` anew from `source`. Hold the lock."""
        draft = self.state / f".{name}.new"
        pages, size = (source.execute(f"PRAGMA page_{what}").fetchall()[0][0] for what in ("count", "size"))
        try:
            remove(draft)
            if shutil.disk_usage(self.state).free < pages * size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with closing(sqlite3.connect(str(draft), isolation_level=None)) as database:
                database.execute("PRAGMA journal_mode = OFF")
                source.backup(database)
                database.execute("PRAGMA journal_mode = WAL")
            if os.geteuid() == 0:  # or the daemon's own user could not write to it
                owner = (self.state / next(filter(self.has, (DAEMON_LOCK, *NAMES, ".")))).stat()
                os.chown(draft, owner.st_uid, owner.st_gid)
            for kept in filter(self.has, NAMES):
                shutil.copymode(self.state / kept, draft)
            sync(draft)
            for suffix in _SUFFIXES[1:]:  # the old log must never be applied to the new file
                remove(self.state / f"{name}{suffix}")
            draft.replace(self.state / name)
            sync(self.state)
        finally:
            remove(draft)

    def remove(self, name: str) -> None:
        for suffix in _SUFFIXES:
            remove(self.state / f"{name}{suffix}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Shuts out other processes. The lock is on the folder, so it needs no file and no right to write."""
        folder, deadline = os.open(self.state, os.O_RDONLY), time.monotonic() + _PATIENCE_SECONDS
        try:
            while not _try_to_lock(folder):
                if time.monotonic() > deadline:
                    raise TimeoutError("another process keeps it locked")
                time.sleep(0.002)
            yield
        finally:
            os.close(folder)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
