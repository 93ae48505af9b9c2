"""The effects of a group of files, gathered so that one commit makes them all durable."""

from __future__ import annotations

import time
import zlib
from datetime import datetime
from typing import Dict, Iterable, Mapping, Sequence, Tuple

import numpy as np

from kanfif_edge.daemon.journal import Result
from kanfif_edge.daemon.recorder import Key, Receipt, Recorder
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.times import format_time

_ROW_BYTES, _NUMBER_BYTES = 1000, 40
_Mark = Tuple[int, Dict[Key, Receipt], int, int, int]


class Batch:
    def __init__(self, journal: Recorder, worker: Worker) -> None:
        self.worker = worker
        self.results: list[Result] = []
        self.receipts: dict[Key, Receipt] = {}
        self.repeats = 0
        self.size = _ROW_BYTES  # about what the journal and its write-ahead log will grow by
        self.released: list[str] = []  # waiting files that are no longer needed
        self._journal = journal

    def mark(self) -> _Mark:
        return len(self.results), dict(self.receipts), self.repeats, self.size, len(self.released)

    def return_to(self, mark: _Mark) -> None:
        """Forgets what was added since `mark`."""
        results, self.receipts, self.repeats, self.size, released = mark
        del self.results[results:], self.released[released:]

    def receipt(self, key: Key) -> Receipt | None:
        return self.receipts.get(key) or self._journal.receipt(key)

    def is_repeat(self, key: Key, checksum: int, last_result: Key) -> bool:
        """Whether this input has already given a trusted result. Raises InputError if another has its key."""
        known = self.receipt(key)
        if known is None or known.checksum is None:
            return False
        if known.checksum != checksum:
            raise conflict(key, known)
        if known.held or (key not in self.receipts and self._journal.is_suspect(last_result)):
            return False
        self.repeats += 1
        return True

    def compute(
        self, keys: Sequence[Key], inputs: Arrays, flags: tuple[str, ...], context: Mapping[str, float]
    ) -> None:
        """Adds a result for each of the samples in `inputs`."""
        prediction, worker = self.worker.predict_twice(inputs), self.worker
        rows = zip(*(values.tolist() for values in prediction.values()))
        origin = worker.model_hash, worker.device, format_time(datetime(*time.gmtime()[:6]))
        self.size += _ROW_BYTES * len(keys) + _NUMBER_BYTES * sum(array.size for array in prediction.values())
        self.results += [
            Result(key, dict(zip(prediction, row)), flags + own, *origin, context)
            for key, row, own in zip(keys, rows, prediction.flags)
        ]


def conflict(key: Key, known: Receipt) -> InputError:
    return InputError(
        f"{known.name} came earlier for {', '.join(key)} with other values, and the first stands. "
        "If this file is not a second version of that one, give it a name or time of its own."
    )


def checksum_of(arrays: Iterable[np.ndarray]) -> int:
    """Of the values that the model sees, so that one sample matches itself in any file form."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array, np.float32).data, checksum)
    return checksum
