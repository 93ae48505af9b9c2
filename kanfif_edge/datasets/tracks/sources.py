"""Finds track files in folders and archives, and recognises the formats that cannot be used."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files, warn_of_unread
from kanfif_edge.files.packed import read_member
from kanfif_edge.files.table import MAX_TABLE_BYTES, table_bytes

_TEXT_SUFFIXES = (".csv", ".tsv", ".dat", ".txt", ".gz")
_USE_IBTRACS = "Give IBTrACS's CSV, which has the same storms with JTWC's values, or JTWC's b-decks."
_OTHER_FORMATS = {
    rb"\A(\x89HDF|CDF[\x01\x02\x05])": "is netCDF. If it is IBTrACS, give the CSV edition of the same data.",
    rb"^66666 .*\n\d{10} ": f"is a CMA best track, which has no RMW. {_USE_IBTRACS}",
    rb"^66666 .*\n\d{8} ": f"is a JMA (RSMC Tokyo) best track, which has no RMW. {_USE_IBTRACS}",
    rb"[A-Z]{2}\d{6},.*\n\d{8}, *\d{1,4},": "is in HURDAT2's format. Give IBTrACS's CSV or NHC's b-decks.",
}


class Source(NamedTuple):
    name: str
    read: Callable[[], bytes]  # raises InputError
    named: bool  # by the user, rather than found in a folder or an archive


def sources(path: Path, named: bool = True) -> Iterator[Source]:
    if path.is_dir():
        for name in sorted(data_files(path, (*_TEXT_SUFFIXES, ".zip"))):
            yield from sources(path / name, named=False)
    elif named and not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() == ".zip":
        yield from _members(path, named)
    else:
        yield Source(str(path), partial(table_bytes, path), named)


def refuse_other_formats(name: str, content: bytes) -> None:
    for pattern, fault in _OTHER_FORMATS.items():
        if re.search(pattern, content[:1000], re.MULTILINE):
            raise InputError(f"{name} {fault}")


def _members(path: Path, named: bool) -> Iterator[Source]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError):
        yield _unreadable(path, "is cut short or is not a zip archive. Copy it again.", named)
        return
    with archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            yield _unreadable(path, "unpacks to over the limit of 1 GiB. Give one basin at a time.", named)
            return
        files = [name for name in archive.namelist() if name[-1:] != "/" and Path(name).name[:1] != "."]
        tracks = {name for name in files if name.lower().endswith(_TEXT_SUFFIXES)}
        warn_of_unread(path, [name for name in files if name not in tracks], "only text files are read")
        for name in sorted(tracks):
            yield Source(f"{path}:{name}", partial(_read_member, archive, name), named=False)


def _unreadable(path: Path, fault: str, named: bool) -> Source:
    def read() -> bytes:
        raise InputError(f"{path} {fault}")

    return Source(str(path), read, named)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    try:
        return read_member(archive, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{archive.filename}:{name} is damaged or encrypted ({error}). Copy it again."
        ) from None
