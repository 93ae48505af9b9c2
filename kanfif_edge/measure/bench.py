"""A bundle's speed and memory on one device."""

from __future__ import annotations

import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any, Callable

import numpy as np

from kanfif_edge.families import FAMILIES
from kanfif_edge.measure.latency import LEAST_RUNS, describe_noise, format_ms, summarise
from kanfif_edge.measure.subject import describe_subject, finite_or_none, proc_field, subject_lines
from kanfif_edge.measure.timing import Timer
from kanfif_edge.report.text import aligned
from kanfif_edge.runtime.model import Model

FORMAT_VERSION = 1


def measure_speed(open_model: Callable[[], Model], runs: int, threads: int) -> dict[str, Any]:
    """A report of JSON values. `open_model` is timed too, and loads the model with `threads`."""
    start = perf_counter()
    with open_model() as model, tempfile.TemporaryDirectory(prefix="kanfif-bench-") as folder:
        load_seconds = perf_counter() - start
        timer = Timer(model, Path(folder))
        first_seconds = float(timer.end_to_end(1)[0])
        timer.warm_up()
        end_to_end, stages = timer.latencies(runs)
        throughput = timer.throughput(runs)
        errors, noise = timer.errors(), describe_noise(end_to_end)
        paper = FAMILIES[model.task.name].paper if model.queue.device.is_chip else None
        report = {
            "format_version": FORMAT_VERSION,
            "passed": all(error.passed for error in errors.values()),
            **describe_subject(model),
            "threads": threads,
            "runs": runs,
            "batch": model.queue.batch,
            "load_ms": 1000 * load_seconds,
            "first_inference_ms": 1000 * first_seconds,
            "model_only_ms": summarise(stages["model"]),
            "end_to_end_ms": summarise(end_to_end),
            "stages_ms": {stage: 1000 * float(np.median(seconds)) for stage, seconds in stages.items()},
            "throughput_per_s": throughput,
            "peak_memory_mb": {"main": _peak_mb("self"), "worker": _peak_mb(model.queue.worker_pid)},
            "paper_ms": paper.ms if paper else None,
            "outputs": {
                name: {"max_error": finite_or_none(error.max), "tolerance": error.tolerance}
                for name, error in errors.items()
            },
            "noisy": noise is not None,
        }
    return {**report, "warnings": _warnings(report, noise)}


def _peak_mb(process: int | str | None) -> float | None:
    # Not getrusage, whose peak includes that of the process that started this one.
    peak = proc_field(Path(f"/proc/{process}/status"), "VmHWM") if process else None
    return int(peak.split()[0]) * 1024 / 1e6 if peak else None


def _warnings(report: dict[str, Any], noise: str | None) -> list[str]:
    warnings = []
    if report["simulated"]:
        warnings.append("These are the CPU's times for a simulation. They say nothing of an NPU's speed.")
    if noise:
        warnings.append(f"This run was noisy: {noise}. Stop other work, let the machine cool, and repeat it.")
    unsupported = [f"p{rank} needs {least}" for rank, least in LEAST_RUNS.items() if report["runs"] < least]
    if unsupported:
        warnings.append(f"Too few runs for some percentiles: {', '.join(unsupported)}. Raise --runs.")
    return warnings


def format_speed(report: dict[str, Any]) -> str:
    ranks = [f"p{rank}" for rank in LEAST_RUNS]
    latency = [
        ["One sample, ms", *ranks],
        ["model only", *(format_ms(report["model_only_ms"][rank]) for rank in ranks)],
        ["end to end (predict)", *(format_ms(report["end_to_end_ms"][rank]) for rank in ranks)],
    ]
    stages = [[stage.replace("_", " "), format_ms(time)] for stage, time in report["stages_ms"].items()]
    peaks = [f"{size:.0f} MB {name}" for name, size in report["peak_memory_mb"].items() if size]
    errors = [
        f"{name} " + ("not finite" if each["max_error"] is None else f"within {each['max_error']:.2g}")
        for name, each in report["outputs"].items()
    ]
    paper = FAMILIES[report["bundle"]["task"]].paper if report["paper_ms"] else None
    return "\n".join(
        [
            *subject_lines(report),
            f"Runs       {report['runs']} of each kind, threads: {report['threads']}",
            "",
            *aligned(latency),
            *([f"For comparison, {paper.ms} ms a sample is {paper.source}."] if paper else []),
            "",
            *aligned([["Stage, median", "ms"], *stages]),
            "",
            f"Load             {report['load_ms']:.0f} ms",
            f"First inference  {format_ms(report['first_inference_ms'])} ms",
            f"Throughput       {report['throughput_per_s']:,.0f} samples/s from files through the queues, "
            f"up to {report['batch']} a call",
            f"Peak memory      {' + '.join(peaks) or 'unknown'}",
            f"Outputs          {'correct' if report['passed'] else 'WRONG'}: {', '.join(errors)}",
        ]
    )
