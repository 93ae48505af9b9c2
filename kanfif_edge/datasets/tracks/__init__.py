"""Reads best tracks from IBTrACS CSV files and ATCF b-decks, loose or in folders and zip archives."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

from kanfif_edge.datasets.storms import Fix, Storm
from kanfif_edge.datasets.tracks.atcf import is_deck_line, parse_deck
from kanfif_edge.datasets.tracks.ibtracs import is_header, parse_ibtracs
from kanfif_edge.datasets.tracks.sources import Source, refuse_other_formats, sources
from kanfif_edge.errors import InputError
from kanfif_edge.files.packed import unpacked
from kanfif_edge.files.table import MAX_TABLE_BYTES, openings, split_rows
from kanfif_edge.report.text import printable

log = logging.getLogger(__name__)

_SAME_PLACE_DEGREES = 1
_MOST_NAMED_LINES = 5

_Sightings = dict[datetime, list[tuple[Storm, Fix]]]


def read_storms(paths: Sequence[Path]) -> list[Storm]:
    """Every storm in `paths`, by start. A storm that several files hold is taken from the first.

    A fault in the one file that was named is an error. Among many, what it spoils is named and left out.
    """
    storms: list[Storm] = []
    earlier: _Sightings = defaultdict(list)
    for source in chain.from_iterable(map(sources, paths)):
        found = _parse(source, _refuse) if source.named and len(paths) == 1 else _salvage(source)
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


def _refuse(fault: str) -> None:
    raise InputError(fault)


def _salvage(source: Source) -> list[Storm]:
    faults: list[str] = []
    try:
        storms = _parse(source, faults.append)
    except InputError as error:
        log.warning("Left out: %s", printable(str(error)))
        return []
    for fault in faults[:_MOST_NAMED_LINES]:
        log.warning("Left out: %s", printable(fault))
    if faults[_MOST_NAMED_LINES:]:
        log.warning("Left out: %d more lines of %s.", len(faults) - _MOST_NAMED_LINES, printable(source.name))
    return storms


def _parse(source: Source, on_fault: Callable[[str], None]) -> list[Storm]:
    """`on_fault` is told of each line that cannot be used."""
    name = source.name
    content = unpacked(name, source.read(), MAX_TABLE_BYTES)
    refuse_other_formats(name, content)
    for separator, opening in openings(name, content):
        if any(is_header(row) for _, row in opening):
            return parse_ibtracs(name, content, on_fault)
        if any(is_deck_line(row) for _, row in opening):
            return parse_deck(
                split_rows(name, content, separator), lambda fault: on_fault(f"{name}, {fault}")
            )
    raise InputError(
        f"{name} has neither an IBTrACS header (SID, ISO_TIME...) nor a b-deck's BEST lines; "
        "a-decks and f-decks hold no best track. Give an IBTrACS CSV or a b-deck."
    )
