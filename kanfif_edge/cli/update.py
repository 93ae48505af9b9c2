from __future__ import annotations

from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.status import STATE

MODEL = typer.Argument(
    ..., metavar="BUNDLE|FILE", help="A folder that `convert` wrote, or a file that `pack` wrote."
)
PROVING_DEVICE = typer.Option(
    None,
    metavar="auto|npu[:N]|cpu|cuda|sim",
    help="Where to test it if no daemon is running. A daemon tests it on its own device.",
)


def command(
    bundle: Path = MODEL,
    state: Path = STATE,
    device: Optional[str] = PROVING_DEVICE,
    accept_change: bool = typer.Option(
        False, "--accept-change", help="Take it even if its answers to recent inputs are far from today's."
    ),
) -> None:
    """Switch the daemon to a new model, if it gives the test answers stored in its bundle.

    It shows how far the new model is from the current one. No request is dropped, the choice survives a
    restart, and `rollback` undoes it.

    Example: kanfif-edge update model.pack --state state
    """
    from kanfif_edge.daemon.config import read_config
    from kanfif_edge.daemon.models.updates import update

    chosen = update(bundle, state, read_config(None, {"device": device}), accept_change)
    typer.echo(f"{state} now uses model {chosen.manifest.model_hash[:12]}, from {bundle}.", err=True)
