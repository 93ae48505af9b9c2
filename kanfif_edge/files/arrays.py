"""NumPy files from users: never unpickled, and refused before they can fill the memory."""

from __future__ import annotations

import io
import os
import threading
import zipfile
import zlib
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.packed import read_member

LONGEST_HEADER = 4096
_SMALL_BYTES = 1 << 20
_LONGEST_INDEX = 1 << 20  # over 10,000 arrays
# NumPy parses headers with `ast`, which is not thread-safe in some releases of Python 3.11.
_PARSING = threading.Lock()
_MALFORMED = "it holds pickled objects, or its header is malformed"
_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TokenError, TypeError)


def read_npy(path: Path, max_bytes: int) -> np.ndarray:
    with _explained(path), path.open("rb", buffering=0) as stream:
        size = os.fstat(stream.fileno()).st_size
        _check_size(size, max_bytes, path)
        content = np.empty(size, np.uint8)
        return _array_in(content[: stream.readinto(content.data)])


def read_npz(path: Path, max_bytes: int, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays called `names`, or all of them. `max_bytes` limits the archive's decompressed size."""
    with _explained(path), _archive(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), max_bytes, path)
        held = [member[: -len(".npy")] for member in archive.namelist() if member.endswith(".npy")]
        missing = [name for name in names or () if name not in held]
        if missing:
            raise InputError(f"{path.name} holds {held!r:.200} but lacks {missing}. Add those arrays.")
        return {
            name: _array_in(np.frombuffer(bytearray(read_member(archive, f"{name}.npy")), np.uint8))
            for name in names or held
        }


def unpacked_size(path: Path) -> int:
    """The bytes that an .npz states for its arrays. A compressed one counts as the float32 it will become."""
    with _explained(path), _archive(path) as archive:
        return sum(member.file_size * _widening(archive, member) for member in archive.infolist())


def _widening(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    if member.compress_type == zipfile.ZIP_DEFLATED and member.file_size > _SMALL_BYTES:
        with suppress(*_DAMAGE), archive.open(member) as stream:
            return max(4 // max(layout_of(stream.read(LONGEST_HEADER)).dtype.itemsize, 1), 1)
    return 1


class _IndexLimit(io.BufferedReader):
    """Opening an archive reads its index in one piece, and makes ten times that size in objects of it."""

    is_open = False

    def read(self, size: int | None = -1) -> bytes:
        if not self.is_open and size is not None and size > _LONGEST_INDEX:
            raise ValueError(f"its index has {size:,} bytes, over the limit of {_LONGEST_INDEX:,}")
        return super().read(size)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with _IndexLimit(io.FileIO(str(path))) as stream, zipfile.ZipFile(stream) as archive:
        stream.is_open = True
        yield archive


class Layout(NamedTuple):
    """What an .npy file's header says of the data after it."""

    offset: int
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype


def layout_of(head: bytes) -> Layout:
    """`head` is a file's first LONGEST_HEADER bytes. Raises whatever NumPy does on a bad header."""
    return _parsed(head[: head.find(b"\n", 12) + 1])


@lru_cache(maxsize=64)
def _parsed(header: bytes) -> Layout:
    """Cached, because parsing a header takes longer than reading an image."""
    stream = io.BytesIO(header)
    old = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    with _PARSING:
        shape, fortran, dtype = read(stream)
    if stream.read():
        raise ValueError(_MALFORMED)
    return Layout(len(header), shape, fortran, dtype)


def _array_in(content: np.ndarray) -> np.ndarray:
    """A view of an .npy file's bytes."""
    offset, shape, fortran, dtype = layout_of(content[:LONGEST_HEADER].tobytes())
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError(_MALFORMED)
    return np.ndarray(shape, dtype, content, offset, order="F" if fortran else "C")


def _check_size(size: int, max_bytes: int, path: Path) -> None:
    if size > max_bytes:
        raise InputError(
            f"{path.name} holds {size:,} bytes, over the limit of {max_bytes:,}. Save less in it."
        )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror or error}. Check the file.") from None
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} is cut short, damaged or not a plain NumPy file ({error}). Copy or save it again."
        ) from None
