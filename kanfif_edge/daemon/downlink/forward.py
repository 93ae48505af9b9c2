"""The board's side of store-and-forward: what goes down, in what order, and what moves the cursor."""

from __future__ import annotations

import logging
import re
from itertools import chain, islice
from typing import BinaryIO, Iterable, Iterator

from kanfif_edge.daemon.downlink.housekeeping import Housekeeping, encode_housekeeping
from kanfif_edge.daemon.downlink.packets import PacketWriter
from kanfif_edge.daemon.downlink.records import Kind, Record, encode_record
from kanfif_edge.daemon.downlink.spans import Spans, merged
from kanfif_edge.daemon.journal import OWN, Journal, JournalError, Key, Result
from kanfif_edge.errors import CheckError, InputError

# The journal's notes of what has left it: in sequence, as for the ground, or only in a listing by key.
_SENT, _LISTED = "sent", "listed"

_log = logging.getLogger(__name__)


def in_sequence(journal: Journal, after: int) -> Iterator[Record]:
    for result in journal.results(after):
        yield Record(after, result)
        after = result.sequence


def newest_first(journal: Journal, after: int, limit: int | None) -> Iterator[Record]:
    """Each series' newest result by its own time, the most recent first, and then the rest in sequence."""
    if journal.signature.key_columns[-1] != "time":
        raise InputError(f"{journal.signature.task} results have no times. Leave out --newest-first.")
    series: dict[Key, Record] = {}
    for record in in_sequence(journal, after):
        key = record.result.key
        if key >= series.get(key[:-1], record).result.key:
            series[key[:-1]] = record
    newest = sorted(series.values(), key=lambda record: record.result.key[-1], reverse=True)[:limit]
    chosen = {record.result.sequence for record in newest}

    def others() -> Iterator[Record]:
        return (record for record in in_sequence(journal, after) if record.result.sequence not in chosen)

    room = None if limit is None else limit - len(newest)
    left_out = None if room is None else next(islice(others(), room, None), None)
    if left_out:
        newest = [each._replace(is_ahead=each.result.sequence > left_out.result.sequence) for each in newest]
    return chain(newest, islice(others(), room))


def write_packets(
    entries: Iterable[Record | Housekeeping], kind: Kind | None, apid: int, first_count: int, out: BinaryIO
) -> None:
    writer = PacketWriter(apid, first_count)
    for entry in entries:
        if isinstance(entry, Housekeeping):
            out.write(writer.pack(entry.last_sequence, encode_housekeeping(kind, entry)))
        else:
            assert kind
            out.write(writer.pack(entry.result.sequence, encode_record(kind, entry)))


class Export:
    """Keeps track of the results that an export holds, since no others may be acknowledged."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._note = journal, _SENT
        self._spans: Spans = []

    def of(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if not self._spans or self._spans[-1][1] != record.previous:
                self._spans.append([record.previous + 1, 0])
            self._spans[-1][1] = record.result.sequence
            yield record

    def of_everything(self) -> Iterator[Result]:
        """Every result, in the order of the keys."""
        self._note, self._spans = _LISTED, [[0, self._journal.last_sequence]]
        return self._journal.results_by_key()

    def note_done(self) -> None:
        """Call it once the export has been written, or its reader has stopped."""
        cursor = self._journal.acknowledged
        if all(last <= cursor for _, last in self._spans):
            return
        try:
            self._journal.change(
                self._note, lambda spans: merged([[0, cursor], *self._spans, *(spans or ())])
            )
        except JournalError as error:
            if self._note == _SENT:
                _log.warning("The export is whole, but --ack will not know that it was made. %s", error)


def acknowledge(journal: Journal, receipt: str) -> None:
    """`receipt` is FIRST-LAST, as `decode` prints it, or LAST for every result up to it."""
    numbers = re.fullmatch(r"(?:([0-9]{1,18})-)?([0-9]{1,18})", receipt.strip())
    if not numbers or int(numbers[1] or 0) > int(numbers[2]):
        raise InputError(
            f"--ack is {receipt!r:.60}. Give the last sequence number received, "
            "or the range that `decode` prints."
        )
    first, last, cursor = int(numbers[1] or 0), int(numbers[2]), journal.acknowledged
    journal.require_issued(last)
    oldest = journal.sequence_after(cursor)
    if oldest and oldest < first:
        raise CheckError(
            f"Nothing was acknowledged: result {oldest} is still pending, and comes before {first}. "
            "Send the pending results again."
        )
    notes = (_SENT,) if numbers[1] else (_SENT, _LISTED)
    exported = merged([[0, cursor], *(span for note in notes for span in journal.note(OWN, note, ()))])
    for (_, end), (start, _) in zip(exported, [*exported[1:], [last + 1, 0]]):
        unsent = journal.sequence_after(end)
        if unsent and unsent < min(start, last + 1):
            raise CheckError(
                f"Nothing was acknowledged: result {unsent} has never been exported, so the ground cannot "
                "have it. Check the numbers, or export it with --pending as the daemon's user."
            )
    journal.acknowledge(last)
