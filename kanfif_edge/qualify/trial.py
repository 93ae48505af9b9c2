"""Checks and times one form under one runtime. It is a program, since a process can start ACL only once."""

from __future__ import annotations

import faulthandler
import json
import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Callable, NamedTuple, Optional

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import KanfifError
from kanfif_edge.measure.latency import LEAST_RUNS, describe_noise, summarise
from kanfif_edge.measure.subject import finite_or_none
from kanfif_edge.qualify.archive import Measurement
from kanfif_edge.runtime.known_answers import KnownAnswers
from kanfif_edge.runtime.npu.acl import Acl
from kanfif_edge.runtime.npu.runner import NpuRunner
from kanfif_edge.runtime.npu.selection import find_om, first_importable
from kanfif_edge.tasks.agreement import misses


class Orders(NamedTuple):
    """What a trial is to run."""

    bundle: str
    soc: str
    device_index: int
    form: str
    runtime: str
    seconds: float  # for each kind of timing
    stages_om: Optional[str] = None  # if given, this is run in place of the form, to find a wrong stage

    def command(self, result: Path) -> list[str]:
        return [sys.executable, "-m", "kanfif_edge.qualify.trial", json.dumps(self), str(result)]


def _check(bundle: Bundle, known: KnownAnswers, runner: NpuRunner) -> Measurement:
    outputs = runner.run(known.feeds)[: len(bundle.manifest.outputs)]  # any others are stages
    agreements = known.compare(bundle.task.decode(outputs, [()] * len(known.feeds[0])))
    errors = {name: finite_or_none(each.max) for name, each in agreements.items()}
    return Measurement(errors=errors, wrong="; ".join(misses(agreements)))


def measure(bundle: Bundle, orders: Orders) -> Measurement:
    form, library = bundle.manifest.form(orders.form), first_importable([orders.runtime])
    known = KnownAnswers(bundle, "npu")
    with closing(
        NpuRunner(library, find_om(bundle, orders.soc, form.name), form, orders.device_index)
    ) as runner:

        def time_calls(samples: int) -> np.ndarray:
            batch = [feed[np.arange(samples) % len(feed)] for feed in known.feeds]
            return _timed(lambda: runner.run(batch), orders.seconds)

        before = _check(bundle, known, runner)
        if before.wrong:
            return before
        calls = time_calls(bundle.manifest.batch)
        full = calls if form.batch == bundle.manifest.batch else time_calls(form.batch)
        alone = _timed(library.execute_in_place, orders.seconds) if isinstance(library, Acl) else None
        times = {
            "call_ms": summarise(calls),
            "sample_ms": 1000 * float(np.median(full)) / form.batch,
            "device_ms": None if alone is None else 1000 * float(np.median(alone)),
            "noise": describe_noise(calls),
        }
        after = _check(bundle, known, runner)  # a chip may go wrong only once it is warm
    return after.model_copy(update={"right_at_first": True} if after.wrong else times)


def find_wrong_stage(bundle: Bundle, orders: Orders) -> Measurement:
    stages = bundle.stages(orders.form)
    assert stages and orders.stages_om
    library, known = first_importable([orders.runtime]), KnownAnswers(bundle, "npu")
    with closing(NpuRunner(library, Path(orders.stages_om), stages.form, orders.device_index)) as runner:
        stage = stages.first_wrong(runner.infer(stages.feeds(known.feeds)))
        if stage:
            return Measurement(wrong=str(stage))
        missed = _check(bundle, known, runner).wrong
    elsewhere = f"Every stage is right for the first known answer, the only one stored, yet {missed}."
    return Measurement(wrong=missed and elsewhere)


def _timed(call: Callable[[], object], seconds: float) -> np.ndarray:
    """The seconds of each call: enough of them for a median, and for the 99th percentile if time allows."""
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while len(times) < LEAST_RUNS[50] or (len(times) < LEAST_RUNS[99] and time.monotonic() < deadline):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.array(times)


def main() -> None:
    # The log then shows in which of the library's calls it crashed, or hung until it was stopped.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    orders = Orders(*json.loads(sys.argv[1]))
    try:
        measurement = (find_wrong_stage if orders.stages_om else measure)(Bundle(orders.bundle), orders)
    except KanfifError as error:
        sys.exit(" ".join(str(error).split()))
    Path(sys.argv[2]).write_text(measurement.model_dump_json(), "utf-8")


if __name__ == "__main__":
    main()
