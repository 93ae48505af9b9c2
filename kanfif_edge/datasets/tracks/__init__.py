"""Reads best tracks from IBTrACS CSV files and ATCF b-decks, loose or in folders and zip archives."""

import csv
import io
import logging
import math
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.datasets.tracks.atcf import is_deck_line, parse_deck
from kanfif_edge.datasets.tracks.ibtracs import is_header, parse_ibtracs
from kanfif_edge.errors import InputError
from kanfif_edge.report.text import printable
from kanfif_edge.tasks.base import data_files

log = logging.getLogger(__name__)

MAX_TRACK_BYTES = 1 << 30  # three times the whole of IBTrACS
_MAX_LINE = 1 << 14
_OPENING_LINES = 50
_SUFFIXES = (".csv", ".tsv", ".dat", ".txt", ".zip")
_SAME_PLACE_DEGREES = 1

_Sightings = dict[datetime, list[tuple[Storm, Fix]]]


class _Source(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]
    named: bool  # by the user, rather than found in a folder or an archive


def read_storms(paths: Sequence[Path]) -> list[Storm]:
    """Every storm in `paths`, by start. A storm that several files hold is taken from the first."""
    storms: list[Storm] = []
    earlier: _Sightings = defaultdict(list)
    for source in chain.from_iterable(_sources(path, named=True) for path in paths):
        found = _parse(source)
        new = [storm for storm in found if not _is_repeat(storm, earlier)]
        if len(new) < len(found):
            log.warning(
                "%s repeats earlier files; storms left out: %d.",
                printable(source.name),
                len(found) - len(new),
            )
        for storm in new:
            for fix in storm.fixes:
                earlier[fix.time].append((storm, fix))
        storms += new
    if not storms:
        raise InputError(
            f"Found no best track in {', '.join(map(str, paths))}. Give IBTrACS CSVs or b-decks."
        )
    return sorted(storms, key=lambda storm: (storm.fixes[0].time, storm.id))


def _is_repeat(storm: Storm, earlier: _Sightings) -> bool:
    """By time and place, since the formats give one storm different ids. Two storms may meet briefly."""
    meetings = Counter(
        (other.id, len(other.fixes))
        for fix in storm.fixes
        for other, there in earlier.get(fix.time, ())
        if math.hypot(fix.lat - there.lat, (fix.lon - there.lon + 180) % 360 - 180) <= _SAME_PLACE_DEGREES
    )
    return any(3 * count > min(len(storm.fixes), length) for (_, length), count in meetings.items())


def _sources(path: Path, named: bool) -> Iterator[_Source]:
    if path.is_dir():
        for name in sorted(data_files(path, _SUFFIXES)):
            yield from _sources(path / name, named=False)
    elif not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet's own format. Save it as CSV.")
    elif path.suffix.lower() == ".zip":
        yield from _members(path)
    else:
        _check_size(path, path.stat().st_size)
        yield _Source(str(path), lambda: path.open("rb"), named)


def _members(path: Path) -> Iterator[_Source]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(f"{path} is cut short or is not a zip archive. Copy it again.") from None
    with archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        for name in sorted(archive.namelist()):
            if name.lower().endswith(_SUFFIXES[:-1]) and not Path(name).name.startswith("."):
                yield _Source(f"{path}:{name}", partial(archive.open, name), named=False)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TRACK_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, over the limit of 1 GiB. Give one basin at a time.")


def _parse(source: _Source) -> list[Storm]:
    try:
        with io.TextIOWrapper(source.open(), encoding="utf-8-sig") as text:
            storms = _parse_lines(_lines(text))
    except UnicodeDecodeError:
        raise InputError(f"{source.name} is not UTF-8 text. Unpack it, or save it as CSV UTF-8.") from None
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    except (csv.Error, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{source.name} is damaged or encrypted ({error}). Copy or save it again.") from None
    if storms:
        return storms
    fault = (
        f"{source.name} has neither rows under an IBTrACS header (SID, ISO_TIME...) "
        "nor a b-deck's BEST lines; a-decks and f-decks hold no best track."
    )
    if source.named:
        raise InputError(f"{fault} Give an IBTrACS CSV or a b-deck.")
    log.warning("%s It is left out.", printable(fault))
    return []


def _lines(text: IO[str]) -> Iterator[str]:
    for line in iter(partial(text.readline, _MAX_LINE), ""):
        if len(line) == _MAX_LINE:
            raise InputError(
                f"a line is over {_MAX_LINE:,} characters long. Give an IBTrACS CSV or a b-deck."
            )
        yield line.replace("\0", "")  # JTWC pads some names with these


def _parse_lines(lines: Iterator[str]) -> list[Storm]:
    opening = list(islice(lines, _OPENING_LINES))
    delimiter = max(",;\t|", key="".join(opening).count)
    split = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader = split(chain(opening, lines))
    rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    for row in split(opening):
        if is_header(row):
            return parse_ibtracs(rows)
        if is_deck_line(row):
            return parse_deck(rows)
    return []
