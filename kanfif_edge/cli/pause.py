from __future__ import annotations

from pathlib import Path

import typer

from kanfif_edge.cli.status import STATE


def command(state: Path = STATE) -> None:
    """Stop taking files from the inbox until `resume`, even across a restart. HTTP goes on.

    Example: kanfif-edge pause --state state
    """
    from kanfif_edge.daemon.models.commands import set_paused

    set_paused(state, True)
    typer.echo(f"{state} is paused. Files stay in its inbox until `kanfif-edge resume`.", err=True)
