from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import typer

if TYPE_CHECKING:
    from kanfif_edge.bundle.folder import Bundle


def command(
    checkpoint: Path = typer.Argument(..., help="A .pth or .safetensors file, or pykan's _state file."),
    out: Path = typer.Option(..., "-o", "--out", metavar="BUNDLE", help="The bundle folder to write."),
    ranges: Optional[str] = typer.Option(
        None, metavar="FILE|published", help="KAN-FIF's scaling: a JSON file, or the authors' board script's."
    ),
    ranges_from: Optional[Path] = typer.Option(
        None, metavar="DIR", help="Recover KAN-FIF's scaling from its training folder, by the authors' rule."
    ),
    data: Optional[Path] = typer.Option(
        None, metavar="DIR", help="Samples to prove the conversion on, in place of generated ones."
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
    prefix: Optional[str] = typer.Option(None, help="The key prefix of a KAN inside a larger checkpoint."),
) -> None:
    """Convert a checkpoint to a proved bundle.

    Example: kanfif-edge convert best.pth --ranges ranges.json -o out
    """
    import kanfif_edge

    bundle = kanfif_edge.convert(
        checkpoint,
        out,
        ranges=ranges,
        ranges_from=ranges_from,
        prefix=prefix,
        data=data,
        soc=soc,
        batch=batch,
        temporal=temporal,
        pooling=pooling,
        tolerance=tolerance,
        allow_fp32=allow_fp32,
    )
    report(bundle, out)


def report(bundle: Bundle, out: Path) -> None:
    manifest = bundle.manifest
    lines = [f"Wrote {out}. Error against the unconverted model, max / mean:"]
    rows = dict(manifest.checks)
    if manifest.approximation:
        lines[0] = f"Wrote {out}. Error of the distilled model (inexact), then of its graphs, max / mean:"
        rows = {"distilled": manifest.approximation, **rows}
    for label, errors in rows.items():
        cells = (f"{name} {error.max:.2g} / {error.mean:.2g}".ljust(32) for name, error in errors.items())
        lines.append(f"  {label:<11}{''.join(cells)}".rstrip())
    if manifest.keep_fp32:
        lines.append(f"Kept in FP32 to meet the tolerance: {', '.join(manifest.keep_fp32)}")
    if bundle.built_socs:
        lines.append(f"Built the .om for {', '.join(bundle.built_socs)}.")
    else:
        lines.append("It runs on cpu and sim. For the NPU, build the .om on a machine that has CANN:")
        lines.append(f"  kanfif-edge build {shlex.quote(str(out))} --soc Ascend310B1")
    typer.echo("\n".join(lines), err=True)
