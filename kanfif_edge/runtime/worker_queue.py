"""A device in a worker process, which is replaced when it hangs or crashes."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
from functools import partial
from typing import Callable, Sequence

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.device_queue import DeviceQueue, Reply
from kanfif_edge.runtime.devices import device_batch
from kanfif_edge.runtime.known_answers import check_known_answers
from kanfif_edge.runtime.options import LoadOptions
from kanfif_edge.runtime.runner import CLOSED, run_in_batches
from kanfif_edge.runtime.slots import Slot, map_slots, slot_bytes
from kanfif_edge.runtime.worker import Orders
from kanfif_edge.runtime.worker_process import Call, WorkerProcess

log = logging.getLogger(__name__)

_RAM_FOLDER = "/dev/shm"
_MOST_SHARED_BYTES = 32 << 20  # half of what Docker gives that folder


class WorkerQueue(DeviceQueue):
    def __init__(self, bundle: Bundle, device: str, options: LoadOptions) -> None:
        batch = device_batch(bundle.manifest, device)
        size = slot_bytes(bundle.task, batch)
        depth = max(2, min(options.depth, _MOST_SHARED_BYTES // size))
        count = depth + bool(options.restart)
        self._bundle, self._options, self._owner = bundle, options, os.getpid()
        self._memory = _shared_file(count * size)
        slots = map_slots(bundle.task, batch, count, self._memory)
        # A replacement is checked in a slot of its own, since the others may hold calls that wait for it.
        self._spare = slots[-1]
        super().__init__(device, batch, slots[:depth])
        self.run = partial(run_in_batches, lambda feeds: self.call(feeds).outputs, batch)
        place = str(bundle.path.resolve())
        self._orders = Orders(
            place, bundle.model_hash, device, int(options.threads), options.runtime, count, self._memory
        )
        self._replacing, self._closed = threading.Lock(), False
        try:
            self._worker = self._new_worker()
        except BaseException:
            os.close(self._memory)
            raise

    def start(self, slot: Slot, count: int) -> Callable[[], Reply]:
        worker = self._live_worker()
        return partial(self._wait, worker, worker.send(slot, count))

    def replies_within(self, seconds: float) -> bool:
        return self._worker.replies_within(seconds)

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        with self._replacing:
            self._closed = True
            self._worker.stop()
            os.close(self._memory)

    def _wait(self, worker: WorkerProcess, call: Call) -> Reply:
        return worker.wait(call) or self.start(call.slot, call.count)()

    def _live_worker(self) -> WorkerProcess:
        if os.getpid() != self._owner:
            raise DeviceError("A model in a worker cannot be used after a fork. Load it in each process.")
        with self._replacing:
            if self._closed:
                raise DeviceError(CLOSED)
            if not self._worker.alive:
                if not self._options.restart:
                    raise DeviceError(f"The {self.device} worker has stopped. Load the model again.")
                log.warning("Starting a new %s worker.", self.device)
                self._worker.stop()
                self._worker = self._new_worker()
            return self._worker

    def _new_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._orders, self._options.timeout)

        def infer(feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
            self._spare.fill(feeds)
            reply = worker.wait(worker.send(self._spare, len(feeds[0])))
            assert reply  # no other call can have come before it
            return reply.outputs

        try:
            if self._options.verify:
                check_known_answers(self._bundle, self.device, partial(run_in_batches, infer, self.batch))
        except BaseException:
            worker.stop()
            raise
        self.worker_pid, self.runtime = worker.pid, worker.runtime
        return worker


def _shared_file(size: int) -> int:
    """The descriptor of a file that has no name, so that no way of dying can leave it behind."""
    folder = _RAM_FOLDER if os.access(_RAM_FOLDER, os.W_OK) else tempfile.gettempdir()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(size))  # a sparse file would turn a lack of room into SIGBUS later
            file.flush()
            return os.dup(file.fileno())
    except OSError as error:
        raise DeviceError(
            f"Cannot put the worker's {size:,} bytes of buffers in {folder}: {error.strerror}. "
            "Make room there (in Docker, with --shm-size)."
        ) from None
