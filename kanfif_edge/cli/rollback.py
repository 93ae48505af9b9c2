from __future__ import annotations

from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.status import STATE
from kanfif_edge.cli.update import PROVING_DEVICE


def command(state: Path = STATE, device: Optional[str] = PROVING_DEVICE) -> None:
    """Return the daemon to the model that it had before the last update.

    The choice survives a restart. The model that leaves is removed, so a repeat cannot bring it back.

    Example: kanfif-edge rollback --state state
    """
    from kanfif_edge.daemon.config import read_config
    from kanfif_edge.daemon.models.commands import rollback

    model_hash = rollback(state, read_config(None, {"device": device}))
    typer.echo(f"{state} is back on model {model_hash[:12]}.", err=True)
