"""A device behind a bounded queue of calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from time import perf_counter
from typing import Callable, List, NamedTuple, Sequence

import numpy as np

from kanfif_edge.runtime.runner import Runner
from kanfif_edge.runtime.slots import Slot, map_slots, pool_of
from kanfif_edge.tasks.base import Task


class Reply(NamedTuple):
    outputs: List[np.ndarray]
    seconds: float  # spent in the back end


class DeviceQueue(ABC):
    """Take a slot from `free`, fill it, `start` it, wait for the reply, and put the slot back."""

    # Any positive number of samples, in the calling thread. An attribute, to spare `predict` a call.
    run: Callable[[Sequence[np.ndarray]], list[np.ndarray]]
    runtime: str
    worker_pid: int | None = None

    def __init__(self, device: str, batch: int, slots: Sequence[Slot]) -> None:
        self.device, self.batch, self.depth = device, batch, len(slots)
        self.free = pool_of(slots)

    @abstractmethod
    def start(self, slot: Slot, count: int) -> Callable[[], Reply]:
        """Queues a slot's first `count` samples, and returns what waits for them. Both raise DeviceError."""

    @abstractmethod
    def close(self) -> None: ...

    def replies_within(self, seconds: float) -> bool:
        """Waits that long at most for the only call under way. True if its reply can now be had at once."""
        return False

    def call(self, feeds: Sequence[np.ndarray]) -> Reply:
        """One round trip, of at most `batch` samples."""
        slot = self.free.get()
        try:
            slot.fill(feeds)
            return self.start(slot, len(feeds[0]))()
        finally:
            self.free.put(slot)


class LocalQueue(DeviceQueue):
    """A back end in this process. It must release the GIL, since the thread that waits does the work."""

    def __init__(self, runner: Runner, task: Task, depth: int) -> None:
        super().__init__(runner.device, runner.batch, map_slots(task, runner.batch, depth))
        self._runner = runner
        self.run, self.runtime = runner.run, runner.runtime

    def start(self, slot: Slot, count: int) -> Callable[[], Reply]:
        return partial(self.call, slot.filled(count))

    def call(self, feeds: Sequence[np.ndarray]) -> Reply:
        return timed_run(self._runner, feeds)

    def close(self) -> None:
        self._runner.close()


def timed_run(runner: Runner, feeds: Sequence[np.ndarray]) -> Reply:
    start = perf_counter()
    outputs = runner.run(feeds)
    return Reply(outputs, perf_counter() - start)
