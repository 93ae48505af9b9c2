"""A device in a worker process, which is replaced when it hangs, crashes or misses a known answer."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
from typing import Sequence

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.devices import Device
from kanfif_edge.runtime.known_answers import WrongAnswers
from kanfif_edge.runtime.options import LoadOptions
from kanfif_edge.runtime.queue import DeviceQueue, Slot, map_slots, slot_bytes
from kanfif_edge.runtime.runner import CLOSED
from kanfif_edge.runtime.worker import Orders
from kanfif_edge.runtime.worker_process import Call, WorkerProcess

log = logging.getLogger(__name__)

_RAM_FOLDER = "/dev/shm"
_MOST_SHARED_BYTES = 32 << 20  # half of what Docker gives that folder
_NO_SLOT = Slot(0, [], [])


class WorkerQueue(DeviceQueue):
    in_process = False

    def __init__(self, bundle: Bundle, ways: Sequence[Device], options: LoadOptions) -> None:
        """`ways` are one device with each library to try."""
        device, size = ways[0], slot_bytes(bundle.task, ways[0].batch)
        depth = max(2, min(options.depth, _MOST_SHARED_BYTES // size))
        self._memory = _shared_file(depth * size)
        super().__init__(device, map_slots(bundle.task, device.batch, depth, self._memory))
        place, threads = str(bundle.path.resolve()), int(options.threads)
        self._orders = Orders(place, bundle.model_hash, device, threads, options.verify, depth, self._memory)
        self._ways, self._options, self._owner = list(ways), options, os.getpid()
        self._replacing, self._closed = threading.Lock(), False
        try:
            self._worker = self._new_worker()
        except BaseException:
            os.close(self._memory)
            raise

    def send(self, feeds: Sequence[np.ndarray], slot: Slot | None = None) -> Call:
        self._require_owner()
        is_filled, slot = slot is not None, slot or self.free.get()
        try:
            if not is_filled:
                slot.fill(feeds)
            return self._live_worker().send(slot, len(feeds[0]))
        except BaseException:
            self.free.put(slot)
            raise

    def receive(self, call: Call) -> list[np.ndarray]:
        try:
            while not call.worker.wait(call):
                call = self._live_worker().send(call.slot, call.count)
        finally:
            self.free.put(call.slot)
        assert call.outputs is not None
        self.last_seconds = call.seconds
        return call.outputs

    def replies_within(self, call: Call, seconds: float) -> bool:
        return call.worker.replies_within(seconds)

    def session(self) -> WorkerProcess:
        return self._live_worker()

    def confirm(self, session: WorkerProcess) -> None:
        if not session.wait(session.send(_NO_SLOT, 0)):
            raise self._stopped(session, "Its last answers could not be checked.")

    def resume_after_fork(self) -> None:
        self._require_owner()

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        with self._replacing:
            self._closed = True
            self._worker.stop()
            os.close(self._memory)

    def _stopped(self, worker: WorkerProcess, remark: str) -> DeviceError:
        """Every caller must learn of wrong answers, not only the one whose call found them."""
        if worker.was_wrong:
            return WrongAnswers(f"The {self.device.name} worker has stopped on a wrong answer. {remark}")
        return DeviceError(f"The {self.device.name} worker has stopped. {remark}")

    def _require_owner(self) -> None:
        if os.getpid() != self._owner:
            raise DeviceError("A model in a worker cannot be used after a fork. Load it in each process.")

    def _live_worker(self) -> WorkerProcess:
        with self._replacing:
            if self._closed:
                raise DeviceError(CLOSED)
            if not self._worker.alive:
                if not self._options.restart:
                    raise self._stopped(self._worker, "Load the model again.")
                log.warning("Starting a new %s worker.", self.device.name)
                self._worker.stop()
                self._worker = self._new_worker()
            return self._worker

    def _new_worker(self) -> WorkerProcess:
        """Tries each library in a process of its own, since ACL starts only once in each."""
        failures: dict[str | None, DeviceError] = {}
        for way in self._ways:
            try:
                worker = WorkerProcess(self._orders._replace(device=way), self._options.timeout)
            except DeviceError as error:
                if len(self._ways) == 1:
                    raise
                failures[way.runtime] = error
                continue
            for runtime, failure in failures.items():
                log.warning("Using %s, because %s failed. %s", way.runtime, runtime, failure)
            self._ways = [way, *(other for other in self._ways if other != way)]
            self.worker_pid, self.runtime = worker.pid, worker.runtime
            return worker
        kind = WrongAnswers if WrongAnswers in map(type, failures.values()) else DeviceError
        raise kind(" ".join(f"With {runtime}: {failure}" for runtime, failure in failures.items()))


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
