"""A loaded bundle, as programs use it."""

from __future__ import annotations

import logging
import os
import weakref
from concurrent.futures import Future
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping, overload

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError, KanfifError
from kanfif_edge.runtime.chunks import predict_in_chunks
from kanfif_edge.runtime.device_queue import DeviceQueue, LocalQueue
from kanfif_edge.runtime.devices import device_named, open_runner
from kanfif_edge.runtime.known_answers import check_known_answers
from kanfif_edge.runtime.options import DEFAULT_TIMEOUT, LoadOptions
from kanfif_edge.runtime.packing import empty_outputs
from kanfif_edge.runtime.pipeline import Entry, Pipeline
from kanfif_edge.tasks.agreement import Agreement
from kanfif_edge.tasks.base import Prediction

if TYPE_CHECKING:
    from typing_extensions import Literal

log = logging.getLogger(__name__)


class Model:
    """A bundle on a device. Any thread may use it."""

    def __init__(self, bundle: Bundle, queue: DeviceQueue, threads: int) -> None:
        self.bundle, self.task, self.device, self.queue = bundle, bundle.task, queue.device, queue
        self._pipeline = Pipeline(self.task, queue, threads)
        # A worker makes one call at a time, and one more thread keeps its next call ready.
        self._helpers = threads - 1 if queue.worker_pid is None else 1
        # The pipeline lasts as long as any future or iterator needs the device.
        self._release = weakref.finalize(self._pipeline, queue.close)

    def predict(self, **inputs: Any) -> Prediction:
        """Outputs for any number of samples, each input holding them along its first axis."""
        queue = self.queue
        if length_hint(next(iter(inputs.values()), None)) > queue.batch:
            return predict_in_chunks(self.task, queue, inputs, self._pipeline.readers, self._helpers)
        feeds, flags = self.task.encode(inputs)
        return self.task.decode(queue.run(feeds) if flags else empty_outputs(self.task), flags)

    def submit(self, **inputs: Any) -> Future[Prediction]:
        """`predict` in the background; the future holds any error. The arrays are free again on return.

        Waits while all of the queue's slots are busy.
        """
        return self._pipeline.submit(inputs)

    def submit_and_linger(self, inputs: Mapping[str, Any], seconds: float) -> Future[Prediction]:
        """`submit` for an event loop: an idle worker's reply within `seconds` costs no thread switch."""
        return self._pipeline.submit(inputs, seconds)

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

    def check_known_answers(self) -> dict[str, Agreement]:
        """Runs the bundle's reference inputs, and raises DeviceError unless the outputs match."""
        return check_known_answers(self.bundle, self.device, self.queue.run)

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
    isolate: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    restart: bool = True,
    verify: bool = True,
) -> Model:
    """Verifies a bundle's hashes and loads it on `device`: auto, npu, cpu, cuda, sim or sim-flush.

    `runtime` chooses the NPU's library. The NPU, and with `isolate` any device, runs in a worker process.
    A call that crashes it, or takes over `timeout` seconds, raises DeviceError; the next gets a new worker
    if `restart` allows. With `verify`, each worker must first give the bundle's known answers.
    """
    options = LoadOptions(threads, runtime, isolate, timeout, restart, verify)
    device = device_named(device)
    opened = bundle if isinstance(bundle, Bundle) else Bundle(Path(bundle).absolute())
    queue = _open_best(opened, options) if device == "auto" else _open(opened, device, options)
    return Model(opened, queue, threads)


def _open(bundle: Bundle, device: str, options: LoadOptions) -> DeviceQueue:
    if device == "npu":
        from kanfif_edge.runtime.npu import check_npu

        check_npu(bundle, options.runtime)
    elif not options.isolate:
        # Chunks in parallel beat onnxruntime's own threads, unless one sample alone overflows the cache.
        threads = options.threads if bundle.manifest.cpu_batch == 1 else 1
        return LocalQueue(open_runner(bundle, device, threads), bundle.task, options.depth)
    from kanfif_edge.runtime.worker_queue import WorkerQueue

    return WorkerQueue(bundle, device, options)


def _open_best(bundle: Bundle, options: LoadOptions) -> DeviceQueue:
    from kanfif_edge.ascend.discovery import may_have_npu

    if not may_have_npu():
        log.info("Device: cpu (no NPU was found).")
        return _open(bundle, "cpu", options)
    try:
        queue = _open(bundle, "npu", options)
    except DeviceError as error:
        log.warning("Device: cpu, because the NPU cannot be used. %s", error)
        return _open(bundle, "cpu", options)
    log.info("Device: npu.")
    return queue
