from __future__ import annotations

from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.options import BUNDLE


def command(
    bundle: Path = BUNDLE,
    state: Path = typer.Option(..., metavar="DIR", help="The folder given to `serve --state`."),
    device: Optional[str] = typer.Option(
        None,
        metavar="auto|npu[:N]|cpu|cuda|sim",
        help="Where to prove it if no daemon is running. A daemon proves it on its own device.",
    ),
) -> None:
    """Switch the daemon to a new bundle, if it passes its proof.

    No request is dropped, and the choice survives a restart.

    Example: kanfif-edge update new-bundle --state state
    """
    from kanfif_edge.daemon.config import read_config
    from kanfif_edge.daemon.models.updates import update

    chosen = update(bundle, state, read_config(None, {"device": device}))
    typer.echo(f"{state} now uses model {chosen.model_hash[:12]}, from {bundle}.", err=True)
