"""The queues and the worker process. The "NPU" here is the tests' stand-in, so no figure is an NPU's."""

import ctypes
import os
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

import kanfif_edge
from bench import subjects
from bench.timing import interleaved, show
from kanfif_edge.measure.subject import proc_field
from kanfif_edge.runtime.npu import open_npu
from tests.standins.board import Board

DELAY_MS = 2
READING = {
    "waits for the disk": lambda: time.sleep(DELAY_MS / 1000),
    "holds the GIL": partial(ctypes.PyDLL(None).usleep, 1000 * DELAY_MS),
}


def run(samples=200, inferences=100_000):
    board = Board(subjects.scratch() / "board", delay_ms=DELAY_MS, memoize=True)
    with pytest.MonkeyPatch.context() as patch:
        board.install(patch)
        with kanfif_edge.load(board.build(subjects.bundle()), "npu") as model:
            sample = {name: array[:1] for name, array in model.bundle.reference().inputs.items()}
            _overlap(model, sample, samples)
            board.set(delay_ms=0)
            _memory(model, sample, inferences)
        board.set(instant=True)
        _own_work(
            {"KAN-FIF": model.bundle.path, "kanfif-onboard": board.build(subjects.onboard_bundle(), name="b")}
        )
    _round_trip(sample)


def _own_work(bundles):
    rows = []
    for name, bundle in bundles.items():
        with kanfif_edge.load(bundle, "npu") as model:
            sample = model.task.example_inputs(1, seed=9)
            calls = {
                "predict": partial(model.predict, **sample),
                "checks": partial(model.encoder.encode, sample),
            }
            rows.append([name, *(1e3 * each for each in interleaved(calls).values()), 0.08])
    header = ["Model", "`predict`, ms", "Its checks and scaling, ms", "Target"]
    show("Our own work around an NPU call, with a stand-in that takes no time", header, rows)


def _overlap(model, sample, count):
    task, rows = model.task, []
    with _stdout_to_stderr(), closing(open_npu(model.bundle)) as in_process:
        for kind, wait in READING.items():

            def read(wait=wait):
                wait()
                return sample

            def serial():
                for _ in range(count):
                    feeds, flags = task.encode(read())
                    task.decode(in_process.run(feeds), flags)

            times = interleaved(
                {
                    "serial": serial,
                    "map(readers)": lambda: list(model.map([read] * count)),
                    "map(generator)": lambda: list(model.map(read() for _ in range(count))),
                    "submit": lambda: [
                        each.result() for each in [model.submit(**read()) for _ in range(count)]
                    ],
                },
                rounds=3,
            )
            loop = times.pop("serial")
            for way, queued in times.items():
                rows.append([kind, way, 1000 * loop / count, 1000 * queued / count, loop / queued, 1.7])
    title = (
        f"Queues against a serial loop: {DELAY_MS} ms of reading, and a stand-in that holds the GIL as long"
    )
    show(title, ["Reading", "Through", "Serial, ms", "Queued, ms", "Ratio", "Target"], rows)


def _memory(model, sample, count):
    def resident_mb():
        statuses = (Path(f"/proc/{pid}/status") for pid in (os.getpid(), model.queue.worker_pid))
        return [int(proc_field(status, "VmRSS").split()[0]) * 1024 / 1e6 for status in statuses]

    marks = {}
    for done, _ in enumerate(model.map(sample for _ in range(count)), 1):
        if done in (count // 20, count // 2, count):
            marks[done] = resident_mb()
    first = marks.pop(count // 20)
    rows = [[f"{done:,}", *(now - then for now, then in zip(mark, first))] for done, mark in marks.items()]
    title = f"Growth of resident memory after the first {count // 20:,} inferences (target: flat)"
    show(title, ["Inferences", "Parent, MB", "Worker, MB"], rows)


def _round_trip(sample):
    load = partial(kanfif_edge.load, subjects.bundle(), "cpu")
    with load() as local, load(isolate=True) as isolated:
        times = interleaved(
            {
                "local": lambda: local.predict(**sample),
                "predict": lambda: isolated.predict(**sample),
                "submit, then result": lambda: isolated.submit(**sample).result(),
            }
        )
    base = times.pop("local")
    rows = [[call, 1000 * base, 1000 * each, 1000 * (each - base), 0.4] for call, each in times.items()]
    show(
        "A round trip through the worker, on cpu",
        ["Call", "In process, ms", "Worker, ms", "Added", "Target"],
        rows,
    )


@contextmanager
def _stdout_to_stderr():
    """The stand-in prints from below Python, as the real library does."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
