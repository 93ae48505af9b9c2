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
        None, "-o", "--out", metavar="DIR", help="A new folder to keep the data, checkpoints and bundle in."
    ),
) -> None:
    """Train, convert, check and predict on synthetic storms.

    It downloads nothing and, without -o, leaves nothing behind.

    Example: kanfif-edge demo -o demo
    """
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="kanfif-demo-") as scratch:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", scratch)  # torch makes it, even to leave it empty
        from kanfif_edge.demo import run_demo

        typer.echo(run_demo(out or Path(scratch, "demo")).as_text())
    if out is None:
        log.info("\nTo keep the data, the checkpoint and the bundle: kanfif-edge demo -o DIR")
    else:
        bundle, samples = (shlex.quote(str(out / part)) for part in ("bundle", "data/test"))
        log.info("\nNext: kanfif-edge predict %s %s", bundle, samples)
