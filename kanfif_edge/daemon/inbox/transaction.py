"""The effects of a group of files, gathered so that one commit makes them all durable."""

from __future__ import annotations

import time
import zlib
from datetime import datetime
from typing import Dict, Iterable, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from kanfif_edge.daemon.journal import Key, Receipt, Recorder, Result
from kanfif_edge.errors import InputError
from kanfif_edge.runtime.encoding import Encoded
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Arrays, Prediction
from kanfif_edge.tasks.times import format_time

_ROW_BYTES, _NUMBER_BYTES = 1000, 40
_Mark = Tuple[int, Dict[Key, Receipt], int, int, int]


class Job(NamedTuple):
    """Samples that are to be computed, and what their results will carry."""

    keys: Sequence[Key]  # one for each sample
    samples: Encoded
    flags: Tuple[str, ...]
    context: Mapping[str, float]


class Transaction:
    """An intake adds jobs and receipts. Nothing here calls the device or writes."""

    def __init__(self, journal: Recorder, model: Model) -> None:
        self.task = model.task  # that of the model now in service
        self.jobs: list[Job] = []
        self.receipts: dict[Key, Receipt] = {}
        self.repeats = 0
        self.size = _ROW_BYTES  # about what the journal and its write-ahead log will grow by
        self.released: list[str] = []  # waiting files that are no longer needed
        self._journal, self._model = journal, model
        numbers = sum(int(np.prod(shape)) for shape in model.task.outputs.values())
        self._result_bytes = _ROW_BYTES + _NUMBER_BYTES * numbers

    @property
    def sample_bytes(self) -> int:
        return sum(feed.nbytes for job in self.jobs for feed in job.samples.feeds)

    def mark(self) -> _Mark:
        return len(self.jobs), dict(self.receipts), self.repeats, self.size, len(self.released)

    def return_to(self, mark: _Mark) -> None:
        """Forgets what was added since `mark`."""
        jobs, self.receipts, self.repeats, self.size, released = mark
        del self.jobs[jobs:], self.released[released:]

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

    def add_job(
        self, keys: Sequence[Key], inputs: Arrays, flags: tuple[str, ...], context: Mapping[str, float]
    ) -> None:
        """Asks for a result for each sample in `inputs`. Raises InputError if the model refuses them."""
        self.jobs.append(Job(keys, Encoded(*self._model.encoder.encode(inputs)), flags, context))
        self.size += self._result_bytes * len(keys)

    def results(self, predictions: Sequence[Prediction]) -> list[Result]:
        """The journal's rows, from each job's prediction."""
        origin = self._model.model_hash, self._model.device, format_time(datetime(*time.gmtime()[:6]))
        results = []
        for job, prediction in zip(self.jobs, predictions):
            rows = zip(*(values.tolist() for values in prediction.values()))
            results += [
                Result(key, dict(zip(prediction, row)), job.flags + own, *origin, job.context)
                for key, row, own in zip(job.keys, rows, prediction.flags)
            ]
        return results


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
