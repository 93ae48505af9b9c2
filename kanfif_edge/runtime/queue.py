"""The one way to a device: `send` a batch, then `receive` its outputs."""

from __future__ import annotations

import mmap
from abc import ABC, abstractmethod
from queue import LifoQueue
from time import perf_counter
from typing import Any, ClassVar, List, NamedTuple, Sequence

import numpy as np

from kanfif_edge.runtime.devices import Device
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.base import Shape, Task

_ALIGNMENT = 64  # a cache line, and what an Ascend module asks of buffers that it reads in place


class Slot(NamedTuple):
    """Pre-allocated room for one call's inputs and outputs."""

    number: int
    feeds: List[np.ndarray]
    outputs: List[np.ndarray]

    def fill(self, feeds: Sequence[np.ndarray], row: int = 0) -> None:
        for buffer, feed in zip(self.feeds, feeds):
            buffer[row : row + len(feed)] = feed

    def filled(self, count: int) -> list[np.ndarray]:
        return [buffer[:count] for buffer in self.feeds]


class DeviceQueue(ABC):
    """Any thread may use it. Waiting for one of the `free` slots is its back-pressure."""

    in_process: ClassVar[bool]  # the thread that receives does the work, so several can work at once
    runtime: str  # the library that runs the graph
    worker_pid: int | None = None
    last_seconds = 0.0  # what the call that was received last spent in the back end

    def __init__(self, device: Device, slots: Sequence[Slot]) -> None:
        self.device, self.batch, self.depth, self._slots = device, device.batch, len(slots), slots
        self._free_all_slots()

    @abstractmethod
    def send(self, feeds: Sequence[np.ndarray], slot: Slot | None = None) -> Any:
        """Queues 1 to `batch` samples, and returns the call, which must be received. Raises DeviceError.

        `feeds` must stay unchanged until then. A caller that cannot promise that takes a free slot, fills
        it, and gives it here with its filled rows; the queue frees it.
        """

    @abstractmethod
    def receive(self, call: Any) -> list[np.ndarray]:
        """Waits for a call's outputs, in any thread. Raises DeviceError."""

    @abstractmethod
    def close(self) -> None: ...

    def replies_within(self, call: Any, seconds: float) -> bool:
        """Waits that long at most. True if `receive` will now return at once."""
        return False

    def session(self) -> Any:
        """Identifies the loaded graph that will answer the next call, for `confirm`."""
        return self

    def confirm(self, session: Any) -> None:  # noqa: B027
        """Raises DeviceError unless that same session now gives a known answer. Only a worker is asked."""

    def resume_after_fork(self) -> None:
        """In a child process, forgets the parent's calls, or raises DeviceError."""
        self._free_all_slots()

    def _free_all_slots(self) -> None:
        # Last in, first out: a lightly loaded device keeps to one slot, which stays in the cache.
        self.free: LifoQueue[Slot] = LifoQueue()
        for slot in self._slots:
            self.free.put(slot)


class LocalQueue(DeviceQueue):
    """A back end in this process, which must release the GIL. It reads the feeds where they lie."""

    in_process = True

    def __init__(self, runner: Runner, device: Device, task: Task, depth: int) -> None:
        super().__init__(device, map_slots(task, device.batch, depth))
        self._runner, self.runtime = runner, runner.runtime

    def send(self, feeds: Sequence[np.ndarray], slot: Slot | None = None) -> Any:
        return feeds, slot

    def receive(self, call: Any) -> list[np.ndarray]:
        feeds, slot = call
        start = perf_counter()
        try:
            return self._runner.run(feeds)
        finally:
            self.last_seconds = perf_counter() - start
            if slot:
                self.free.put(slot)

    def close(self) -> None:
        self._runner.close()


def slot_bytes(task: Task, batch: int) -> int:
    return sum(map(_aligned_bytes, _shapes(task, batch)))


def map_slots(task: Task, batch: int, count: int, descriptor: int = -1) -> list[Slot]:
    """Slots in the file `descriptor`, for another process to share, or else in private memory."""
    sharing = mmap.MAP_PRIVATE if descriptor == -1 else mmap.MAP_SHARED
    memory = np.frombuffer(mmap.mmap(descriptor, count * slot_bytes(task, batch), sharing), np.uint8)
    slots, offset, inputs = [], 0, len(task.graph_inputs)
    for number in range(count):
        arrays: list[np.ndarray] = []
        for shape in _shapes(task, batch):
            arrays.append(np.ndarray(shape, np.float32, memory, offset))
            offset += _aligned_bytes(shape)
        slots.append(Slot(number, arrays[:inputs], arrays[inputs:]))
    return slots


def _shapes(task: Task, batch: int) -> list[Shape]:
    return [(batch, *shape) for shape in (*task.graph_inputs.values(), *task.graph_outputs.values())]


def _aligned_bytes(shape: Shape) -> int:
    return -(-4 * int(np.prod(shape)) // _ALIGNMENT) * _ALIGNMENT
