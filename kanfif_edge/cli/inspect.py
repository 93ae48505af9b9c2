from __future__ import annotations

from pathlib import Path
from typing import Optional

import typer


def command(
    model: Path = typer.Argument(..., metavar="BUNDLE|MODEL.onnx", help="A bundle, or anyone's ONNX file."),
    soc: Optional[str] = typer.Option(None, "--soc", metavar="SOC", help="One chip, in place of all."),
    as_json: bool = typer.Option(False, "--json", help="Print JSON, in place of tables."),
) -> None:
    """Show a graph's costs, and the nodes that each chip would reject or run slowly.

    Needs no CANN. Where ATC is installed, it also reads each .om's real placement. Exits with 1 if
    anything would be rejected.

    Example: kanfif-edge inspect model.onnx --soc Ascend310B1
    """
    from kanfif_edge.compiler.inspection.report import inspect
    from kanfif_edge.errors import CheckError

    findings = inspect(model, soc)
    typer.echo(findings.as_json() if as_json else findings.as_text())
    if findings.problems:
        raise CheckError("\n".join(findings.problems))
