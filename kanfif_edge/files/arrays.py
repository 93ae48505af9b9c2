"""NumPy files from users: never unpickled, and refused before they can fill the memory."""

from __future__ import annotations

import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Iterator, Sequence

import numpy as np

from kanfif_edge.errors import InputError

_DAMAGE = (ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TokenError, TypeError)


def read_npy(path: Path, max_bytes: int) -> np.ndarray:
    with _explained(path):
        _check_size(path.stat().st_size, max_bytes, path)
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def read_npz(path: Path, max_bytes: int, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays called `names`, or all of them. `max_bytes` limits the archive's decompressed size."""
    with _explained(path), zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), max_bytes, path)
        held = [member[: -len(".npy")] for member in archive.namelist() if member.endswith(".npy")]
        missing = [name for name in names or () if name not in held]
        if missing:
            raise InputError(f"{path.name} holds {held!r:.200} but lacks {missing}. Add those arrays.")
        return {
            name: np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)
            for name in names or held
        }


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
