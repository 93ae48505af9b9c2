"""One copy of the journal: its tables, its migrations, and how to tell that it is whole.

Every row ends in its own CRC-32, and triggers keep the sum of them all in the table `seal`. So a row that
changes, vanishes or comes back from an earlier state shows, without the other copy.
"""

from __future__ import annotations

import json
import sqlite3
import zlib
from contextlib import closing
from functools import lru_cache
from typing import Any, Iterable, List, Sequence

import numpy as np
from pydantic import TypeAdapter

from kanfif_edge.daemon.journal.entries import Signature
from kanfif_edge.files.settings import Format
from kanfif_edge.tasks.times import parse_time

OWN = "journal"  # the topic of the notes that hold the signature, the cursor and the like

_TABLES = {
    "results": "sequence INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, outputs, flags, model_hash, device, "
    "computed_at, context, suspect, crc",
    "receipts": "key TEXT NOT NULL UNIQUE, name, track, checksum, held, model, crc",
    "notes": "topic TEXT NOT NULL, name TEXT NOT NULL, value, crc, UNIQUE (topic, name)",
    "events": "number INTEGER PRIMARY KEY, time, severity, code, text, crc",
}
_OUTLINE = "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE tbl_name NOT LIKE 'sqlite%' ORDER BY 2"
_OLD_CONTEXT = {"lat", "lon", "t", "pre_category", "pressure"}  # of a result with a track, in version 1
SEAL = "SELECT commits, total FROM seal"


class DamageError(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice."""


def sealed(row: Sequence[Any]) -> tuple[Any, ...]:
    """The row, with its CRC."""
    return (*row, zlib.crc32(ascii(tuple(row)).encode()))


def replacing(table: str, row: Sequence[Any]) -> str:
    """The statement that stores sealed rows like this one."""
    return f"REPLACE INTO {table} VALUES ({','.join('?' * len(row))})"


def count_commit(database: sqlite3.Connection) -> None:
    """Ends a transaction's changes. Any made by other means leave the seal with a wrong CRC."""
    for commits, total in database.execute(SEAL).fetchall():
        if not isinstance(commits, int):
            raise DamageError("its seal is broken")
        database.execute("UPDATE seal SET commits = ?, total = ?, crc = ?", sealed((commits + 1, total)))


def create(database: sqlite3.Connection, own: dict[str, Any]) -> None:
    """Makes the tables, with the journal's `own` notes."""
    database.execute("CREATE TABLE seal (commits, total, crc)")
    database.execute("INSERT INTO seal VALUES (0, 0, 0)")
    for table, columns in _TABLES.items():
        database.execute(f"CREATE TABLE {table} ({columns})")
        for action, change in (("INSERT", "+ NEW.crc"), ("DELETE", "- OLD.crc")):
            database.execute(
                f"CREATE TRIGGER {table}_{action.lower()} AFTER {action} ON {table} "
                f"BEGIN UPDATE seal SET total = total {change}; END"
            )
    database.execute("CREATE INDEX waiting ON receipts (held) WHERE held IS NOT NULL")
    _fill(database, "notes", ((OWN, name, json.dumps(value)) for name, value in own.items()))
    database.execute(f"PRAGMA user_version = {FORMAT.version}")
    count_commit(database)


def verify(database: sqlite3.Connection) -> tuple[int, int]:
    """Reads all of a copy, and returns its seal: commits and total. Raises sqlite3.Error if it is damaged."""
    database.execute("BEGIN")
    try:
        if version_of(database) != FORMAT.version or database.execute(_OUTLINE).fetchall() != _outline():
            raise DamageError("its tables are not a journal's")
        _check_structure(database)
        total = 0
        for table in _TABLES:
            for row in database.execute(f"SELECT * FROM {table}"):
                if sealed(row[:-1]) != row:
                    raise DamageError(f"one of its {table} fails its checksum")
                total += row[-1]
        seal = database.execute("SELECT * FROM seal").fetchall()
        if not seal or seal != [sealed((seal[0][0], total))]:
            raise DamageError("its rows are not those that were committed")
        return seal[0][:-1]
    finally:
        database.rollback()


def version_of(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchall()[0][0]


def _check_structure(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise DamageError("it fails SQLite's integrity check")


@lru_cache(maxsize=None)
def _outline() -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as database:
        create(database, {})
        return database.execute(_OUTLINE).fetchall()


def _fill(database: sqlite3.Connection, table: str, rows: Iterable[Sequence[Any]]) -> None:
    for row in map(sealed, rows):
        database.execute(replacing(table, row), row)


def _check_old_rows(database: sqlite3.Connection, signature: Signature) -> None:
    """Raises ValueError or TypeError for a row of version 1 that its daemon cannot have written."""
    texts, numbers = TypeAdapter(List[str]), TypeAdapter(List[float])
    has_time = signature.key_columns[-1:] == ("time",)
    for _, key, outputs, flags, model, device, computed_at, context, suspect in database.execute(
        "SELECT * FROM old_results"
    ):
        key, outputs, context = json.loads(key), dict(json.loads(outputs)), dict(json.loads(context))
        texts.validate_python([*key, *json.loads(flags), device, computed_at], strict=True)
        numbers.validate_python(list(context.values()), strict=True)
        if has_time:
            parse_time(key[-1])
        if not (
            len(key) == len(signature.key_columns)
            and {name: np.shape(np.float32(value)) for name, value in outputs.items()} == signature.outputs
            and context.keys() == (_OLD_CONTEXT if "track" in signature.inputs and has_time else set())
            and abs(context.get("lat", 0)) <= 90
            and bytes.fromhex(model)
            and suspect in (0, 1)
        ):
            raise ValueError(key)


def add_flag(database: sqlite3.Connection, flag: str, model_hash: str) -> None:
    """To every result of one model, each in its place in the sequence. Within a transaction."""
    rows = database.execute("SELECT * FROM results WHERE model_hash = ?", (model_hash,)).fetchall()
    database.execute("DELETE FROM results WHERE model_hash = ?", (model_hash,))
    flagged = ((*row[:3], json.dumps([*json.loads(row[3]), flag]), *row[4:-1]) for row in rows)
    _fill(database, "results", flagged)
    count_commit(database)


def _add_seals(database: sqlite3.Connection) -> sqlite3.Connection:
    """Version 1 had no checksums, notes or events, and did not record models in receipts, or exports."""
    _check_structure(database)
    for table in ("results", "receipts"):
        database.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    try:
        ((signature, acknowledged, checked),) = database.execute("SELECT * FROM journal").fetchall()
        ((last,),) = database.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchall()
        own = {"signature": json.loads(signature), "acknowledged": int(acknowledged), "checked": int(checked)}
        _check_old_rows(database, Signature.model_validate(own["signature"]))
    except (ValueError, TypeError):
        raise DamageError("some of its rows cannot be read") from None
    create(database, {**own, "last_sequence": last, "sent": [[0, last]]})
    _fill(database, "results", database.execute("SELECT * FROM old_results"))
    # A receipt's key is its results' key, or the start of theirs.
    receipts = database.execute(
        "SELECT *, (SELECT model_hash FROM old_results WHERE key BETWEEN rtrim(receipt.key, ']') "
        "AND receipt.key) FROM old_receipts AS receipt ORDER BY rowid"
    )
    rows = ((*start, held and json.dumps(held), model or "") for *start, held, model in receipts)
    _fill(database, "receipts", rows)
    for table in ("old_results", "old_receipts", "journal"):
        database.execute(f"DROP TABLE {table}")
    count_commit(database)
    return database


FORMAT = Format(_add_seals)  # a migration takes the open database, inside a transaction
