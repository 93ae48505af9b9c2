"""Tells a file that is complete from one that is still being written, or is not worth reading."""

from __future__ import annotations

import fcntl
import os
import signal
import zipfile
from pathlib import Path

import numpy as np

from kanfif_edge.daemon.config import MB
from kanfif_edge.daemon.inbox.watch import Arrival
from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import LONGEST_HEADER, layout_of, unpacked_size
from kanfif_edge.files.table import TABLE_SUFFIXES

SETTLE_SECONDS = 1.0

_FILL_SECONDS = 10.0  # for a file that ends in zeros, which a writer may have set aside, and may be data
_TAIL_BYTES = 4096
_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".dat", ".txt")
_NPY, _ZIP, _NETCDF = b"\x93NUMPY", b"PK\x03\x04", (b"\x89HDF", b"CDF")
_PICTURE_ENDS = {b"\x89PNG": b"IEND", b"\xff\xd8": b"\xff\xd9"}


def is_being_written(arrival: Arrival, patience: float) -> bool:
    """Linux refuses a read lease on a file that any process has open for writing."""
    quiet = 0.0  # how long it must go without a change
    try:
        descriptor = os.open(arrival.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            tail = os.pread(descriptor, _TAIL_BYTES, max(arrival.size - _TAIL_BYTES, 0))
            quiet = _quiet_seconds(arrival.name.lower(), tail, patience)
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # harmless, unlike the default
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        finally:
            os.close(descriptor)
    except BlockingIOError:
        return True
    except OSError:  # another user's file, or a file system without leases
        quiet = max(quiet, SETTLE_SECONDS)
    arrival.not_before = max(arrival.not_before, quiet)
    return arrival.still_seconds < quiet


def _quiet_seconds(name: str, tail: bytes, patience: float) -> float:
    """Above zero for a file that can be read although its end may be missing."""
    is_text = name.endswith(_TEXT_SUFFIXES) or "." not in name
    if tail.endswith(b"\0") and (is_text or name.endswith(".npy")):
        written = tail.rstrip(b"\0")
        is_bare_header = written.startswith(_NPY) and written.find(b"\n", 10) == len(written) - 1
        if not written or is_bare_header or (is_text and tail.endswith(bytes(4))):
            return min(patience, _FILL_SECONDS)
    return SETTLE_SECONDS if is_text and not tail.endswith(b"\n") else 0.0


def require_admissible(arrival: Arrival, suffixes: tuple[str, ...], max_mb: float) -> None:
    """Refuses, without reading its data, a file that is of no known kind or could fill the memory."""
    name, size = arrival.name, arrival.size
    if not name.lower().endswith(suffixes):
        raise InputError(f"Its name ends in none of {', '.join(suffixes)}. Rename it, or keep it elsewhere.")
    if name != name.encode(errors="replace").decode():
        raise InputError("Its name is not UTF-8 text. Rename it.")
    if name.lower().endswith(".npz") and size <= max_mb * MB:
        size = unpacked_size(arrival.path)
    if size > max_mb * MB:
        raise InputError(f"It holds {size:,} bytes, over the limit of {max_mb:g} MB. Save less in it.")


def may_be_unfinished(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether more bytes, or its final name, could still make an unusable file good."""
    if not path.name.lower().endswith(suffixes):
        return True
    try:
        with path.open("rb") as stream:
            head, size = stream.read(LONGEST_HEADER), os.fstat(stream.fileno()).st_size
            tail = os.pread(stream.fileno(), 12, max(size - 12, 0))
        for start, end in _PICTURE_ENDS.items():
            if head.startswith(start):
                return end not in tail
        if head.startswith(_ZIP):
            return not zipfile.is_zipfile(path)
    except (OSError, zipfile.BadZipFile):
        return True
    if head.startswith(_NPY):
        return size < _declared_size(head)
    # HDF5 writes anywhere in a file, and some tools fill one with zeros first.
    return head.startswith(_NETCDF) or size < len(_NPY) or not head.strip(b"\0")


def _declared_size(head: bytes) -> float:
    try:
        offset, shape, _, dtype = layout_of(head)
        return 0 if dtype.hasobject else offset + float(np.prod(shape, dtype=float)) * dtype.itemsize
    except Exception:  # NumPy evaluates the header, which fails in many ways
        return LONGEST_HEADER
