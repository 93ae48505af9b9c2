from __future__ import annotations

import logging
import os
import shlex
from pathlib import Path
from typing import Optional

import typer

log = logging.getLogger(__name__)


def command(
    out: Optional[Path] = typer.Option(
        None, "-o", "--out", metavar="DIR", help="A new folder to keep the data, checkpoints and bundles in."
    ),
    onboard: bool = typer.Option(False, "--onboard", help="Train nothing: only go from scans to fixes."),
) -> None:
    """Train, convert, check and predict on synthetic storms, then go from scans to fixes.

    It downloads nothing and, without -o, leaves nothing behind.

    Example: kanfif-edge demo -o demo
    """
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="kanfif-demo-") as scratch:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", scratch)  # torch makes it, even to leave it empty
        from kanfif_edge.demo import run_demo

        typer.echo("\n\n".join(part.as_text() for part in run_demo(out or Path(scratch, "demo"), onboard)))
    if out is None:
        log.info("\nTo keep the files: kanfif-edge demo -o DIR")
    else:
        paths = (shlex.quote(str(out / part)) for part in ("onboard", "scans", "bulletins.dat"))
        log.info("\nNext: kanfif-edge predict %s %s --bulletins %s", *paths)
