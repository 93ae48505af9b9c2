from __future__ import annotations

import shlex
from pathlib import Path
from typing import Optional

import typer


def command(
    bundle: Path = typer.Argument(..., help="A folder that `convert` wrote."),
    soc: str = typer.Option(
        ..., "--soc", metavar="SOC", help="Ascend310, or Ascend310B1 to B4. `doctor` names a board's chip."
    ),
    form: Optional[str] = typer.Option(
        None, metavar="NAME", help="Build only this one of the forms that `convert --all-forms` made."
    ),
    from_fp32: bool = typer.Option(
        False, "--from-fp32", help="Start with the FP32 graph, which is otherwise tried if ATC rejects FP16."
    ),
    timeout: int = typer.Option(3600, min=1, metavar="SECONDS", help="Stop ATC after this long on a form."),
) -> None:
    """Build an .om of each of a bundle's forms with Huawei's ATC. Needs CANN, but no NPU and no torch.

    Example: kanfif-edge build out --soc Ascend310B1
    """
    from kanfif_edge.ascend.atc import build_forms, build_om
    from kanfif_edge.bundle.folder import Bundle

    arguments = (Bundle(bundle), soc, from_fp32, timeout)
    built = [build_om(*arguments, form)] if form else build_forms(*arguments)
    check = f"kanfif-edge qualify {shlex.quote(str(bundle))} -o report.zip"
    typer.echo(f"Wrote {', '.join(map(str, built))}. Next, on the board: {check}", err=True)
