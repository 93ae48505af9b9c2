"""waiting/, recent/ and quarantine/: files taken out of the inbox, with a running total of their size."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.state import remove, size_on_disk
from kanfif_edge.files.atomic import atomic_file, remove_drafts, sync
from kanfif_edge.files.names import name_of, named

REASON = ".reason.txt"
CROWDED_OUT = (
    "It waited longest for its history when the waiting folder reached half of the quota. "
    "It still counts as history; to get its result, put it in the inbox with the files before it."
)

_LONGEST_NAME = 230  # bytes, so that a prefix and REASON fit within the file system's 255
_LONGEST_REASON = 1000  # characters kept in memory


class SizedFolder:
    """Names are those that `name_of` gives. A `durable` folder has each file on the disk as it comes in."""

    def __init__(self, folder: Path, durable: bool = False) -> None:
        self.folder, self._durable = folder, durable
        self.sizes: dict[str, int] = {}  # oldest first
        self.total = self._changed_at = 0
        with suppress(OSError):  # the first round reports it
            self.recount()

    def path(self, name: str) -> Path:
        return named(self.folder, name)

    @property
    def was_changed(self) -> bool:
        """By someone else, since the last count."""
        return self._stamp() != self._changed_at

    def recount(self) -> None:
        """Catches up with what people have removed, and clears away interrupted copies."""
        self.folder.mkdir(exist_ok=True)
        remove_drafts(self.folder)
        self._changed_at, found = self._stamp(), []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        found.append((status.st_ctime_ns, name_of(entry), status.st_blocks * 512))
        self.sizes = {name: size for _, name, size in sorted(found)}
        self.total = sum(self.sizes.values())

    def move_in(self, path: Path, name: str) -> None:
        """If this fails, the file is where it was. A link's content is copied."""
        target = self.path(name)
        if path.is_symlink() or not self._renamed(path, target):
            self._copy(path, target)
            try:
                remove(path)
            except OSError:
                self.discard(name)
                raise
        else:
            # Renaming does nothing between two links to one file. Any other file there has only just come.
            with suppress(FileNotFoundError):
                if os.path.samestat(path.lstat(), target.lstat()):
                    remove(path)
        self._note(name)

    def discard(self, name: str) -> None:
        remove(self.path(name))
        self.total -= self.sizes.pop(name, 0)
        self._changed_at = self._stamp()

    def _renamed(self, path: Path, target: Path) -> bool:
        """The rename itself needs no sync: after a power cut, the file is in one place or the other."""
        if self._durable:
            sync(path)
        try:
            path.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
        return True

    def _copy(self, path: Path, target: Path) -> None:
        with atomic_file(target) as draft:
            draft.touch(0o600)  # the original, or a folder above it, may be private
            shutil.copyfile(path, draft)

    def _note(self, name: str) -> None:
        path = self.path(name)
        size = 0 if path.is_symlink() else size_on_disk(path)
        self.total += size - self.sizes.pop(name, 0)
        self.sizes[name], self._changed_at = size, self._stamp()

    def _stamp(self) -> int:
        try:
            return self.folder.stat().st_mtime_ns
        except OSError:
            return -1


class RecentFiles(SizedFolder):
    """Files that have their results. Whoever reads one checks it, so losing one loses no result."""

    def trim(self, limit: float) -> None:
        while self.sizes and self.total > limit:
            self.discard(next(iter(self.sizes)))

    def _copy(self, path: Path, target: Path) -> None:
        target.touch(0o600)
        shutil.copyfile(path, target)


class Quarantine(SizedFolder):
    def __init__(self, folder: Path) -> None:
        self.reasons: dict[str, str] = {}  # by the files' names, oldest first
        super().__init__(folder)

    def recount(self) -> None:
        super().recount()
        names = [name for name in self.sizes if not name.endswith(REASON)]
        self.reasons = {name: self.reasons.get(name) or self._read_reason(name) for name in names}

    def admit(self, path: Path, reason: str) -> None:
        name = os.fsencode(path.name)[-_LONGEST_NAME:].decode(errors="replace").replace("\ufffd", "_")
        if os.path.lexists(self.path(name)) or name.endswith(REASON):
            name = f"{uuid.uuid4().hex[:8]}-{name}" + "_" * name.endswith(REASON)
        try:
            self.path(name + REASON).write_text(reason + "\n", encoding="utf-8", errors="backslashreplace")
            self.move_in(path, name)
        except OSError:
            with suppress(OSError):
                self.discard(name + REASON)
            raise
        self._note(name + REASON)
        self.reasons[name] = reason[:_LONGEST_REASON]

    def expendable(self) -> list[str]:
        """In the order to give them up: the oldest first, but sound files only after all the bad ones."""
        names = dict.fromkeys(name[: -len(REASON)] if name.endswith(REASON) else name for name in self.sizes)
        return sorted(names, key=lambda name: self.reasons.get(name) == CROWDED_OUT)

    def evict(self, name: str) -> None:
        self.discard(name)
        self.discard(name + REASON)
        self.reasons.pop(name, None)

    def _copy(self, path: Path, target: Path) -> None:
        if path.is_symlink():  # what it points to is not the daemon's to hand out
            target.symlink_to(os.path.realpath(path))
        else:
            super()._copy(path, target)

    def _read_reason(self, name: str) -> str:
        reason = ""
        with suppress(OSError), self.path(name + REASON).open(encoding="utf-8", errors="replace") as stream:
            reason = stream.read(_LONGEST_REASON).strip()
        return reason or "Its reason is lost. Move it to the inbox to try it again."
