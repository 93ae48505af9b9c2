"""Pre-allocated buffers for a device's calls. Waiting for a free one is the queues' back-pressure."""

from __future__ import annotations

import mmap
from queue import LifoQueue
from typing import List, NamedTuple, Sequence

import numpy as np

from kanfif_edge.tasks.base import Shape, Task

_ALIGNMENT = 64  # a cache line, and what an Ascend module asks of buffers that it reads in place


class Slot(NamedTuple):
    """Room for one call's inputs and outputs."""

    number: int
    feeds: List[np.ndarray]
    outputs: List[np.ndarray]

    def fill(self, feeds: Sequence[np.ndarray], row: int = 0) -> None:
        for buffer, feed in zip(self.feeds, feeds):
            buffer[row : row + len(feed)] = feed

    def filled(self, count: int) -> list[np.ndarray]:
        return [buffer[:count] for buffer in self.feeds]


def _shapes(task: Task, batch: int) -> list[Shape]:
    return [(batch, *shape) for shape in (*task.graph_inputs.values(), *task.graph_outputs.values())]


def _aligned_bytes(shape: Shape) -> int:
    return -(-4 * int(np.prod(shape)) // _ALIGNMENT) * _ALIGNMENT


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


def pool_of(slots: Sequence[Slot]) -> LifoQueue[Slot]:
    """Last in, first out: a lightly loaded device keeps to one slot, which stays in the cache."""
    pool: LifoQueue[Slot] = LifoQueue()
    for slot in slots:
        pool.put(slot)
    return pool
