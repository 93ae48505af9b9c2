from __future__ import annotations

from pathlib import Path

import typer

from kanfif_edge.cli.status import STATE


def command(state: Path = STATE) -> None:
    """Clear the notices of a reverted model or of dropped data from `status`. Their events stay.

    Example: kanfif-edge dismiss --state state
    """
    from kanfif_edge.daemon.models.commands import dismiss

    dismiss(state)
    typer.echo(f"Dismissed the past problems of {state}.", err=True)
