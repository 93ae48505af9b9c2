"""Finds each entry's rows among the batches that the pipeline packed it into."""

from __future__ import annotations

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Callable, Sequence

import numpy as np

from kanfif_edge.runtime.queue import Slot
from kanfif_edge.runtime.runner import joined
from kanfif_edge.tasks.base import Flags, Prediction, Task

log = logging.getLogger(__name__)


def empty_outputs(task: Task) -> list[np.ndarray]:
    return [np.empty((0, *shape), np.float32) for shape in task.graph_outputs.values()]


class Batch:
    """One call of the device, while it is filled and until its outputs are read."""

    outputs: Future[list[np.ndarray]]  # once it is sent

    def __init__(self, slot: Slot) -> None:
        self.slot, self.count, self.room = slot, 0, len(slot.feeds[0])

    def add(self, feeds: Sequence[np.ndarray], start: int) -> slice:
        """Copies in as many samples as fit, from `start` on, and returns their rows here."""
        first, taken = self.count, min(len(feeds[0]) - start, self.room)
        self.slot.fill([feed[start : start + taken] for feed in feeds], first)
        self.count, self.room = first + taken, self.room - taken
        return slice(first, self.count)


class Ticket:
    """An entry's claim on rows of some batches, or the reason why it has none."""

    def __init__(self, task: Task, flags: Flags, error: Exception | None = None) -> None:
        self._task, self._flags, self._error = task, flags, error
        self.rows: list[tuple[Batch, slice]] = []

    def done(self) -> bool:
        return all(batch.outputs.done() for batch, _ in self.rows)

    def result(self) -> Prediction:
        if self._error:
            raise self._error
        parts = [[output[rows] for output in batch.outputs.result()] for batch, rows in self.rows]
        return self._task.decode(joined(parts) if parts else empty_outputs(self._task), self._flags)

    def outcome(self) -> Prediction | Exception:
        try:
            return self.result()
        except Exception as error:
            return error


class Callbacks:
    """Runs users' callbacks in a thread that the device never waits for, so that they may use the model."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "kanfif-callback")
        self._ident: int | None = None

    def call_soon(self, callback: Callable[[Any], object], future: Future[Prediction]) -> None:
        try:
            self._thread.submit(self._call, callback, future)
        except RuntimeError:  # the interpreter is exiting
            callback(future)

    def close(self) -> None:
        self._thread.shutdown(wait=self._ident != threading.get_ident())

    def _call(self, callback: Callable[[Any], object], future: Future[Prediction]) -> None:
        self._ident = threading.get_ident()
        try:
            callback(future)
        except Exception:
            log.exception("A callback of a submitted call failed.")


class TicketFuture(Future):
    """What `submit` returns."""

    def __init__(self, ticket: Ticket, callbacks: Callbacks) -> None:
        super().__init__()
        self._ticket, self._callbacks = ticket, callbacks
        self.set_running_or_notify_cancel()  # a queued call cannot be taken back
        if ticket.rows:
            last_batch, _ = ticket.rows[-1]
            last_batch.outputs.add_done_callback(self._settle)
        else:
            self._settle()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        def hand_over(future: Future[Prediction]) -> None:
            self._callbacks.call_soon(fn, future)

        super().add_done_callback(fn if self.done() else hand_over)

    def _settle(self, _: object = None) -> None:
        outcome = self._ticket.outcome()
        del self._ticket  # it refers back to this future
        if isinstance(outcome, Exception):
            self.set_exception(outcome)
        else:
            self.set_result(outcome)
