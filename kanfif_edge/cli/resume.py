from __future__ import annotations

from pathlib import Path

import typer

from kanfif_edge.cli.status import STATE


def command(state: Path = STATE) -> None:
    """Take files from the inbox again, after `pause`.

    Example: kanfif-edge resume --state state
    """
    from kanfif_edge.daemon.models.commands import set_paused

    set_paused(state, False)
    typer.echo(f"{state} is no longer paused.", err=True)
