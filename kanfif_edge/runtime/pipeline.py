"""The asynchronous path, for every device: read and scale -> slots -> inference -> results, in order."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, groupby, islice
from typing import Any, Callable, Iterable, Iterator, Mapping, Union

from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.runtime.device_queue import DeviceQueue, Reply
from kanfif_edge.runtime.packing import Packer, Ticket, capture
from kanfif_edge.runtime.runner import CLOSED
from kanfif_edge.tasks.base import Prediction, Task

Inputs = Mapping[str, Any]
Entry = Union[Inputs, Callable[[], Inputs]]

_LARGEST_GROUP = 64  # entries; a small model's batch may be thousands of rows


class Pipeline:
    """Its threads start on first use. Readers may wait for slots; finishers only ever free them."""

    def __init__(self, task: Task, queue: DeviceQueue, threads: int) -> None:
        self._task, self._queue = task, queue
        local = queue.worker_pid is None
        self.readers = ThreadPoolExecutor(threads, "kanfif-read")
        self._finishers = ThreadPoolExecutor(threads if local else 1, "kanfif-infer")
        # With cores to spare, each reader infers what it has read, which is still in its cache.
        self._readers_infer = local and threads > 1
        self._closed = False

    def submit(self, inputs: Inputs, linger: float = 0.0) -> Future[Prediction]:
        self._require_open()
        return self._enqueue([inputs], linger=linger)[0].future()

    def map(self, entries: Iterable[Entry]) -> Iterator[Prediction | Exception]:
        self._require_open()
        failures: list[Exception] = []
        groups: deque[Future[list[Ticket]]] = deque()
        try:
            for group in self._groups(_until_failure(entries, failures)):
                groups.append(group)
                while len(groups) > self._queue.depth or (groups and _is_ready(groups[0])):
                    yield from map(Ticket.outcome, groups.popleft().result())
                    self._require_open()
            while groups:
                yield from map(Ticket.outcome, groups.popleft().result())
        finally:
            for group in groups:
                group.cancel()
        if failures:
            raise failures[0]

    def close(self) -> None:
        """Finishes the work that was accepted."""
        self._closed = True
        self.readers.shutdown()
        self._finishers.shutdown()

    def _require_open(self) -> None:
        if self._closed:
            raise DeviceError(CLOSED)

    def _groups(self, entries: Iterator[Entry]) -> Iterator[Future[list[Ticket]]]:
        """Queues a call's worth of entries, or a few calls', at each step."""
        size = min(self._queue.batch, _LARGEST_GROUP)
        for are_readers, run in groupby(entries, callable):
            for first in run:
                group = chain([first], islice(run, size - 1))  # noqa: B031
                if are_readers:
                    yield self.readers.submit(self._enqueue, list(group), self._readers_infer)
                    if self._readers_infer:
                        # Long runs hand over between threads ever less often; short ones still share out.
                        size = min(size + 1, _LARGEST_GROUP)
                else:
                    # Here and now, since the source may reuse its arrays for the next entry.
                    yield capture(self._enqueue, group)

    def _enqueue(
        self, entries: Iterable[Entry], infer_here: bool = False, linger: float = 0.0
    ) -> list[Ticket]:
        def execute(finish: Callable[[], Reply]) -> Future[Reply]:
            if infer_here or (linger and self._queue.replies_within(linger)):
                return capture(finish)
            try:
                return self._finishers.submit(finish)
            except RuntimeError:  # another thread is closing the model
                return capture(finish)

        packer = Packer(self._task, self._queue, execute)
        tickets = []
        try:
            for entry in entries:
                try:
                    feeds, flags = self._task.encode(_inputs_of(entry))
                except Exception as error:
                    tickets.append(Ticket(self._task, [], error))
                else:
                    tickets.append(packer.add(feeds, flags))
        finally:
            packer.flush()
        return tickets


def _inputs_of(entry: Entry) -> Inputs:
    inputs = entry() if callable(entry) else entry
    if not isinstance(inputs, Mapping):
        raise InputError(f"Got a {type(inputs).__name__}. Give each entry's inputs by name, in a dict.")
    return inputs


def _is_ready(group: Future[list[Ticket]]) -> bool:
    return group.done() and all(ticket.done() for ticket in group.result())


def _until_failure(entries: Iterable[Entry], failures: list[Exception]) -> Iterator[Entry]:
    """Holds back the source's own error, so that the results before it are not lost."""
    try:
        # Not `yield from`, which would close the caller's generator when ours is dropped.
        for entry in entries:  # noqa: UP028
            yield entry
    except Exception as error:
        failures.append(error)
