"""The ground's side: results and health out of received packets, and what may safely be acknowledged."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

from kanfif_edge.daemon.downlink.housekeeping import Housekeeping, decode_housekeeping
from kanfif_edge.daemon.downlink.packets import VERSION, read_records
from kanfif_edge.daemon.downlink.records import Kind, Record, decode_record
from kanfif_edge.daemon.downlink.spans import merged
from kanfif_edge.daemon.journal import Result
from kanfif_edge.errors import InputError

MAX_STREAM_BYTES = 256 << 20


class Reception(NamedTuple):
    kind: Optional[Kind]  # None if no packet told it
    results: List[Result]  # one for each key, its latest, in the order of the keys
    housekeeping: List[Housekeeping]  # oldest first
    receipt: str  # the first unbroken run of sequence numbers, as FIRST-LAST, if it is of use to the board
    faults: List[str]  # sentences


def receive(files: Sequence[Path], apid: int) -> Reception:
    """The files' packets may repeat, be damaged, or be cut where one file ends and the next begins."""
    stream = _joined(files)
    records: dict[int, Record] = {}
    reports: dict[Housekeeping, None] = {}
    kinds: set[Kind | None] = set()
    unusable, version = len(stream), VERSION
    for carried in read_records(stream, apid):
        version = max(version, carried.version)
        decoded = carried.version <= VERSION and (decode_housekeeping(carried) or decode_record(carried))
        if not decoded:
            continue
        kind, entry = decoded
        kinds.add(kind)
        unusable -= carried.size
        if isinstance(entry, Housekeeping):
            reports[entry] = None
        else:
            records[carried.sequence] = _combined(records.get(carried.sequence, entry), entry)
    newer = f"Some packets have format version {version}; this release reads {VERSION}. Upgrade kanfif-edge."
    if stream and not kinds:
        raise InputError(
            newer
            if version > VERSION
            else f"The files hold no sound result with APID {apid}. "
            "Give the output of `results --format ccsds`, and the same --apid."
        )
    if len(kinds) > 1:
        tasks = " and ".join(sorted(kind.task if kind else "other" for kind in kinds))
        raise InputError(f"The packets mix {tasks} results. Decode each daemon's files apart.")
    receipt, missing = _receipt(list(records.values()))
    faults = [f"{unusable:,} bytes were damaged, cut short or of another APID."] * bool(unusable)
    faults += [newer] * (version > VERSION) + missing
    latest = {record.result.key: record.result for _, record in sorted(records.items())}
    results, housekeeping = (
        [latest[key] for key in sorted(latest)],
        sorted(reports, key=lambda each: each.time),
    )
    return Reception(next(iter(kinds), None), results, housekeeping, receipt, faults)


def _combined(earlier: Record, later: Record) -> Record:
    """All that two sendings of one result say."""
    if earlier.result.key != later.result.key:
        raise InputError(
            f"Two different results have the sequence number {later.result.sequence}, so the packets come "
            "from two state folders. Decode each one's files apart."
        )
    return Record(min(earlier.previous, later.previous), later.result, earlier.is_ahead and later.is_ahead)


def _receipt(records: Sequence[Record]) -> tuple[str, list[str]]:
    """What to acknowledge, and the fault if results are missing. None are before one that was sent ahead."""
    in_turn = [record.result.sequence for record in records if not record.is_ahead]
    if not in_turn:
        return "", []
    spans = merged((record.previous + 1, record.result.sequence) for record in records)
    first, last = next(span for span in spans if span[1] >= min(in_turn))
    return f"{first}-{last}", [f"Results are missing after sequence number {last}."] * (max(in_turn) > last)


def _joined(files: Sequence[Path]) -> bytes:
    parts, room = [], MAX_STREAM_BYTES
    for path in files:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as stream:
            parts.append(stream.read(room + 1))
        room -= len(parts[-1])
        if room < 0:
            raise InputError(f"The files hold over {MAX_STREAM_BYTES >> 20} MiB. Decode fewer at a time.")
    return b"".join(parts)
