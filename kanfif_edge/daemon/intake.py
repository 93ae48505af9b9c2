"""What a file contributes. Most tasks' files stand alone; storms.py adds history for cyclones."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from kanfif_edge.daemon.batch import Batch, checksum_of
from kanfif_edge.daemon.config import InboxConfig
from kanfif_edge.daemon.recorder import Key, Receipt, Recorder
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Skipped, Task


class Intake:
    def __init__(self, task: Task, journal: Recorder, config: InboxConfig) -> None:
        self._task, self._journal, self._config = task, journal, config

    def order(self, path: Path) -> str:
        """Files are taken in the order of this text."""
        return path.name

    def take(self, path: Path, batch: Batch) -> str | None:
        """Adds the file's effects to `batch`, or raises InputError. If it must wait, names its place."""
        (item,) = self._task.scan(path).entries
        if isinstance(item, Skipped):
            raise InputError(item.reason)
        inputs = item.read()
        count = len(next(iter(inputs.values())))
        if count > self._config.max_rows:
            raise InputError(
                f"It holds {count:,} samples, over the limit of {self._config.max_rows:,}. Split it."
            )
        is_whole = len(item.key) == len(self._task.key_columns)
        keys = [item.key] if is_whole else [(*item.key, str(row)) for row in range(count)]
        checksum = checksum_of(inputs.values())
        if not batch.is_repeat(item.key, checksum, keys[-1]):
            batch.compute(keys, inputs, item.flags, {})
            batch.receipts[item.key] = Receipt(path.name, (), checksum)
        return None

    def salvage(self, path: Path, batch: Batch, was_waiting: bool) -> None:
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
