"""The effects of a group of files, gathered so that one commit makes them all durable."""

from __future__ import annotations

from copy import copy
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from zlib_ng import zlib_ng

from kanfif_edge.daemon.journal import SUSPECT, Key, Receipt, Recorder, Result
from kanfif_edge.daemon.journal.entries import time_now
from kanfif_edge.daemon.status import Health
from kanfif_edge.runtime.encoding import Encoded
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Arrays, Prediction

# Flags for a stored result that a later file has outdated, and that could not be computed again.
HISTORY_REVISED, WITHDRAWN = "history_revised", "withdrawn"
SUPERSEDED = "superseded"

_DOUBTS = frozenset([SUSPECT, HISTORY_REVISED, WITHDRAWN])
_ROW_BYTES, _NUMBER_BYTES = 2000, 80  # in the journal's two copies and their write-ahead logs


class Job(NamedTuple):
    """Samples that are to be computed, and what their results will carry."""

    keys: Sequence[Key]  # one for each sample
    flags: Tuple[str, ...]
    context: Mapping[str, Any]
    follow: Optional[Callable[[Prediction], Prediction]]


class Transaction:
    """An intake adds jobs, receipts and notes. Nothing here calls the device or writes."""

    def __init__(self, journal: Recorder, model: Model, on_accept: Callable[[Arrays], None]) -> None:
        self.task, self.model_hash = model.task, model.model_hash  # of the model now in service
        self.jobs: list[Job] = []
        self.unsent: list[Encoded] = []  # the samples of the last jobs, until they go to the device
        self.receipts: dict[Key, Receipt] = {}
        self.notes: dict[tuple[str, str], Any] = {}  # by topic and name; None removes one
        self.outdated: dict[Key, str] = {}  # earlier results, and the flag that each gets
        self.superseded: list[Result] = []  # earlier results, under the keys that they move to
        self.repeats = 0
        self.size = _ROW_BYTES  # about what the journal will grow by
        self.due: list[str] = []  # waiting files to take again
        self.released: list[str] = []  # waiting files that are no longer needed
        self.kept: dict[Path, str] = {}  # files that may be needed again, and their names in recent/
        self.on_commit: list[Callable[[Health], None]] = []
        self._journal, self._model, self._on_accept = journal, model, on_accept
        numbers = sum(int(np.prod(shape)) for shape in journal.signature.outputs.values())
        self._result_bytes = _ROW_BYTES + _NUMBER_BYTES * numbers

    def mark(self) -> dict[str, Any]:
        return {name: copy(value) for name, value in vars(self).items() if type(value) in (list, dict, int)}

    def return_to(self, mark: dict[str, Any]) -> None:
        """Forgets what was added since `mark`."""
        vars(self).update(mark)

    def receipt(self, key: Key) -> Receipt | None:
        return self.receipts.get(key) or self._journal.receipt(key)

    def receipts_between(self, first: Key, last: Key) -> dict[Key, Receipt]:
        pending = {key: receipt for key, receipt in self.receipts.items() if first <= key <= last}
        return {**self._journal.receipts_between(first, last), **pending}

    def note(self, topic: str, name: str, default: Any = None) -> Any:
        value = self.notes[topic, name] if (topic, name) in self.notes else self._journal.note(topic, name)
        return default if value is None else value

    def is_repeat(self, key: Key, checksum: int, last_result: Key) -> bool:
        """Whether this model has already given a sound result for these values."""
        known = self.receipt(key)
        if not known or known.held or (known.checksum, known.model) != (checksum, self.model_hash):
            return False
        result = None if key in self.receipts else self._journal.result(last_result)
        if last_result in self.outdated or (result and _DOUBTS.intersection(result.flags)):
            return False
        self.repeats += 1
        return True

    def add_job(
        self,
        keys: Sequence[Key],
        inputs: Arrays,
        flags: tuple[str, ...],
        context: Mapping[str, Any],
        follow: Callable[[Prediction], Prediction] | None = None,
    ) -> None:
        """Asks for a result for each sample in `inputs`. Raises InputError if the model refuses them.

        `follow` turns the prediction into the result. Jobs follow in order, and may add notes.
        """
        self.unsent.append(Encoded(*self._model.encoder.encode(inputs)))
        self.jobs.append(Job(keys, flags, context, follow))
        self.size += self._result_bytes * len(keys)
        for key in self.outdated.keys() & keys if self.outdated else ():
            del self.outdated[key]
        self._on_accept(inputs)

    def outdate(self, key: Key, flag: str) -> None:
        """Sends the result under `key`, if there is one, down again with `flag`."""
        self.outdated[key] = flag
        self.size += self._result_bytes

    def keep(self, result: Result) -> None:
        """Stores an earlier result under a new key, since another takes its own before it has gone down."""
        self.superseded.append(result._replace(flags=(*result.flags, SUPERSEDED)))
        self.size += self._result_bytes

    def note_revision(self, name: str, earlier: Receipt) -> None:
        """Puts on record that the file `name` has other values than the one that had its key."""
        news = f"{name} replaces " + ("its earlier version." if earlier.name == name else f"{earlier.name}.")
        self.on_commit.append(lambda health: health.event("file", news))

    def results(self, predictions: Sequence[Prediction]) -> list[Result]:
        """The journal's rows: those superseded, those of each job's prediction, and those outdated."""
        origin = self.model_hash, self._model.device, time_now()
        results = {result.key: result for result in self.superseded}
        for job, alone in zip(self.jobs, predictions):
            prediction = job.follow(alone) if job.follow else alone
            rows = zip(*(values.tolist() for values in prediction.values()))
            for key, row, own in zip(job.keys, rows, prediction.flags):
                results[key] = Result(key, dict(zip(prediction, row)), job.flags + own, *origin, job.context)
        for key, flag in self.outdated.items():
            old = results.get(key) or self._journal.result(key)
            if old and flag not in old.flags:
                results[key] = old._replace(flags=(*old.flags, flag))
        return list(results.values())


def checksum_of(arrays: Iterable[np.ndarray]) -> int:
    """Of the values that the model sees, so that one sample matches itself in any file form."""
    checksum = 0
    for array in arrays:
        checksum = zlib_ng.crc32(np.ascontiguousarray(array, np.float32).data, checksum)
    return checksum
