from __future__ import annotations

import logging
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, Optional, TextIO

import typer

from kanfif_edge.cli.options import BUNDLE, DEVICE, FORM, RUNTIME, TIMEOUT
from kanfif_edge.errors import CheckError, InputError, KanfifError

if TYPE_CHECKING:
    from kanfif_edge.runtime.folders import FolderRun
    from kanfif_edge.tasks.base import Task

log = logging.getLogger(__name__)

_MOST_DEFAULT_THREADS = 4  # past this, reading is the limit, and each thread adds memory
_ARRAYS = (".npy", ".npz")
_MODELS = (".pth", ".pt", ".pt2", ".onnx", ".om", ".safetensors")
_IMAGERY = (".nc", ".nc4", ".hdf", ".hdf5", ".h5", ".bz2", ".png", ".jpg", ".jpeg")


def command(
    bundle: Path = BUNDLE,
    data: Path = typer.Argument(
        ..., metavar="DATA", help="A folder of samples or scans, one file, or a table."
    ),
    device: str = DEVICE,
    out: Optional[Path] = typer.Option(
        None, "-o", "--out", metavar="FILE", help="Write here: an .npy or .npz by its name, or else CSV."
    ),
    threads: Optional[int] = typer.Option(
        None, metavar="N", help=f"Threads at work. By default one a core, up to {_MOST_DEFAULT_THREADS}."
    ),
    bulletins: Optional[Path] = typer.Option(
        None, metavar="FILE", help="For the on-board model: an ATCF a-deck or b-deck, TCVitals or a CSV."
    ),
    runtime: Optional[str] = RUNTIME,
    form: Optional[str] = FORM,
    timeout: float = TIMEOUT,
) -> None:
    """Run a bundle on sample files, and write CSV.

    A bad file is reported by name and the rest are still processed; the exit status is then 1.

    Example: kanfif-edge predict out samples -o winds.csv
    """
    from kanfif_edge.bundle.folder import MANIFEST, Bundle
    from kanfif_edge.families import options_for
    from kanfif_edge.report.results_arrays import require_fitting_format
    from kanfif_edge.runtime.folders import FolderRun
    from kanfif_edge.runtime.model import load

    opened = Bundle(bundle)
    scan = opened.task.scan(data, **options_for(opened.task.scan, opened.task.name, bulletins=bulletins))
    if out:
        own = (bundle / name for name in (MANIFEST, *opened.manifest.files))
        _protect_inputs(out, opened.task, data, [data, bulletins or data, *own])
        require_fitting_format(opened.task, out)
    if opened.manifest.synthetic:
        log.warning("This model was trained on synthetic data, so its results are not real estimates.")
    threads = min(_cores(), _MOST_DEFAULT_THREADS) if threads is None else threads
    with _writer(out, opened.task) as write, load(
        opened, device, threads, runtime=runtime, form=form, timeout=timeout
    ) as model:
        run = FolderRun(model, scan)
        write(run)
        model.close(wait=False)  # calls are left only on a device that keeps failing
        if not run.predicted:
            raise KanfifError(f"Nothing in {data} could be predicted, for the reasons above.")
    if run.rejected:
        raise CheckError(run.summary())
    log.info("%s", run.summary())


@contextmanager
def _writer(out: Path | None, task: Task) -> Iterator[Callable[[FolderRun], None]]:
    from kanfif_edge.cli.output import results_file, results_stream
    from kanfif_edge.report.results_arrays import write_arrays

    if out and out.suffix.lower() in _ARRAYS:
        with results_file(out) as draft, draft.open("wb") as file:
            yield partial(write_arrays, task=task, suffix=out.suffix, stream=file)
    else:
        with results_stream(out) as stream:
            yield partial(_write_csv, task=task, stream=stream)


def _write_csv(run: FolderRun, task: Task, stream: TextIO) -> None:
    from kanfif_edge.report.results_csv import ResultsCsv

    table = None  # no header without a row
    for item, prediction in run:
        table = table or ResultsCsv(
            stream, task.key_columns, {name: values.shape[1:] for name, values in prediction.items()}
        )
        table.write_prediction(item.key, prediction, item.flags)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _protect_inputs(out: Path, task: Task, data: Path, inputs: list[Path]) -> None:
    """Refuses to replace a file that may hold data or a model, unless it holds earlier results."""
    from kanfif_edge.report.results_arrays import holds_array_results
    from kanfif_edge.report.results_csv import has_results_header

    if not out.is_file() or not out.stat().st_size:
        return
    suffix, is_among_data = out.suffix.lower(), data.resolve() in out.resolve().parents
    if suffix in _ARRAYS:  # an .npy of results looks like any other of its shape
        is_safe = holds_array_results(out, task) and not (is_among_data and suffix == ".npy")
    elif is_among_data:
        is_safe = has_results_header(out, task.key_columns)
    else:
        is_safe = suffix not in _MODELS + _IMAGERY
    if not is_safe or any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"The results would replace {out}, which may hold data or a model. Name a new file.")
