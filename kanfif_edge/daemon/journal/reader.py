"""The journal as any process may use it: one result for each key, in the order that they must go down."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

from kanfif_edge.daemon.journal.copies import Copies
from kanfif_edge.daemon.journal.entries import (
    REVISED,
    SUSPECT,
    Event,
    Key,
    Receipt,
    Result,
    Signature,
    encode_key,
)
from kanfif_edge.daemon.journal.files import JOURNAL, NAMES, Files
from kanfif_edge.daemon.journal.schema import OWN
from kanfif_edge.errors import InputError

MOST_EVENTS = 1000
QUICK_BYTES = 8_000_000  # a journal of this size is verified in a moment
_EVENT_CHARACTERS = 500
_PAGE = 1000  # rows a query, so that a slow reader never holds back the daemon's checkpoints


class Journal:
    """Works with or without the daemon, and repairs the damage that it meets. Threads may share one."""

    def __init__(self, state: Path, mode: str = "ro") -> None:
        """`mode` is "ro", or "rw" to bring a journal of an earlier version up to date for writing."""
        self.path, self._files = state / JOURNAL, Files(state)
        self._copies = Copies(self._files, mode, self._note_repair)
        if not self.exists(state):
            self._create(state)
        self.signature = Signature.model_validate(self.note(OWN, "signature"))

    @staticmethod
    def exists(state: Path) -> bool:
        return any((state / name).exists() for name in NAMES)

    @property
    def fault(self) -> str:
        """Why only one copy is in use, or nothing."""
        return self._copies.fault

    @property
    def size_on_disk(self) -> int:
        return self._files.size_on_disk

    @property
    def acknowledged(self) -> int:
        """The cursor: the ground has every result up to this sequence number."""
        return self.note(OWN, "acknowledged", 0)

    @property
    def last_sequence(self) -> int:
        return self.note(OWN, "last_sequence", 0)

    def count(self, after: int = 0) -> int:
        return self._copies.query("SELECT count(*) FROM results WHERE sequence > ?", after)[0][0]

    def sequence_after(self, sequence: int) -> int | None:
        """That of the next result that the journal holds."""
        return self._copies.query("SELECT min(sequence) FROM results WHERE sequence > ?", sequence)[0][0]

    def result(self, key: Key) -> Result | None:
        return next(iter(self._select("key = ?", encode_key(key), 1)), None)

    def results(self, after: int = 0) -> Iterator[Result]:
        """In sequence. One that changes during the reading is left for the next reading."""
        last = self.last_sequence
        while True:
            page = self._select("sequence > ? AND sequence <= ? ORDER BY sequence", after, last, _PAGE)
            yield from page
            if len(page) < _PAGE:
                return
            after = page[-1].sequence

    def results_by_key(self) -> Iterator[Result]:
        """Every result once, in the order of the keys' text."""
        after = ""
        while True:
            page = self._select("key > ? ORDER BY key", after, _PAGE)
            yield from page
            if len(page) < _PAGE:
                return
            after = encode_key(page[-1].key)

    def results_between(self, first: Key, last: Key) -> list[Result]:
        return self._select("key BETWEEN ? AND ? ORDER BY key", encode_key(first), encode_key(last), -1)

    def latest(self, count: int) -> list[Result]:
        """Newest first."""
        return self._select("1 ORDER BY sequence DESC", count)

    def note(self, topic: str, name: str, default: Any = None) -> Any:
        rows = self._copies.query("SELECT value FROM notes WHERE topic = ? AND name = ?", topic, _plain(name))
        return json.loads(rows[0][0]) if rows else default

    def notes(self, topic: str) -> dict[str, Any]:
        rows = self._copies.query("SELECT name, value FROM notes WHERE topic = ? ORDER BY name", topic)
        return {json.loads(f'"{name}"'): json.loads(value) for name, value in rows}

    def events(self, count: int = MOST_EVENTS) -> list[Event]:
        """Newest first."""
        rows = self._copies.query("SELECT * FROM events ORDER BY number DESC LIMIT ?", count)
        return [
            Event(time, level, code, json.loads(text), number) for number, time, level, code, text, _ in rows
        ]

    def record(
        self,
        results: Iterable[Result] = (),
        receipts: Mapping[Key, Receipt | None] = {},
        notes: Mapping[tuple[str, str], Any] = {},
        events: Iterable[Event] = (),
    ) -> None:
        """All or nothing, and in both copies on the disk when this returns.

        Each entry replaces any other with its key, and None removes it. A note is a small JSON value under a
        topic and a name. A result that changes an earlier one's values gets the flag `revised`.
        """
        results, events = list(results), list(events)

        def work() -> None:
            self._put_results(results)
            self._put_receipts(receipts)
            self._put_notes(notes)
            self._put_events(events)

        self._copies.commit(work)

    def require_issued(self, sequence: int) -> None:
        last = self.last_sequence
        if not 0 <= sequence <= last:
            raise InputError(
                f"No result has had the sequence number {sequence}; the last is {last}. "
                "Acknowledge a number that the ground received."
            )

    def acknowledge(self, sequence: int) -> None:
        """Records that the ground has every result up to `sequence`. The cursor never moves back."""
        self.require_issued(sequence)
        self.change("acknowledged", lambda cursor: max(cursor or 0, sequence))

    def change(self, name: str, function: Callable[[Any], Any]) -> None:
        """Passes one of the journal's own notes through `function`, atomically, if that changes it."""
        now = self.note(OWN, name)
        if function(now) != now:
            self._copies.commit(lambda: self._put_notes({(OWN, name): function(self.note(OWN, name))}))

    def scrub(self) -> None:
        """Looks for damage in all of the journal, and repairs it, if that is quick."""
        if self.size_on_disk <= QUICK_BYTES:
            self._copies.scrub()

    def close(self) -> None:
        self._copies.close()

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _create(self, state: Path) -> None:
        raise InputError(f"{state} holds no {JOURNAL}. Name the folder given to `serve --state`.")

    def _note_repair(self, news: str) -> None:
        self.record(events=[Event.now("warning", "journal_repaired", news)])

    def _select(self, clause: str, *values: object) -> list[Result]:
        rows = self._copies.query(f"SELECT * FROM results WHERE {clause} LIMIT ?", *values)
        return [
            Result(
                tuple(json.loads(key)),
                json.loads(outputs),
                (*json.loads(flags), *[SUSPECT] * suspect),
                model_hash,
                device,
                computed_at,
                json.loads(context),
                sequence,
            )
            for sequence, key, outputs, flags, model_hash, device, computed_at, context, suspect, _ in rows
        ]

    def _put_results(self, results: Sequence[Result]) -> None:
        if not results:
            return
        last, rows = self.last_sequence, []
        keys = [encode_key(result.key) for result in results]
        earlier = self._values_of(keys)
        for sequence, (key, result) in enumerate(zip(keys, results), last + 1):
            outputs, context = json.dumps(result.outputs), json.dumps(result.context)
            flags = [flag for flag in result.flags if flag != SUSPECT]
            if key in earlier and REVISED not in flags:
                *values, old_flags = earlier[key]
                flags += [REVISED] * (values != [outputs, context] or REVISED in json.loads(old_flags))
            origin, suspect = (result.model_hash, result.device, result.computed_at), SUSPECT in result.flags
            rows.append((sequence, key, outputs, json.dumps(flags), *map(str, origin), context, int(suspect)))
        self._copies.put("results", rows)
        self._put_notes({(OWN, "last_sequence"): last + len(rows)})

    def _values_of(self, keys: Sequence[str]) -> dict[str, list[str]]:
        found, most = {}, 999  # old SQLites take no more values in a statement
        for start in range(0, len(keys), most):
            some = keys[start : start + most]
            statement = (
                f"SELECT key, outputs, context, flags FROM results WHERE key IN ({','.join('?' * len(some))})"
            )
            found.update({key: values for key, *values in self._copies.query(statement, *some)})
        return found

    def _put_receipts(self, receipts: Mapping[Key, Receipt | None]) -> None:
        rows = []
        for key, receipt in receipts.items():
            if receipt is None:
                self._copies.query("DELETE FROM receipts WHERE key = ?", encode_key(key))
            else:
                name, history, checksum, held, model = receipt
                texts = encode_key(key), json.dumps(name), json.dumps(history)
                rows.append(
                    (*texts, None if checksum is None else int(checksum), held and json.dumps(held), model)
                )
        self._copies.put("receipts", rows)

    def _put_notes(self, notes: Mapping[tuple[str, str], Any]) -> None:
        rows = []
        for (topic, name), value in notes.items():
            if value is None:
                self._copies.query("DELETE FROM notes WHERE topic = ? AND name = ?", topic, _plain(name))
            else:
                rows.append((topic, _plain(name), json.dumps(value)))
        self._copies.put("notes", rows)

    def _put_events(self, events: Sequence[Event]) -> None:
        if not events:
            return
        last = self._copies.query("SELECT coalesce(max(number), 0) FROM events")[0][0]
        rows = [
            (number, *map(str, event[:3]), json.dumps(event.text[:_EVENT_CHARACTERS]))
            for number, event in enumerate(events, last + 1)
        ]
        self._copies.put("events", rows)
        self._copies.query("DELETE FROM events WHERE number <= ?", last + len(rows) - MOST_EVENTS)


def _plain(name: str) -> str:
    """In ASCII, since SQLite refuses the lone surrogates of a file name that is not UTF-8."""
    return json.dumps(name)[1:-1]
