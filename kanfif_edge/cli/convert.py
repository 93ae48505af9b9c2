from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import typer

from kanfif_edge.cli import reading

if TYPE_CHECKING:
    from kanfif_edge.bundle.folder import Bundle

_UNCONVERTED = "the unconverted model"
_USUAL_CHIP = "Ascend310B1"
_GRAPHS = "cpu is the CPU's graph. The NPU's ran on the CPU, in FP32 (sim-fp32) and in simulated FP16."


def command(
    model: Path = typer.Argument(
        ..., help="A .pth, .safetensors, .onnx or .pt2 file, pykan's _state file, or kanfif-onboard."
    ),
    out: Path = typer.Option(..., "-o", "--out", metavar="BUNDLE", help="The bundle folder to write."),
    ranges: Optional[str] = typer.Option(
        None, metavar="FILE|published", help="KAN-FIF's scaling: a JSON file, or the authors' board script's."
    ),
    ranges_from: Optional[Path] = typer.Option(
        None, metavar="DIR", help="Recover KAN-FIF's scaling from its training folder, by the authors' rule."
    ),
    data: Optional[Path] = typer.Option(
        None, metavar="FILE|DIR", help="Samples to prove the conversion on, in place of generated ones."
    ),
    soc: Optional[str] = typer.Option(
        None, "--soc", metavar="SOC", help="Also build the .om, for Ascend310, Ascend310B1 or Ascend310B4."
    ),
    batch: int = typer.Option(1, metavar="N", help="Samples in each call of the NPU's graph."),
    temporal: str = typer.Option(
        "unroll", metavar="unroll|flatten", help="Unroll the LSTM exactly, or distil it on --data (inexact)."
    ),
    pooling: str = typer.Option(
        "matmul", metavar="matmul|two-stage", help="Pool the rings by constant matrices or by AveragePools."
    ),
    tolerance: Optional[float] = typer.Option(
        None, help="The largest error allowed, in the outputs' units. KAN-FIF's default is 0.5 kt and nmi."
    ),
    allow_fp32: Optional[bool] = typer.Option(
        None,
        "--allow-fp32/--no-allow-fp32",
        help="Keep a few nodes in FP32 if FP16 misses the tolerance. On by default, except for KAN-FIF.",
    ),
    all_forms: bool = typer.Option(
        False,
        "--all-forms",
        help="Add the other exact forms of the NPU's graph, for `qualify` to time on the board.",
    ),
    board_script: bool = typer.Option(
        False, "--board-script", help="Make KAN-FIF's graphs take the scaling of the authors' board script."
    ),
    module: Optional[str] = typer.Option(
        None,
        metavar="FILE.py:CLASS",
        help="Run this file, and fill its class from the checkpoint. Needs --data.",
    ),
    library: Optional[str] = typer.Option(
        None,
        metavar="efficient-kan|fastkan|fasterkan",
        help="The checkpoint is this library's, with its defaults.",
    ),
    prefix: Optional[str] = typer.Option(None, help="The key prefix of a KAN inside a larger checkpoint."),
    columns: Optional[str] = reading.COLUMNS,
    pixels: Optional[str] = reading.PIXELS,
    mean: Optional[str] = reading.MEAN,
    std: Optional[str] = reading.STD,
    resize: Optional[str] = reading.RESIZE,
    picture_shape: Optional[str] = reading.PICTURE_SHAPE,
) -> None:
    """Convert a trained model to a proved bundle.

    Example: kanfif-edge convert best.pth --ranges ranges.json -o out
    """
    import kanfif_edge

    bundle = kanfif_edge.convert(
        model,
        out,
        ranges=ranges,
        ranges_from=ranges_from,
        prefix=prefix,
        library=library,
        module=module,
        data=data,
        soc=soc,
        batch=batch,
        temporal=temporal,
        pooling=pooling,
        tolerance=tolerance,
        allow_fp32=allow_fp32,
        all_forms=all_forms,
        board_script=board_script,
        columns=columns,
        pixels=pixels,
        mean=mean,
        std=std,
        resize=resize,
        picture_shape=picture_shape,
    )
    report(bundle, out, f"these weights in {library}'s formula" if library else _UNCONVERTED)


def report(bundle: Bundle, out: Path, against: str = _UNCONVERTED) -> None:
    manifest = bundle.manifest
    lines = [f"Wrote {out}. Error against {against}, max / mean:"]
    rows = dict(manifest.checks)
    if manifest.approximation:
        lines[0] = f"Wrote {out}. Error of the distilled model (inexact), then of its graphs, max / mean:"
        rows = {"distilled": manifest.approximation, **rows}
    for label, errors in rows.items():
        cells = (f"{name} {error.max:.2g} / {error.mean:.2g} ".ljust(32) for name, error in errors.items())
        lines.append(f"  {label:<11}{''.join(cells)}".rstrip())
    allowed = ", ".join(f"{name} {limit:.3g}" for name, limit in manifest.tolerance.fp16.items())
    lines += [
        _GRAPHS,
        f"Allowed in FP16{', in the coarsest column' * bool(manifest.column_tolerance)}: {allowed}.",
    ]
    if manifest.keep_fp32:
        first, more = ", ".join(manifest.keep_fp32[:3]), len(manifest.keep_fp32) - 3
        lines.append(f"Kept in FP32 to meet the tolerance: {first}{f', and {more} more' if more > 0 else ''}")
    if manifest.other_forms:
        lines.append(f"Proved {len(manifest.forms)} forms: {', '.join(manifest.forms)}.")
    lines.append(f"The model's hash begins {bundle.model_hash[:12]}.")
    able = [chip for chip in manifest.estimated_ms if chip not in manifest.refused_chips]
    if bundle.built_socs:
        lines.append(f"Built the .om for {', '.join(bundle.built_socs)}.")
    elif not able:
        lines.append("It runs on cpu only: no chip meets the tolerance.")
    else:
        soc = _USUAL_CHIP if _USUAL_CHIP in able else able[0]
        lines.append("It runs on cpu and sim. For the NPU, build the .om on a machine that has CANN:")
        lines.append(f"  kanfif-edge build {shlex.quote(str(out))} --soc {soc}")
    typer.echo("\n".join(lines), err=True)
