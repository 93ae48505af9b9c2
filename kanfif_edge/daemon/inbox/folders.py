"""waiting/ and quarantine/: files that were taken out of the inbox, with a running total of their size."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.state import remove, size_on_disk
from kanfif_edge.files.atomic import atomic_file, remove_drafts, sync

REASON = ".reason.txt"
_LONGEST_NAME = 230  # bytes, so that a prefix and REASON fit within the file system's 255


class SizedFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.recount()

    def recount(self) -> None:
        """Catches up with what people have removed, and clears away interrupted copies."""
        self.folder.mkdir(exist_ok=True)
        remove_drafts(self.folder)
        found = []
        for path in self.folder.iterdir():
            if path.is_file():
                with suppress(FileNotFoundError):
                    found.append((path.stat().st_ctime_ns, path.name, size_on_disk(path)))
        self.sizes = {name: size for _, name, size in sorted(found)}  # oldest first
        self.total = sum(self.sizes.values())

    def move_in(self, path: Path, name: str) -> None:
        """The file is durable here before it leaves its old place."""
        target = self.folder / name
        if path.is_symlink() or not _renamed(path, target):
            with atomic_file(target) as draft:
                shutil.copyfile(path, draft)
        remove(path)  # renaming does nothing between two links to one file
        self._note(name)

    def discard(self, name: str) -> None:
        remove(self.folder / name)
        self.total -= self.sizes.pop(name, 0)

    def _note(self, name: str) -> None:
        size = size_on_disk(self.folder / name)
        self.total += size - self.sizes.get(name, 0)
        self.sizes[name] = size


class Quarantine(SizedFolder):
    def admit(self, path: Path, reason: str) -> None:
        name = os.fsencode(path.name)[-_LONGEST_NAME:].decode(errors="replace").replace("\ufffd", "_")
        if (self.folder / name).exists() or name.endswith(REASON):
            name = f"{uuid.uuid4().hex[:8]}-{name}" + "_" * name.endswith(REASON)
        with atomic_file(self.folder / (name + REASON)) as draft:
            draft.write_text(reason + "\n", encoding="utf-8", errors="backslashreplace")
        self.move_in(path, name)
        self._note(name + REASON)

    def discard_oldest(self) -> str:
        name = next(iter(self.sizes))
        name = name[: -len(REASON)] if name.endswith(REASON) else name
        self.discard(name)
        self.discard(name + REASON)
        return name


def _renamed(path: Path, target: Path) -> bool:
    """The rename itself needs no sync: after a power cut, the file is in one place or the other."""
    with suppress(PermissionError):  # an unreadable file can still be moved
        sync(path)
    try:
        path.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True
