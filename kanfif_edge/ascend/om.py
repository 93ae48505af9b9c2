"""The header of an .om, ATC's compiled model."""

from __future__ import annotations

import struct
from pathlib import Path

from kanfif_edge.errors import BundleError

_MAGIC = b"IMOD"
_HEADER_BYTES = 256
# The magic; the payload's length in 32 bits; and in 64, which newer releases fill and prefer.
_FIELDS = struct.Struct("<4s72xI104xQ")


def check_om(path: Path) -> None:
    """Raises BundleError for a file that CANN's loader would refuse, which it does with only a number."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if not header.startswith(_MAGIC):
        fault = "is not an Ascend model: its header does not start with IMOD"
    elif size <= _HEADER_BYTES:
        fault = f"is cut short: it has {size} bytes, and its header alone takes {_HEADER_BYTES}"
    else:
        _, short_length, long_length = _FIELDS.unpack_from(header)
        promised = _HEADER_BYTES + (long_length or short_length)
        if promised == size:
            return
        fault = f"is damaged or cut short: it has {size} bytes, and its header says {promised}"
    raise BundleError(
        f"{path.name} {fault}. Check that the disk has room, and run `kanfif-edge build` again."
    )
