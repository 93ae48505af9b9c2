"""Parity on inputs that have no recorded answers: another of the bundle's graphs gives them, in FP32."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from kanfif_edge.bundle.folder import CPU_GRAPH
from kanfif_edge.bundle.reference import Origin
from kanfif_edge.errors import InputError
from kanfif_edge.families import options_for
from kanfif_edge.measure.parity import parity_report
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.model import Model
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.tasks.base import Arrays, Item, Prediction

log = logging.getLogger(__name__)


def measure_on_data(
    model: Model, data: Path, tolerance: float | None = None, bulletins: Path | None = None
) -> dict[str, Any]:
    """`measure_parity`'s report, with the flags, the rejected files' count and the worst samples' files."""
    bundle, task = model.bundle, model.task
    # The CPU's graph would only agree with itself, so `cpu` is held to the NPU's, which is another rewrite.
    on_cpu = model.device == "cpu"
    graph = bundle.onnx_path(precision="fp32") if on_cpu else bundle.path / CPU_GRAPH
    batch = bundle.manifest.batch if on_cpu else bundle.manifest.cpu_batch
    results: list[tuple[Item, Prediction, Prediction]] = []
    rejected = 0
    with closing(OnnxRunner(open_session(graph, 1), "cpu", batch, static=on_cpu)) as reference:
        for entry in task.scan(data, **options_for(task.scan, task.name, bulletins=bulletins)).entries:
            try:
                if isinstance(entry, Item):
                    inputs = entry.read()
                    got = model.predict(**inputs)
                    results.append((entry, got, task.decode(reference.run(task.feeds(inputs)), got.flags)))
                elif entry.rejected:
                    raise InputError(entry.reason)
            except InputError as error:
                rejected += 1
                log.warning("rejected %s: %s", printable(entry.source), printable(error))
    if not results:
        raise InputError(f"{data} holds no usable sample. Mend it, or leave out --data.")

    items, actual, expected = zip(*results)
    flags = [own for got in actual for own in got.flags]
    versions = {"onnxruntime": onnxruntime.__version__}
    origin = Origin(device="cpu", versions=versions, source_sha256=bundle.manifest.source_sha256)
    outputs, answers = Prediction(_joined(actual), flags), _joined(expected)
    for name, values in answers.items():
        undefined = ~np.isfinite(values)
        if undefined.all():
            raise InputError(f"The model's {name} is not finite on any sample in {data}. Give other samples.")
        if undefined.any():
            log.warning(
                "%d values of %s are not finite even in FP32, and are not compared.", undefined.sum(), name
            )
            values[undefined] = outputs[name][undefined] = 0
    report = parity_report(model, outputs, answers, origin, tolerance)
    starts = np.cumsum([0, *(len(got.flags) for got in actual)])
    for output in report["outputs"].values():
        for worst in output["worst"]:
            index = int(np.searchsorted(starts, worst["sample"], "right")) - 1
            row = f", row {worst['sample'] - starts[index]}" if len(actual[index].flags) > 1 else ""
            worst["source"] = items[index].source + row
    report["reference"]["graph"] = graph.name
    return {**report, "flags": dict(Counter(flag for own in flags for flag in own)), "rejected": rejected}


def _joined(predictions: tuple[Prediction, ...]) -> Arrays:
    return {name: np.concatenate([each[name] for each in predictions]) for name in predictions[0]}
