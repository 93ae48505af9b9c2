"""A loaded bundle, as programs use it."""

from __future__ import annotations

import logging
import os
import weakref
from concurrent.futures import Future
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Sequence, overload

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError, KanfifError
from kanfif_edge.runtime.devices import AUTO, Device, device_named, devices_for, open_runner, ways_to_run
from kanfif_edge.runtime.encoding import Encoder
from kanfif_edge.runtime.known_answers import KnownAnswers
from kanfif_edge.runtime.options import DEFAULT_TIMEOUT, LoadOptions
from kanfif_edge.runtime.pipeline import Entry, Pipeline
from kanfif_edge.runtime.queue import DeviceQueue, LocalQueue
from kanfif_edge.runtime.runner import cut, joined
from kanfif_edge.runtime.tickets import Ticket, empty_outputs
from kanfif_edge.tasks.agreement import Agreement
from kanfif_edge.tasks.base import Prediction

if TYPE_CHECKING:
    from typing_extensions import Literal

log = logging.getLogger(__name__)


class Model:
    """A bundle on a device. Any thread may use it."""

    def __init__(self, bundle: Bundle, queue: DeviceQueue, threads: int) -> None:
        self.bundle, self.task, self.device, self.queue = bundle, bundle.task, queue.device.name, queue
        self.model_hash = bundle.model_hash
        self.encoder = Encoder(bundle, queue.device)
        self._pipeline = Pipeline(self.encoder, queue, threads)
        # The pipeline lasts as long as any future or iterator needs the device.
        self._release = weakref.finalize(self._pipeline, queue.close)

    def predict(self, **inputs: Any) -> Prediction:
        """Outputs for any number of samples, each input holding them along its first axis."""
        queue = self.queue
        if length_hint(next(iter(inputs.values()), None)) > queue.batch:
            return self._pipeline.predict(inputs)
        feeds, flags = self.task.scale(inputs)
        if not flags:
            return self.task.decode(empty_outputs(self.task), flags)
        call = queue.send(feeds)
        try:
            flags = self.encoder.judge(feeds, flags)  # while a worker computes
        finally:
            outputs = queue.receive(call)
        return self.task.decode(outputs, flags)

    def submit(self, **inputs: Any) -> Future[Prediction]:
        """`predict` in the background; the future holds any error. The arrays are free again on return.

        Waits while all of the queue's slots are busy. The future's callbacks may use the model.
        """
        return self._pipeline.submit(inputs)

    @overload
    def map(
        self, entries: Iterable[Entry], return_exceptions: Literal[False] = ...
    ) -> Iterator[Prediction]: ...

    @overload
    def map(self, entries: Iterable[Entry], return_exceptions: bool) -> Iterator[Prediction | Exception]: ...

    def map(self, entries: Iterable[Entry], return_exceptions: bool = False) -> Iterator[Any]:
        """A prediction for each entry, in order, looking a bounded number ahead.

        An entry is a dict of `predict`'s inputs, or a function that reads one and is called in a background
        thread. An entry's error is raised in its turn, or with `return_exceptions` takes its place.
        """
        for index, outcome in enumerate(self._pipeline.map(entries)):
            if isinstance(outcome, Exception) and not return_exceptions:
                if isinstance(outcome, KanfifError):
                    raise type(outcome)(f"Entry {index}: {outcome}") from None
                raise outcome
            yield outcome

    def enqueue(self, entries: Iterable[Entry]) -> list[Ticket]:
        """`submit` for several entries, which share calls of the device with each other and no others."""
        return self._pipeline.enqueue(entries)

    def check_known_answers(self) -> dict[str, Agreement]:
        """Runs the bundle's reference inputs, and raises DeviceError unless the outputs match."""
        known = KnownAnswers(self.bundle, self.device)
        return known.judge(self.predict_feeds(known.feeds))

    def predict_feeds(self, feeds: Sequence[np.ndarray]) -> Prediction:
        """`predict` for a stored reference, whose `feeds` are already scaled and are not judged."""
        calls = [self.queue.receive(self.queue.send(part)) for part in cut(feeds, self.queue.batch)]
        return self.task.decode(joined(calls), [()] * len(feeds[0]))

    def close(self, wait: bool = True) -> None:
        """Releases the device. Unless told to `wait` for it, work still queued may end in DeviceError."""
        try:
            if not wait:
                self._release()
            self._pipeline.close()
        finally:
            self._release()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close(wait=not isinstance(error, KeyboardInterrupt))


def load(
    bundle: str | os.PathLike[str] | Bundle,
    device: str = "auto",
    threads: int = 1,
    *,
    runtime: str | None = None,
    form: str | None = None,
    isolate: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    restart: bool = True,
    verify: bool = True,
) -> Model:
    """Verifies a bundle's hashes and loads it on `device`: auto, npu, npu:1, cpu, cuda, sim or sim-flush.

    `runtime` chooses the NPU's library, and `form` its graph. The NPU, and with `isolate` any device, runs
    in a worker process. A call that crashes it, or takes over `timeout` seconds, raises DeviceError; the
    next gets a new worker if `restart` allows. With `verify`, each worker must first give the bundle's
    known answers, and an NPU gives one more after every 16 calls.
    """
    options = LoadOptions(threads, runtime, form, isolate, timeout, restart, verify)
    *preferred, last = devices_for(device)
    opened = bundle if isinstance(bundle, Bundle) else Bundle(Path(bundle).absolute())
    for candidate in preferred:
        try:
            queue = _open(opened, candidate, options)
        except DeviceError as error:
            log.warning("Device: %s, because the NPU cannot be used. %s", last.name, error)
        else:
            log.info("Device: %s.", candidate.name)
            return Model(opened, queue, threads)
    if not preferred and device_named(device) == AUTO:
        log.info("Device: %s (no NPU was found).", last.name)
    return Model(opened, _open(opened, last, options), threads)


def _open(bundle: Bundle, device: Device, options: LoadOptions) -> DeviceQueue:
    ways = ways_to_run(bundle, device, options.runtime, options.form)
    if device.is_chip or options.isolate:
        from kanfif_edge.runtime.worker_queue import WorkerQueue

        return WorkerQueue(bundle, ways, options)
    # Batches in parallel beat onnxruntime's own threads, unless one sample alone overflows the cache.
    threads = options.threads if bundle.manifest.cpu_batch == 1 else 1
    return LocalQueue(open_runner(bundle, ways[0], threads), ways[0], bundle.task, options.depth)
