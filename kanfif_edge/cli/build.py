from __future__ import annotations

import shlex
from pathlib import Path

import typer


def command(
    bundle: Path = typer.Argument(..., help="A folder that `convert` wrote."),
    soc: str = typer.Option(
        ..., "--soc", metavar="SOC", help="Ascend310, or Ascend310B1 to B4. `doctor` names a board's chip."
    ),
    from_fp32: bool = typer.Option(
        False, "--from-fp32", help="Let ATC lower the FP32 graph itself, if this CANN rejects FP16 ONNX."
    ),
    timeout: int = typer.Option(3600, min=1, metavar="SECONDS", help="Stop ATC after this long."),
) -> None:
    """Build a bundle's .om with Huawei's ATC. Needs CANN, but no NPU and no torch.

    Example: kanfif-edge build out --soc Ascend310B1
    """
    from kanfif_edge.ascend.atc import build_om
    from kanfif_edge.bundle.folder import Bundle

    om = build_om(Bundle(bundle), soc, from_fp32, timeout)
    check = f"kanfif-edge parity {shlex.quote(str(bundle))} --device npu"
    typer.echo(f"Wrote {om}. Check it on the board with: {check}", err=True)
