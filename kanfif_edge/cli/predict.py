from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Optional, TextIO

import typer

from kanfif_edge.cli.options import BUNDLE, DEVICE, RUNTIME, TIMEOUT
from kanfif_edge.errors import CheckError, InputError, KanfifError

if TYPE_CHECKING:
    from kanfif_edge.runtime.folders import FolderRun
    from kanfif_edge.tasks.base import Task

log = logging.getLogger(__name__)

_MOST_DEFAULT_THREADS = 4  # past this, reading is the limit, and each thread adds memory


def command(
    bundle: Path = BUNDLE,
    data: Path = typer.Argument(..., metavar="DATA", help="A folder of samples, or one file."),
    device: str = DEVICE,
    out: Optional[Path] = typer.Option(
        None, "-o", "--out", metavar="FILE", help="Write the CSV here, in place of standard output."
    ),
    threads: Optional[int] = typer.Option(
        None, metavar="N", help=f"Threads at work. By default one a core, up to {_MOST_DEFAULT_THREADS}."
    ),
    bulletins: Optional[Path] = typer.Option(
        None, metavar="FILE", help="For the on-board model: an ATCF a-deck or b-deck, TCVitals or a CSV."
    ),
    runtime: Optional[str] = RUNTIME,
    timeout: float = TIMEOUT,
) -> None:
    """Run a bundle on sample files, and write CSV.

    A bad file is reported by name and the rest are still processed; the exit status is then 1.

    Example: kanfif-edge predict out samples -o winds.csv
    """
    from kanfif_edge.bundle.folder import Bundle
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.families import options_for
    from kanfif_edge.runtime.folders import FolderRun
    from kanfif_edge.runtime.model import load

    opened = Bundle(bundle)
    scan = opened.task.scan(data, **options_for(opened.task.scan, opened.task.name, bulletins=bulletins))
    if out:
        _protect_inputs(
            out, [data, bundle / "manifest.json", *(bundle / name for name in opened.manifest.files)]
        )
    if opened.manifest.synthetic:
        log.warning("This model was trained on synthetic data, so its results are not real estimates.")
    threads = min(_cores(), _MOST_DEFAULT_THREADS) if threads is None else threads
    with results_stream(out) as stream, load(
        opened, device, threads, runtime=runtime, timeout=timeout
    ) as model:
        run = FolderRun(model, scan)
        _write(run, opened.task, stream)
        model.close(wait=False)  # calls are left only on a device that keeps failing
        if not run.predicted:
            raise KanfifError(f"Nothing in {data} could be predicted, for the reasons above.")
    counts = {"skipped": run.skipped, "rejected": run.rejected, "not reached": run.remaining}
    others = "".join(f", {count} {fate}" for fate, count in counts.items() if count)
    summary = f"{run.predicted} of {scan.total} files predicted on {model.device}{others}."
    if run.rejected:
        raise CheckError(summary)
    log.info("%s", summary)


def _write(run: FolderRun, task: Task, stream: TextIO) -> None:
    from kanfif_edge.report.results_csv import ResultsCsv

    table = None  # no header without a row
    for item, prediction in run:
        table = table or ResultsCsv(
            stream, task.key_columns, {name: values.shape[1:] for name, values in prediction.items()}
        )
        table.write_prediction(item.key, prediction, item.flags)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _protect_inputs(out: Path, inputs: list[Path]) -> None:
    is_sample = out.suffix.lower() in (".npy", ".npz", ".nc", ".pth")
    if out.is_file() and (is_sample or any(map(out.samefile, inputs))):
        raise InputError(
            f"The CSV would replace {out}, which holds data or a model. Name a .csv file with -o."
        )
