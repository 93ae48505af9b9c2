"""`predict` on many samples: each chunk is checked and then inferred while it is in the cache."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Executor, wait
from contextlib import suppress
from itertools import chain
from typing import Any, Mapping

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.runtime.device_queue import DeviceQueue
from kanfif_edge.runtime.runner import joined
from kanfif_edge.tasks.base import Flags, Prediction, Task


def predict_in_chunks(
    task: Task, queue: DeviceQueue, inputs: Mapping[str, Any], pool: Executor, helpers: int
) -> Prediction:
    """The calling thread shares the chunks with `helpers` threads of `pool`."""
    arrays = _sliceable(task, inputs)
    count = len(next(iter(arrays.values())))
    starts = range(0, count, queue.batch)
    remaining = iter(starts)
    outputs: dict[int, list[np.ndarray]] = {}
    flags: dict[int, Flags] = {}

    def work() -> None:
        try:
            for start in remaining:
                chunk = {name: array[start : start + queue.batch] for name, array in arrays.items()}
                feeds, flags[start] = task.encode(chunk)
                outputs[start] = queue.run(feeds)
        finally:
            deque(remaining, maxlen=0)  # after an error, the other threads stop too

    others = []
    with suppress(RuntimeError):  # the pool has shut down, so this thread works alone
        others = [pool.submit(work) for _ in range(min(helpers, len(starts) - 1))]
    try:
        try:
            work()
        finally:
            started = wait([other for other in others if not other.cancel()]).done if others else set()
        for other in started:
            other.result()
    except InputError as error:
        in_chunk = error
    else:
        in_order = list(chain.from_iterable(flags[start] for start in starts))
        return task.decode(joined([outputs[start] for start in starts]), in_order)
    task.encode(inputs)  # raises again, numbering the samples as the caller does
    raise in_chunk


def _sliceable(task: Task, inputs: Mapping[str, Any]) -> Mapping[str, np.ndarray]:
    """Arrays stay as they are, so that any conversion to float32 is also done a chunk at a time."""
    lengths = {value.shape[:1] if isinstance(value, np.ndarray) else () for value in inputs.values()}
    if len(lengths) == 1 and lengths != {()}:
        return inputs
    return dict(zip(task.inputs, task.checked(inputs)))
