from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.options import JSON
from kanfif_edge.errors import CheckError


def command(
    bundle: Optional[Path] = typer.Argument(None, help="Also run this bundle's known answers on the chip."),
    as_json: bool = JSON,
) -> None:
    """Check that this machine can run on the NPU.

    Covers Python, CANN, the driver, the chip, permissions and the runtimes, with a fix for each failure.

    Example: kanfif-edge doctor
    """
    from kanfif_edge.bundle.folder import Bundle
    from kanfif_edge.runtime.npu.doctor import FAIL, examine

    checks = []
    for check in examine(Bundle(bundle) if bundle else None):
        checks.append(check)
        if not as_json:
            typer.echo(f"{check.status:<6}{check.name:<13}{check.detail}")
            if check.fix:
                typer.echo(f"{'':<19}Fix: {check.fix}")
    failed = [check.name for check in checks if check.status == FAIL]
    if as_json:
        rows = [{**check._asdict(), "status": check.status.lower()} for check in checks]
        typer.echo(json.dumps({"format_version": 1, "ready": not failed, "checks": rows}, indent=1))
    if failed:
        spare = "" if "Python" in failed else " `--device cpu` needs none of them."
        raise CheckError(f"This machine cannot run on the NPU yet: {', '.join(failed)} failed.{spare}")
    name = shlex.quote(str(bundle or "BUNDLE"))
    typer.echo(f"Ready. Next: kanfif-edge qualify {name} -o report.zip", err=True)
