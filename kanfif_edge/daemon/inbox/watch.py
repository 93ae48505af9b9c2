"""Watches the inbox, and tells a file that is complete from one that is still being copied."""

from __future__ import annotations

import fcntl
import logging
import os
import signal
import stat
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from kanfif_edge.daemon.config import MB, InboxConfig
from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import LONGEST_HEADER, layout_of
from kanfif_edge.files.table import TABLE_SUFFIXES

SETTLE_SECONDS = 1.0

# Copying tools rename these when they finish, which may be several ground passes later.
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload")
_NPY, _ZIP, _HDF5 = b"\x93NUMPY", b"PK\x03\x04", b"\x89HDF"
_PICTURE_ENDS = {b"\x89PNG": b"IEND", b"\xff\xd8": b"\xff\xd9"}

_log = logging.getLogger(__name__)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    # Only ever compared with itself, so a step of the clock does no harm.
    return status.st_ino, status.st_size, status.st_mtime_ns


class Arrival:
    """One version of one file."""

    __slots__ = ("_since", "_stamp", "not_before", "order", "path", "size")

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path, self.size = path, status.st_size
        self.not_before = 0.0  # seconds without a change before it is worth another look
        self.order: str | None = None
        self._stamp, self._since = _stamp(status), time.monotonic()

    @property
    def still_seconds(self) -> float:
        return time.monotonic() - self._since

    def matches(self, status: os.stat_result) -> bool:
        return _stamp(status) == self._stamp

    def is_unchanged(self) -> bool:
        try:
            return self.matches(self.path.stat())
        except OSError:
            return False

    def is_being_written(self) -> bool:
        """Linux refuses a read lease on a file that any process has open for writing."""
        try:
            # A table that is cut short can still be read.
            is_cut = self.path.name.lower().endswith(TABLE_SUFFIXES) and not _tail(self.path).endswith(b"\n")
            if is_cut and self.still_seconds < SETTLE_SECONDS:
                return True
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # harmless, unlike the default
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            finally:
                os.close(descriptor)
        except BlockingIOError:
            return True
        except OSError:  # another user's file, or a file system without leases
            return self.still_seconds < SETTLE_SECONDS
        return False


class Arrivals:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.present: dict[str, Arrival] = {}
        self._ignored: set[str] = set()

    def poll(self) -> list[Arrival]:
        """The files that are worth a look now."""
        present, ignored = {}, set()
        with os.scandir(self.folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower().endswith(_UNFINISHED):
                    continue
                try:
                    status = entry.stat()
                except OSError:
                    continue
                known = self.present.get(entry.name)
                if not stat.S_ISREG(status.st_mode):
                    ignored.add(entry.name)
                elif known and known.matches(status):
                    present[entry.name] = known
                else:
                    present[entry.name] = Arrival(self.folder / entry.name, status)
        for name in ignored - self._ignored:
            _log.warning("Ignoring %r, which is not a file. Put files directly in the inbox.", name)
        self.present, self._ignored = present, ignored
        return [arrival for arrival in present.values() if arrival.still_seconds >= arrival.not_before]


def require_admissible(arrival: Arrival, suffixes: tuple[str, ...], config: InboxConfig) -> None:
    """Refuses, without reading its data, a file that is of no known kind or could fill the memory."""
    name, size = arrival.path.name, arrival.size
    if not name.lower().endswith(suffixes):
        raise InputError(f"Its name ends in none of {', '.join(suffixes)}. Rename it, or keep it elsewhere.")
    if name != os.fsencode(name).decode(errors="replace"):
        raise InputError("Its name is not UTF-8 text. Rename it.")
    if name.lower().endswith(".npz") and size <= config.max_file_mb * MB:
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(arrival.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > config.max_file_mb * MB:
        raise InputError(
            f"It holds {size:,} bytes, over the limit of {config.max_file_mb:g} MB. Save less in it."
        )


def may_be_unfinished(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether more bytes, or its final name, could still make an unusable file good."""
    if not path.name.lower().endswith(suffixes):
        return True
    try:
        with path.open("rb") as stream:
            head, size = stream.read(LONGEST_HEADER), os.fstat(stream.fileno()).st_size
        for start, end in _PICTURE_ENDS.items():
            if head.startswith(start):
                return end not in _tail(path)
        if head.startswith(_ZIP):
            return not zipfile.is_zipfile(path)
    except OSError:
        return True
    if head.startswith(_NPY):
        return size < _declared_size(head)
    # HDF5 writes anywhere in a file, and some tools fill one with zeros first.
    return head.startswith(_HDF5) or size < len(_NPY) or not head.strip(b"\0")


def _tail(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - 12, 0))
        return stream.read()


def _declared_size(head: bytes) -> float:
    try:
        offset, shape, _, dtype = layout_of(head)
        return 0 if dtype.hasobject else offset + float(np.prod(shape, dtype=float)) * dtype.itemsize
    except Exception:  # NumPy evaluates the header, which fails in many ways
        return LONGEST_HEADER
