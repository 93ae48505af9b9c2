"""Lists the inbox, and remembers what is known of each file for as long as it does not change."""

from __future__ import annotations

import os
import stat
import time
from pathlib import Path
from typing import NamedTuple, Optional

from kanfif_edge.daemon.status import Problem
from kanfif_edge.files.names import name_of

RETRY_SECONDS = 2

# Copying tools rename these when they finish, which may be several ground passes later.
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload")
_SYSTEMS_OWN = "lost+found"  # of an inbox that is a disk


class Fate(NamedTuple):
    """A file is removed, unless it is `held` or `kept` under that name, or quarantined for a `reason`."""

    held: Optional[str] = None
    reason: Optional[str] = None
    kept: Optional[str] = None


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    # Only ever compared with itself, so a step of the clock does no harm.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid, status.st_gid


class Arrival:
    """One version of one file."""

    __slots__ = (
        *("_since", "_stamp", "fate", "is_doubted", "is_link", "name", "not_before", "obstacle", "order"),
        *("path", "seen_at", "size", "size_on_disk", "written_at"),
    )

    def __init__(self, path: Path, status: os.stat_result, is_link: bool = False) -> None:
        self.path, self.name, self.is_link = path, name_of(path), is_link
        self.size, self.size_on_disk = status.st_size, status.st_blocks * 512
        self.written_at = status.st_mtime_ns
        self.not_before = 0.0  # seconds without a change before it is worth another look
        self.order: str | None = None
        self.is_doubted = False  # it could not be used at the first look
        self.obstacle: Problem | None = None  # what keeps it where it is
        self.fate: Fate | None = None  # if that is settled, and only the move is left
        self._stamp, self._since = _stamp(status), time.monotonic()
        self.seen_at = self._since  # when its name was first seen, in any version

    @property
    def still_seconds(self) -> float:
        return time.monotonic() - self._since

    @property
    def is_ready(self) -> bool:
        return self.still_seconds >= self.not_before

    def matches(self, status: os.stat_result) -> bool:
        return _stamp(status) == self._stamp

    def is_unchanged(self) -> bool:
        try:
            return self.matches(self.path.stat())
        except OSError:
            return False

    def leave(self, reason: str, remedy: str, fate: Fate) -> None:
        """Leaves the file where it is for a while, as a problem, and then has only the move tried again.

        Reading it again could undo a later version. One bound for waiting/ is read again all the same.
        """
        self.obstacle, self.fate = Problem("file", self.name, reason, remedy), None if fate.held else fate
        self.not_before, self.is_doubted = self.still_seconds + RETRY_SECONDS, True


class Arrivals:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.present: dict[str, Arrival] = {}
        self.ignored: list[Problem] = []

    def poll(self) -> list[Arrival]:
        """The files that are worth a look now."""
        present, ignored = {}, []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                name = entry.name
                if name.startswith(".") or name.lower().endswith(_UNFINISHED) or name == _SYSTEMS_OWN:
                    continue
                try:
                    status = entry.stat()
                    objection = _objection(entry, status)
                except OSError as error:
                    if not os.path.lexists(entry.path) and isinstance(error, FileNotFoundError):
                        continue
                    objection = f"It cannot be opened: {error.strerror}.", "Mend or remove it."
                known = self.present.get(name)
                if objection:
                    ignored.append(Problem("ignored", name_of(entry), *objection))
                elif known and known.matches(status):
                    present[name] = known
                else:
                    present[name] = Arrival(self.folder / name, status, entry.is_symlink())
                    if known:
                        present[name].seen_at = known.seen_at
        self.present, self.ignored = present, sorted(ignored)
        return [arrival for arrival in present.values() if arrival.is_ready]


def _objection(entry: os.DirEntry[str], status: os.stat_result) -> tuple[str, str] | None:
    """The reason to leave an entry unread, and the remedy."""
    if stat.S_ISDIR(status.st_mode):
        return "It is a folder, and the daemon ignores what is in it.", "Put its files directly in the inbox."
    if not stat.S_ISREG(status.st_mode):
        return "It is not a plain file, so the daemon ignores it.", "Remove it from the inbox."
    is_private_link = entry.is_symlink() and not status.st_mode & stat.S_IROTH
    if is_private_link and entry.stat(follow_symlinks=False).st_uid not in (0, status.st_uid):
        return "It is a link to another user's private file.", "Put the file itself in the inbox."
    return None
