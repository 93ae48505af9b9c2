"""Packs entries of any size into a device's calls, and finds each entry's rows in the replies."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from typing import Any, Callable, Sequence, TypeVar

import numpy as np

from kanfif_edge.runtime.device_queue import DeviceQueue, Reply
from kanfif_edge.runtime.runner import joined
from kanfif_edge.runtime.slots import Slot
from kanfif_edge.tasks.base import Flags, Prediction, Task

T = TypeVar("T")


def capture(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """An executor's `submit` that runs the function at once."""
    future: Future[T] = Future()
    _settle(future, function, *arguments)
    return future


def _settle(future: Future[T], function: Callable[..., T], *arguments: Any) -> None:
    try:
        result = function(*arguments)
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def empty_outputs(task: Task) -> list[np.ndarray]:
    return [np.empty((0, *shape), np.float32) for shape in task.graph_outputs.values()]


class _Batch:
    """One call. Its reply exists once it is flushed."""

    reply: Future[Reply]

    def __init__(self, slot: Slot) -> None:
        self.slot, self.count = slot, 0


class Ticket:
    """An entry's claim on rows of some calls, or the reason why it has none."""

    def __init__(self, task: Task, flags: Flags, error: Exception | None = None) -> None:
        self._task, self._flags, self._error = task, flags, error
        self.rows: list[tuple[_Batch, slice]] = []

    def done(self) -> bool:
        return all(batch.reply.done() for batch, _ in self.rows)

    def result(self) -> Prediction:
        if self._error:
            raise self._error
        parts = [[output[rows] for output in batch.reply.result().outputs] for batch, rows in self.rows]
        return self._task.decode(joined(parts) if parts else empty_outputs(self._task), self._flags)

    def outcome(self) -> Prediction | Exception:
        try:
            return self.result()
        except Exception as error:
            return error

    def future(self) -> Future[Prediction]:
        if not self.rows:
            return capture(self.result)
        future: Future[Prediction] = Future()
        future.set_running_or_notify_cancel()  # a queued call cannot be taken back
        self.rows[-1][0].reply.add_done_callback(lambda _: _settle(future, self.result))
        return future


class Packer:
    """For one thread, which must `flush` at the end. `execute` chooses who waits for a reply."""

    def __init__(self, task: Task, queue: DeviceQueue, execute: Callable[..., Future[Reply]]) -> None:
        self._task, self._queue, self._execute = task, queue, execute
        self._open: _Batch | None = None

    def add(self, feeds: Sequence[np.ndarray], flags: Flags) -> Ticket:
        """Copies `feeds` into slots, waiting for them if all are busy."""
        ticket, packed = Ticket(self._task, flags), 0
        while packed < len(flags):
            batch = self._open = self._open or _Batch(self._queue.free.get())
            count = min(len(flags) - packed, self._queue.batch - batch.count)
            batch.slot.fill([feed[packed : packed + count] for feed in feeds], batch.count)
            ticket.rows.append((batch, slice(batch.count, batch.count + count)))
            packed, batch.count = packed + count, batch.count + count
            if batch.count == self._queue.batch:
                self.flush()
        return ticket

    def flush(self) -> None:
        batch, self._open = self._open, None
        if batch is None:
            return
        try:
            wait = self._queue.start(batch.slot, batch.count)
        except BaseException as error:
            self._queue.free.put(batch.slot)
            if not isinstance(error, Exception):
                raise
            batch.reply = Future()
            batch.reply.set_exception(error)
        else:
            batch.reply = self._execute(partial(self._finish, batch.slot, wait))

    def _finish(self, slot: Slot, wait: Callable[[], Reply]) -> Reply:
        try:
            return wait()
        finally:
            self._queue.free.put(slot)
