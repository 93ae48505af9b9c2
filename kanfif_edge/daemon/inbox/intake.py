"""What a file contributes. Here each stands alone; a family whose files need each other has a subclass."""

from __future__ import annotations

from pathlib import Path
from typing import AbstractSet, NamedTuple, Sequence

from kanfif_edge.daemon.config import InboxConfig
from kanfif_edge.daemon.inbox.transaction import WITHDRAWN, Transaction, checksum_of
from kanfif_edge.daemon.journal import REVISED, Receipt, Recorder
from kanfif_edge.daemon.status import Problem
from kanfif_edge.errors import InputError
from kanfif_edge.files.names import name_of
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.table import TABLE_SUFFIXES
from kanfif_edge.tasks.base import Skipped


class Survey(NamedTuple):
    """What the files in waiting/ are waiting for."""

    openings: AbstractSet[str] = frozenset()  # they begin a series, and so probably wait for nothing
    problems: Sequence[Problem] = ()  # of the kind "storm"
    due_soon: AbstractSet[str] = frozenset()  # they can do without what they lack, if it does not come soon


class Intake:
    suffixes: tuple[str, ...] = (".npy", ".npz", ".nc", *TABLE_SUFFIXES, *PICTURE_SUFFIXES)

    def __init__(self, journal: Recorder, config: InboxConfig) -> None:
        self._journal, self._config = journal, config

    def order(self, path: Path) -> str:
        """Files are taken in the order of this text, then as they were written. If it raises, last."""
        return path.name

    def holds_up(self, path: Path) -> bool:
        """Whether the files after it should wait a moment while it is being written."""
        return False

    def is_read_whole(self, path: Path) -> bool:
        """Whether `max_file_mb` applies."""
        return True

    def take(self, path: Path, transaction: Transaction) -> str | None:
        """Adds the file's effects, or raises InputError. If it must wait, returns its name in waiting/."""
        (item,) = transaction.task.scan(path).entries
        if isinstance(item, Skipped):
            raise InputError(item.reason)
        inputs, name = item.read(), name_of(path)
        rows = len(next(iter(inputs.values())))
        if rows > self._config.max_rows:
            raise InputError(
                f"It holds {rows:,} samples, over the limit of {self._config.max_rows:,}. Split it."
            )
        key = tuple(name if part == path.name else part for part in item.key)
        is_whole = len(key) == len(transaction.task.key_columns)
        keys = [key] if is_whole else [(*key, str(row)) for row in range(rows)]
        checksum, known = checksum_of(inputs.values()), transaction.receipt(key)
        if known and transaction.is_repeat(key, checksum, keys[-1]):
            return None
        is_changed = known is not None and (known.checksum, known.model) != (checksum, transaction.model_hash)
        transaction.add_job(keys, inputs, item.flags + (REVISED,) * is_changed, {})
        if known and known.checksum != checksum:
            transaction.note_revision(name, known)
        if not is_whole and (not known or known.checksum != checksum):  # results can outlast their receipt
            self._make_way(name, rows, transaction)
        transaction.receipts[key] = Receipt(name, (), checksum, None, transaction.model_hash)
        return None

    def salvage(self, path: Path, transaction: Transaction, was_waiting: bool) -> None:
        """Adds what a file that gives no result still contributes."""

    def survey(self) -> Survey:
        """Called at the start, and soon after each change."""
        return Survey()

    def must_wait(self, path: Path) -> bool:
        """Whether a file in the waiting folder is rightly there."""
        return False

    def _make_way(self, name: str, rows: int, transaction: Transaction) -> None:
        """For a file with an earlier one's name, which may be a correction or another input altogether."""
        found = self._journal.results_between((name, ""), (name, "~"))
        earlier = [result for result in found if WITHDRAWN not in result.flags]
        if not earlier:
            return
        earlier.sort(key=lambda result: int(result.key[-1]))
        cursor, former_name = self._journal.acknowledged, f"{name}~{earlier[0].sequence}"
        for result in earlier:
            if result.sequence > cursor:
                transaction.keep(result._replace(key=(former_name, result.key[-1])))
            if int(result.key[-1]) >= rows:
                transaction.outdate(result.key, WITHDRAWN)
