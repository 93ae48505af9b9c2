from __future__ import annotations

import json
import logging
from functools import partial
from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.options import BUNDLE, DEVICE, FORM, JSON, RUNTIME, TIMEOUT
from kanfif_edge.errors import CheckError

log = logging.getLogger(__name__)


def command(
    bundle: Path = BUNDLE,
    device: str = DEVICE,
    as_json: bool = JSON,
    runs: int = typer.Option(
        1000, min=11, max=1_000_000, metavar="N", help="Timed calls of each kind. p99 needs 662."
    ),
    threads: int = typer.Option(1, metavar="N", help="Threads at work in the throughput test."),
    runtime: Optional[str] = RUNTIME,
    form: Optional[str] = FORM,
    timeout: float = TIMEOUT,
) -> None:
    """Time a bundle on a device, checking its outputs.

    Reports load time, latency, time per stage, throughput and peak memory.

    Example: kanfif-edge bench out --device npu
    """
    from kanfif_edge.measure.bench import format_speed, measure_speed
    from kanfif_edge.runtime.model import load

    # A worker that was replaced on the way would spoil the times and the peak memory.
    open_model = partial(
        load, bundle, device, threads, runtime=runtime, form=form, timeout=timeout, restart=False
    )
    report = measure_speed(open_model, runs, threads)
    typer.echo(json.dumps(report, indent=1) if as_json else format_speed(report))
    for warning in report["warnings"]:
        log.warning("warning: %s", warning)
    if not report["passed"]:
        raise CheckError(
            f"The {report['device']} device gave wrong outputs, so its times mean nothing. "
            "Run `kanfif-edge parity` on it."
        )
