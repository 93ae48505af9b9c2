"""What a file contributes. Here each stands alone; a family whose files need each other has a subclass."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from kanfif_edge.daemon.config import InboxConfig
from kanfif_edge.daemon.inbox.transaction import Transaction, checksum_of
from kanfif_edge.daemon.journal import Key, Receipt, Recorder
from kanfif_edge.errors import InputError
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.table import TABLE_SUFFIXES
from kanfif_edge.tasks.base import Skipped


class Intake:
    suffixes: tuple[str, ...] = (".npy", ".npz", ".nc", *TABLE_SUFFIXES, *PICTURE_SUFFIXES)

    def __init__(self, journal: Recorder, config: InboxConfig) -> None:
        self._journal, self._config = journal, config

    def order(self, path: Path) -> str:
        """Files are taken in the order of this text."""
        return path.name

    def take(self, path: Path, transaction: Transaction) -> str | None:
        """Adds the file's effects, or raises InputError. If it must wait, returns its name in waiting/."""
        (item,) = transaction.task.scan(path).entries
        if isinstance(item, Skipped):
            raise InputError(item.reason)
        inputs = item.read()
        count = len(next(iter(inputs.values())))
        if count > self._config.max_rows:
            raise InputError(
                f"It holds {count:,} samples, over the limit of {self._config.max_rows:,}. Split it."
            )
        is_whole = len(item.key) == len(transaction.task.key_columns)
        keys = [item.key] if is_whole else [(*item.key, str(row)) for row in range(count)]
        checksum = checksum_of(inputs.values())
        if not transaction.is_repeat(item.key, checksum, keys[-1]):
            transaction.add_job(keys, inputs, item.flags, {})
            transaction.receipts[item.key] = Receipt(path.name, (), checksum)
        return None

    def salvage(self, path: Path, transaction: Transaction, was_waiting: bool) -> None:
        """Adds what a file on its way to quarantine still contributes."""

    def unblocked_by(self, keys: Iterable[Key]) -> set[str]:
        """The waiting files for which these new receipts were the last that they lacked."""
        return set()

    def openings(self) -> set[str]:
        """The waiting files that begin a series, and so are probably waiting for nothing."""
        return set()

    def must_wait(self, path: Path) -> bool:
        """Whether a file in the waiting folder is rightly there."""
        return False
