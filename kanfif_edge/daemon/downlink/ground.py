"""The ground's side: results out of received packets, and what may safely be acknowledged."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence, Tuple

from kanfif_edge.daemon.downlink.packets import read_records
from kanfif_edge.daemon.downlink.records import Kind, Record, decode_record
from kanfif_edge.daemon.journal import Result
from kanfif_edge.errors import InputError

MAX_STREAM_BYTES = 256 << 20


class Reception(NamedTuple):
    kind: Optional[Kind]  # None if the files were empty
    results: List[Result]  # one for each key, its latest, in the order of the keys
    spans: List[Tuple[int, int]]  # the unbroken runs of sequence numbers, first and last
    unusable_bytes: int


def receive(files: Sequence[Path], apid: int) -> Reception:
    """The files' packets may repeat, be damaged, or be cut where one file ends and the next begins."""
    stream = _joined(files)
    records: dict[int, Record] = {}
    unusable = len(stream)
    for sequence, content, carried in read_records(stream, apid):
        record = decode_record(sequence, content)
        if not record:
            continue
        unusable -= carried
        earlier = records.setdefault(sequence, record)
        if earlier.result.key != record.result.key:
            raise InputError(
                f"Two different results have the sequence number {sequence}, so the packets come from "
                "two state folders. Decode each one's files apart."
            )
        records[sequence] = record._replace(previous=min(earlier.previous, record.previous))
    if stream and not records:
        raise InputError(
            f"The files hold no sound result with APID {apid}. "
            "Give the output of `results --format ccsds`, and the same --apid."
        )
    kinds = {record.kind for record in records.values()}
    if len(kinds) > 1:
        tasks = " and ".join(kind.task for kind in sorted(kinds))
        raise InputError(f"The packets mix {tasks} results. Decode each daemon's files apart.")
    latest = {record.result.key: record.result for _, record in sorted(records.items())}
    spans = _merged(sorted((record.previous + 1, sequence) for sequence, record in records.items()))
    return Reception(next(iter(kinds), None), [latest[key] for key in sorted(latest)], spans, unusable)


def _joined(files: Sequence[Path]) -> bytes:
    parts, room = [], MAX_STREAM_BYTES
    for path in files:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as stream:
            parts.append(stream.read(room + 1))
        room -= len(parts[-1])
        if room < 0:
            raise InputError(f"The files hold over {MAX_STREAM_BYTES >> 20} MiB. Decode fewer at a time.")
    return b"".join(parts)


def _merged(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in spans:
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last))
        else:
            merged.append((first, last))
    return merged
