"""The header of an .om, ATC's compiled model."""

from __future__ import annotations

import struct
from pathlib import Path

from kanfif_edge.errors import BundleError

_MAGIC = b"IMOD"
HEADER_BYTES = 256
# The magic; the payload's length in 32 bits; and in 64, which newer releases fill and prefer.
_FIELDS = struct.Struct("<4s72xI104xQ")


def is_om(path: Path) -> bool:
    """Whether the file is named as an .om, or starts as one."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return path.suffix.lower() == ".om" or stream.read(len(_MAGIC)) == _MAGIC


def check_om(path: Path) -> bool:
    """Raises BundleError for a file that CANN's loader would refuse, which it does with only a number.

    Returns whether the file gives its lengths in 64 bits.
    """
    size = path.stat().st_size
    with path.open("rb") as stream:
        header = stream.read(HEADER_BYTES)
    if not header.startswith(_MAGIC):
        fault = "is not an Ascend model: its header does not start with IMOD"
    elif size <= HEADER_BYTES:
        fault = f"is cut short: it has {size} bytes, and its header alone takes {HEADER_BYTES}"
    else:
        _, short_length, long_length = _FIELDS.unpack_from(header)
        promised = HEADER_BYTES + (long_length or short_length)
        if promised == size:
            return bool(long_length)
        fault = f"is damaged or cut short: it has {size} bytes, and its header says {promised}"
    raise BundleError(
        f"{path.name} {fault}. Copy it again, or check the disk for room and run `kanfif-edge build` again."
    )
