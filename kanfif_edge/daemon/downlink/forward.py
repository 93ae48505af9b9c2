"""The board's side of store-and-forward: what goes down, and what moves the cursor."""

from __future__ import annotations

import re
from typing import BinaryIO, Iterable

from kanfif_edge.daemon.downlink.packets import PacketWriter
from kanfif_edge.daemon.downlink.records import Kind, Record, encode_record
from kanfif_edge.daemon.journal import Journal, Result
from kanfif_edge.errors import CheckError, InputError


def write_packets(results: Iterable[Result], after: int, kind: Kind, apid: int, out: BinaryIO) -> None:
    """`results` are, in sequence, those that follow the sequence number `after`."""
    writer = PacketWriter(apid, first_count=after)
    for result in results:
        out.write(writer.pack(result.sequence, encode_record(Record(kind, after, result))))
        after = result.sequence


def acknowledge(journal: Journal, receipt: str) -> None:
    """`receipt` is FIRST-LAST, or LAST for every result up to it."""
    numbers = re.fullmatch(r"(?:([0-9]{1,18})-)?([0-9]{1,18})", receipt.strip())
    if not numbers or int(numbers[1] or 0) > int(numbers[2]):
        raise InputError(
            f"--ack is {receipt!r:.60}. Give the last sequence number received, "
            "or the range that `decode` prints."
        )
    first, last = int(numbers[1] or 0), int(numbers[2])
    oldest = next(journal.results(after=journal.acknowledged), None)
    if oldest and oldest.sequence < first:
        raise CheckError(
            f"Nothing was acknowledged: result {oldest.sequence} is still pending, and comes before {first}. "
            "Send the pending results again."
        )
    journal.acknowledge(last)
