"""Times a loaded model on its bundle's reference samples, and checks every output that it timed."""

from __future__ import annotations

import io
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import numpy as np

from kanfif_edge.bundle.reference import MAX_REFERENCE_BYTES
from kanfif_edge.files.arrays import read_npy
from kanfif_edge.measure.samples import acceptable_reference
from kanfif_edge.report.results_csv import ResultsCsv
from kanfif_edge.runtime.known_answers import default_tolerance
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.agreement import Agreement, compare
from kanfif_edge.tasks.base import Arrays, Prediction

STAGES = ("read", "check_and_scale", "hand_off", "model", "decode", "write")

_ROUNDS = 10
_MOST_SAMPLES = 32
_MOST_UNCHECKED = 256
_WARM_UP_SECONDS, _WARM_UP_RUNS = 0.2, 5


class Timer:
    """Every call is of one sample, and the samples take turns. `folder` holds them as files."""

    def __init__(self, model: Model, folder: Path) -> None:
        self._model = model
        inputs, self._expected, origin = acceptable_reference(model.bundle, _MOST_SAMPLES)
        count = len(next(iter(inputs.values())))
        self._samples = [{name: array[[index]] for name, array in inputs.items()} for index in range(count)]
        self._files = [
            {name: folder / f"{index}.{place}.npy" for place, name in enumerate(inputs)}
            for index in range(count)
        ]
        for sample, files in zip(self._samples, self._files):
            for name, path in files.items():
                np.save(path, sample[name])
        self.tolerance = default_tolerance(model.bundle, model.device, origin)
        self._errors: dict[str, Agreement] = {}
        self._unchecked: list[tuple[int, Prediction]] = []

    def end_to_end(self, runs: int) -> np.ndarray:
        """The seconds of each `predict`."""
        seconds = np.empty(runs)
        for run, index in enumerate(self._turns(runs)):
            start = perf_counter()
            prediction = self._model.predict(**self._samples[index])
            seconds[run] = perf_counter() - start
            self._keep(index, prediction)
        return seconds

    def warm_up(self) -> None:
        deadline = perf_counter() + _WARM_UP_SECONDS
        while perf_counter() < deadline:
            self.end_to_end(_WARM_UP_RUNS)

    def latencies(self, runs: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The seconds of whole calls, and of each stage. They take turns, so a busy spell hits both."""
        sizes = map(len, np.array_split(range(runs), _ROUNDS))
        whole, staged = zip(*[(self.end_to_end(size), self._stages(size)) for size in sizes])
        return np.concatenate(whole), dict(zip(STAGES, np.concatenate(staged).T))

    def _stages(self, runs: int) -> np.ndarray:
        """From a file in the page cache to a row of CSV."""
        task, queue, text = self._model.task, self._model.queue, io.StringIO()
        table = ResultsCsv(text, ("sample",), task.outputs)
        seconds = np.empty((runs, len(STAGES)))
        for run, index in enumerate(self._turns(runs)):
            start = perf_counter()
            inputs = self._read(index)
            read = perf_counter()
            feeds, flags = self._model.encoder.encode(inputs)
            encoded = perf_counter()
            outputs, model = queue.receive(queue.send(feeds)), queue.last_seconds
            called = perf_counter()
            prediction = task.decode(outputs, flags)
            decoded = perf_counter()
            table.write_prediction((), prediction)
            written = perf_counter()
            hand_off = called - encoded - model
            seconds[run] = read - start, encoded - read, hand_off, model, decoded - called, written - decoded
            text.seek(0)
            self._keep(index, prediction)
        return seconds

    def throughput(self, runs: int) -> float:
        """Samples a second from the files, through the queues."""
        start = perf_counter()
        predictions = self._model.map(partial(self._read, index) for index in self._turns(runs))
        for index, prediction in zip(self._turns(runs), predictions):
            self._keep(index, prediction)
        return runs / (perf_counter() - start)

    def errors(self) -> dict[str, Agreement]:
        """Each output's worst agreement in any call so far."""
        if self._unchecked:
            indices, predictions = zip(*self._unchecked)
            actual = {name: np.concatenate([each[name] for each in predictions]) for name in self.tolerance}
            expected = {name: self._expected[name][list(indices)] for name in self.tolerance}
            for name, agreement in compare(actual, expected, self.tolerance).items():
                both = agreement, self._errors.get(name, agreement)
                self._errors[name] = max(both, key=lambda each: each.max / each.tolerance)
            self._unchecked.clear()
        return self._errors

    def _turns(self, runs: int) -> islice[int]:
        return islice(cycle(range(len(self._samples))), runs)

    def _read(self, index: int) -> Arrays:
        return {name: read_npy(path, MAX_REFERENCE_BYTES) for name, path in self._files[index].items()}

    def _keep(self, index: int, prediction: Prediction) -> None:
        self._unchecked.append((index, prediction))
        if len(self._unchecked) == _MOST_UNCHECKED:
            self.errors()
