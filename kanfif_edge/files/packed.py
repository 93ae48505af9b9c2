"""Unpacks users' zip members and gzip files, in no more memory than they are allowed."""

from __future__ import annotations

import gzip
import io
import zipfile
import zlib
from pathlib import PurePath

from kanfif_edge.errors import InputError


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """At most the size that the archive states for it, which the caller has checked."""
    member = archive.getinfo(name)
    # zipfile unpacks the other methods without limit, whatever size is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(
            f"{PurePath(archive.filename or name).name} is compressed with bzip2, LZMA or the like. "
            "Save it again with zip's usual method, deflate, as numpy.savez_compressed does."
        )
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def unpacked(name: str, content: bytes, max_bytes: int) -> bytes:
    """`content`, unpacked if it is a gzip file's."""
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            plain = stream.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is cut short or damaged ({error}). Copy it again.") from None
    if len(plain) > max_bytes:
        raise InputError(f"{name} unpacks to over the limit of {max_bytes:,} bytes. Split it.")
    return plain
