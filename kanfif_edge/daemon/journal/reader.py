"""journal.sqlite: one result for each key, in the order that they must go down."""

from __future__ import annotations

import json
import sqlite3
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, Mapping, NamedTuple, Sequence, Tuple

from kanfif_edge.errors import InputError, KanfifError
from kanfif_edge.files.settings import Format, Settings
from kanfif_edge.tasks.base import Task

FORMAT = Format()  # a migration takes the open database
JOURNAL = "journal.sqlite"
SUSPECT = "suspect"
RESULT_COLUMNS = "key, outputs, flags, model_hash, device, computed_at, context, suspect"

_PAGE = 1000  # rows a query, so that a slow reader never holds back the daemon's checkpoints


class JournalError(KanfifError):
    """The journal cannot be read or written."""


class Signature(Settings):
    """What every model of one state folder has in common. Shapes leave out the batch axis."""

    task: str
    key_columns: Tuple[str, ...]
    inputs: Dict[str, Tuple[int, ...]]
    outputs: Dict[str, Tuple[int, ...]]

    @classmethod
    def of(cls, task: Task) -> Signature:
        return cls(
            task=task.name, key_columns=task.key_columns, inputs=dict(task.inputs), outputs=dict(task.outputs)
        )


class Result(NamedTuple):
    key: tuple[str, ...]  # the values of the signature's `key_columns`
    outputs: Mapping[str, Any]  # numbers, or nested lists of them
    flags: tuple[str, ...]
    model_hash: str
    device: str
    computed_at: str  # by the board's clock, which nothing relies on
    context: Mapping[str, float] = {}  # what the intake knew of the input, such as a position
    sequence: int = 0  # rises from 1, with gaps; a result that changes takes a new one


def encode_key(key: Sequence[str]) -> str:
    return json.dumps(list(key))


class Journal:
    """Reads and acknowledges results, whether or not the daemon is running. Threads may share one."""

    def __init__(self, state: Path, mode: str = "ro") -> None:
        """`mode` is "ro", or "rw" for `acknowledge`."""
        self.path = state / JOURNAL
        if mode != "rwc" and not self.path.is_file():
            raise InputError(f"{state} holds no {JOURNAL}. Name the folder given to `serve --state`.")
        self._lock = threading.RLock()
        with self._explained():
            address = f"{self.path.resolve().as_uri()}?mode={mode}"
            self._database = sqlite3.connect(
                address, timeout=30, isolation_level=None, check_same_thread=False, uri=True
            )
        version = self._value("PRAGMA user_version")
        self._query("PRAGMA synchronous = FULL")
        if version:
            self._upgrade(version)
        else:
            self._create()
        self.signature = Signature.model_validate_json(self._value("SELECT signature FROM journal"))

    @property
    def acknowledged(self) -> int:
        """The cursor: the ground has every result up to this sequence number."""
        return self._value("SELECT acknowledged FROM journal")

    @property
    def last_sequence(self) -> int:
        return self._value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'results'")

    def count(self, after: int = 0) -> int:
        return self._value("SELECT count(*) FROM results WHERE sequence > ?", after)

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

    def latest(self, count: int) -> list[Result]:
        """Newest first."""
        return self._select("1 ORDER BY sequence DESC", count)

    def acknowledge(self, sequence: int) -> None:
        """Records that the ground has every result up to `sequence`. The cursor never moves back."""
        last = self.last_sequence
        if not 0 <= sequence <= last:
            raise InputError(
                f"No result has had the sequence number {sequence}; the last is {last}. "
                "Acknowledge a number that the ground received."
            )
        self._query("UPDATE journal SET acknowledged = max(acknowledged, ?)", sequence)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _upgrade(self, version: int) -> None:
        FORMAT.check(version, self.path)

    def _create(self) -> None:
        raise JournalError(f"{self.path} is not a journal yet. Start `kanfif-edge serve` on its folder.")

    def _select(self, clause: str, *values: object) -> list[Result]:
        rows = self._query(f"SELECT sequence, {RESULT_COLUMNS} FROM results WHERE {clause} LIMIT ?", *values)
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
            for sequence, key, outputs, flags, model_hash, device, computed_at, context, suspect in rows
        ]

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._database.execute(statement, values).fetchall()

    def _value(self, statement: str, *values: object) -> Any:
        return self._query(statement, *values)[0][0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise JournalError(
                f"Cannot use {self.path}: {error}. Check the disk's free space and the folder's permissions."
            ) from None
        except sqlite3.DatabaseError as error:
            raise JournalError(
                f"{self.path} is damaged ({error}). Move it away; `sqlite3 FILE .recover` can save its rows."
            ) from None
