from __future__ import annotations

from pathlib import Path

import typer

from kanfif_edge.cli.status import STATE


def command(state: Path = STATE) -> None:
    """Clear the problems that tell of the past, such as a reverted model. Their events stay.

    Example: kanfif-edge dismiss --state state
    """
    from kanfif_edge.daemon.models.commands import dismiss

    dismiss(state)
    typer.echo(f"Dismissed the past problems of {state}.", err=True)
