"""Many samples on their way through a queue: read and scale -> slots -> inference -> results, in order."""

from __future__ import annotations

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, Callable, Iterable, Iterator, Mapping, TypeVar, Union

import numpy as np

from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.runtime.encoding import Encoded, Encoder
from kanfif_edge.runtime.queue import DeviceQueue
from kanfif_edge.runtime.runner import CLOSED, cut, joined
from kanfif_edge.runtime.tickets import Batch, Callbacks, Ticket, TicketFuture
from kanfif_edge.tasks.base import Flags, Prediction

T = TypeVar("T")
Inputs = Mapping[str, Any]
Entry = Union[Inputs, Callable[[], Inputs], Encoded]

_LARGEST_GROUP = 64  # entries; a small model's batch may be thousands of rows


class Pipeline:
    """Its threads start on first use. Readers may wait for slots; receivers only ever free them."""

    def __init__(self, encoder: Encoder, queue: DeviceQueue, threads: int) -> None:
        self._encoder, self._task, self._queue, self._threads = encoder, encoder.task, queue, threads
        self._closed = False
        self._make_pools()

    def predict(self, inputs: Inputs) -> Prediction:
        """More than one batch. This thread and some readers each scale and infer a batch at a time."""
        self._require_usable()
        arrays = self._as_arrays(inputs)
        parts = [dict(zip(arrays, part)) for part in cut(list(arrays.values()), self._queue.batch)]
        remaining, helpers = enumerate(parts), []
        answers: dict[int, tuple[list[np.ndarray], Flags]] = {}
        # A worker makes one call at a time, and one more thread keeps its next call ready.
        wanted = min(self._threads - 1 if self._queue.in_process else 1, len(parts) - 1)
        with suppress(RuntimeError):  # the pool has shut down, so this thread works alone
            helpers = [self._readers.submit(self._infer_parts, remaining, answers) for _ in range(wanted)]
        try:
            try:
                self._infer_parts(remaining, answers)
            finally:
                started = wait([each for each in helpers if not each.cancel()]).done if helpers else set()
            for helper in started:
                helper.result()
        except InputError as error:
            in_part = error
        else:
            outputs, flags = zip(*(answers[index] for index in range(len(parts))))
            return self._task.decode(joined(outputs), list(chain.from_iterable(flags)))
        self._task.encode(inputs)  # raises again, numbering the samples as the caller does
        raise in_part

    def submit(self, inputs: Inputs) -> Future[Prediction]:
        return TicketFuture(self.enqueue([inputs])[0], self._callbacks)

    def enqueue(self, entries: Iterable[Entry]) -> list[Ticket]:
        self._require_usable()
        return self._enqueue(entries)

    def map(self, entries: Iterable[Entry]) -> Iterator[Prediction | Exception]:
        self._require_usable()
        failures: list[Exception] = []
        groups: deque[Future[list[Ticket]]] = deque()
        try:
            for group in self._groups(_until_failure(entries, failures)):
                groups.append(group)
                while len(groups) > self._queue.depth or (groups and _is_ready(groups[0])):
                    yield from map(Ticket.outcome, groups.popleft().result())
                    self._require_usable()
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
        if self._pid == os.getpid():
            self._readers.shutdown()
            self._receivers.shutdown()
            self._callbacks.close()

    def _make_pools(self) -> None:
        self._readers = ThreadPoolExecutor(self._threads, "kanfif-read")
        self._receivers = ThreadPoolExecutor(self._threads if self._queue.in_process else 1, "kanfif-infer")
        self._callbacks, self._pid = Callbacks(), os.getpid()

    def _require_usable(self) -> None:
        if self._closed:
            raise DeviceError(CLOSED)
        if self._pid != os.getpid():  # a fork copies no thread
            self._queue.resume_after_fork()
            self._make_pools()

    def _as_arrays(self, inputs: Inputs) -> Mapping[str, np.ndarray]:
        """Arrays stay as they are, so that any conversion to float32 is also done a batch at a time."""
        lengths = {value.shape[:1] if isinstance(value, np.ndarray) else () for value in inputs.values()}
        if len(lengths) == 1 and lengths != {()}:
            return inputs
        return dict(zip(self._task.inputs, self._task.checked(inputs)))

    def _infer_parts(
        self, remaining: Iterator[tuple[int, Inputs]], answers: dict[int, tuple[list[np.ndarray], Flags]]
    ) -> None:
        try:
            for index, part in remaining:
                feeds, flags = self._encoder.encode(part)
                answers[index] = self._queue.receive(self._queue.send(feeds)), flags
        finally:
            deque(remaining, maxlen=0)  # after an error, the other threads stop too

    def _groups(self, entries: Iterator[Entry]) -> Iterator[Future[list[Ticket]]]:
        """Queues a call's worth of entries, or a few calls', at each step."""
        size = min(self._queue.batch, _LARGEST_GROUP)
        # With cores to spare, each reader infers what it has read, which is still in its cache.
        readers_infer = self._queue.in_process and self._threads > 1
        for are_readers, run in groupby(entries, callable):
            for first in run:
                group = chain([first], islice(run, size - 1))  # noqa: B031
                if are_readers:
                    yield self._readers.submit(self._enqueue, list(group), readers_infer)
                    if readers_infer:
                        # Long runs hand over between threads ever less often; short ones still share out.
                        size = min(size + 1, _LARGEST_GROUP)
                else:
                    # Here and now, since the source may reuse its arrays for the next entry.
                    yield _at_once(self._enqueue, group)

    def _enqueue(self, entries: Iterable[Entry], receive_here: bool = False) -> list[Ticket]:
        """Packs the entries into slots, waiting for those if all are busy, and sends each as it fills."""
        tickets, batch = [], None
        try:
            for entry in entries:
                try:
                    feeds, flags = self._encoded(entry)
                except Exception as error:
                    tickets.append(Ticket(self._task, [], error))
                    continue
                tickets.append(Ticket(self._task, flags))
                packed = 0
                while packed < len(flags):
                    batch = batch or Batch(self._queue.free.get())
                    rows = batch.add(feeds, packed)
                    tickets[-1].rows.append((batch, rows))
                    packed += rows.stop - rows.start
                    if not batch.room:
                        full, batch = batch, None
                        self._send(full, receive_here)
        finally:
            if batch:
                self._send(batch, receive_here)
        return tickets

    def _encoded(self, entry: Entry) -> tuple[list[np.ndarray], Flags]:
        if isinstance(entry, Encoded):
            return entry
        inputs = entry() if callable(entry) else entry
        if not isinstance(inputs, Mapping):
            raise InputError(f"Got a {type(inputs).__name__}. Give each entry's inputs by name, in a dict.")
        return self._encoder.encode(inputs)

    def _send(self, batch: Batch, receive_here: bool) -> None:
        try:
            call = self._queue.send(batch.slot.filled(batch.count), batch.slot)
        except Exception as error:
            batch.outputs = Future()
            batch.outputs.set_exception(error)
            return
        if not receive_here:
            with suppress(RuntimeError):  # another thread is closing the model
                batch.outputs = self._receivers.submit(self._receive, call)
                return
        batch.outputs = _at_once(self._receive, call)

    def _receive(self, call: Any) -> list[np.ndarray]:
        """A method, so that a call under way keeps this pipeline, and with it the device, alive."""
        return self._queue.receive(call)


def _at_once(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """An executor's `submit` that runs the function in this thread."""
    future: Future[T] = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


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
