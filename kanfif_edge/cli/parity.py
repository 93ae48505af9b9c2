from __future__ import annotations

import json
import logging
import math
from functools import partial
from pathlib import Path
from typing import Mapping, Optional

import typer

from kanfif_edge.cli.options import DEVICE, FORM, JSON, RUNTIME, TIMEOUT
from kanfif_edge.errors import CheckError, InputError

log = logging.getLogger(__name__)


def command(
    source: Path = typer.Argument(..., metavar="BUNDLE", help="A bundle or, with --record, a checkpoint."),
    device: str = DEVICE,
    as_json: bool = JSON,
    reference: Optional[Path] = typer.Option(
        None, metavar="FILE", help="Compare with this recorded file, in place of the bundle's own reference."
    ),
    tolerance: Optional[float] = typer.Option(
        None, help="The largest error allowed, in the outputs' units. By default, the bundle's."
    ),
    runtime: Optional[str] = RUNTIME,
    form: Optional[str] = FORM,
    timeout: float = TIMEOUT,
    record: Optional[Path] = typer.Option(
        None, metavar="FILE", help="Record a checkpoint's outputs with PyTorch, on CUDA if there is one."
    ),
    data: Optional[Path] = typer.Option(
        None, "--data", metavar="DATA", help="New samples to compare on or, with --record, to record."
    ),
    bulletins: Optional[Path] = typer.Option(
        None, metavar="FILE", help="With --data of scans: where the storms are, as in predict."
    ),
    ranges: Optional[str] = typer.Option(
        None, metavar="FILE|published", help="With --record: as in convert."
    ),
    ranges_from: Optional[Path] = typer.Option(None, metavar="DIR", help="With --record: as in convert."),
    prefix: Optional[str] = typer.Option(None, help="With --record: as in convert."),
    library: Optional[str] = typer.Option(None, metavar="NAME", help="With --record: as in convert."),
    module: Optional[str] = typer.Option(None, metavar="FILE.py:CLASS", help="With --record: as in convert."),
    tf32: bool = typer.Option(False, "--tf32", help="With --record: let CUDA round products to TF32."),
) -> None:
    """Compare a device's outputs with a reference.

    The exit status is 1 if any output misses its tolerance.

    Example: kanfif-edge parity out --device npu

    Example: kanfif-edge parity out --device npu --data new.csv

    Example: kanfif-edge parity best.pth --record gpu.npz
    """
    if record is None:
        recording = {"ranges": ranges, "ranges-from": ranges_from, "prefix": prefix, "library": library}
        _refuse({**recording, "module": module, "tf32": tf32 or None}, "applies only with --record")
        if data:
            _refuse({"reference": reference}, "holds its own inputs, so it does not apply with --data")
        else:
            _refuse({"bulletins": bulletins}, "applies only with --data")
        _compare(source, device, as_json, reference, data, bulletins, tolerance, runtime, form, timeout)
        return
    comparing = {"reference": reference, "tolerance": tolerance, "runtime": runtime, "json": as_json or None}
    _refuse({**comparing, "form": form, "bulletins": bulletins}, "does not apply with --record")
    _check_recording_paths(source, record)

    from kanfif_edge.bundle.reference import write_reference
    from kanfif_edge.compiler.check_inputs import check_inputs
    from kanfif_edge.compiler.sources import Description, open_source
    from kanfif_edge.files.shipped import checkpoint_named
    from kanfif_edge.nets.reference import record_reference, recording_device
    from kanfif_edge.tasks.cyclone.windows import chosen_ranges
    from kanfif_edge.tasks.tensor.files import read_examples
    from kanfif_edge.tasks.tensor.reading import ReadingOptions

    device = recording_device(device)
    said = Description(chosen_ranges(ranges, ranges_from), prefix, library, module)
    examples = None if data is None else partial(read_examples, data, options=ReadingOptions())
    with open_source(checkpoint_named(source), said, examples) as trained:
        recorded = record_reference(trained, check_inputs(trained.task, data), device, tf32)
    verb = "Replaced" if record.exists() else "Wrote"
    write_reference(recorded, record)
    log.info("%s %s, recorded on %s. Compare a bundle with it:", verb, record, recorded.origin.device)
    log.info("  kanfif-edge parity BUNDLE --reference %s", record)


def _refuse(options: Mapping[str, object], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} {reason}. Leave it out.")


def _check_recording_paths(checkpoint: Path, record: Path) -> None:
    from kanfif_edge.bundle.folder import MANIFEST, REFERENCE
    from kanfif_edge.bundle.reference import read_reference

    if checkpoint.is_dir():
        raise InputError(
            f"--record runs the unconverted model, and {checkpoint} is a folder. Name a checkpoint."
        )
    if record.name == REFERENCE and record.with_name(MANIFEST).exists():
        raise InputError(f"{record} is part of a bundle, whose hashes it would break. Name a new file.")
    if record.exists():
        try:
            read_reference(record)
        except InputError:
            raise InputError(
                f"--record would replace {record}, which is no reference. Name a new file."
            ) from None


def _compare(
    path: Path,
    device: str,
    as_json: bool,
    file: Path | None,
    data: Path | None,
    bulletins: Path | None,
    tolerance: float | None,
    runtime: str | None,
    form: str | None,
    timeout: float,
) -> None:
    from kanfif_edge.bundle.folder import Bundle
    from kanfif_edge.bundle.reference import read_reference
    from kanfif_edge.measure.parity import format_parity, measure_parity, require_fit
    from kanfif_edge.runtime.model import load

    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"--tolerance is {tolerance}. Give a finite number, zero or more.")
    bundle = Bundle(path)
    reference = read_reference(file) if file else bundle.reference()
    require_fit(reference, bundle.task, file or path)
    if reference.origin.source_sha256 != bundle.manifest.source_sha256:
        log.warning("warning: %s was recorded from another checkpoint file than this bundle's.", file or path)
    # The bundle's own reference is its known answers, and a miss is then the report, not a refusal.
    with load(bundle, device, runtime=runtime, form=form, timeout=timeout, verify=file is not None) as model:
        if data:
            from kanfif_edge.measure.new_inputs import measure_on_data

            report = measure_on_data(model, data, tolerance, bulletins)
        else:
            report = measure_parity(model, reference, tolerance)
    typer.echo(json.dumps(report, indent=1) if as_json else format_parity(report))
    if not report["passed"]:
        failed = [name for name, output in report["outputs"].items() if not output["passed"]]
        raise CheckError(f"On {model.device}, {' and '.join(failed)} missed the tolerance.")
    if report.get("rejected"):
        raise CheckError(f"Files rejected, for the reasons above: {report['rejected']}. The rest passed.")
