from __future__ import annotations

import logging
import os
import time
from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.options import RUNTIME
from kanfif_edge.cli.update import MODEL


def command(
    bundle: Path = MODEL,
    state: Path = typer.Option(..., metavar="DIR", help="Where the daemon keeps its results and models."),
    inbox: Optional[str] = typer.Option(
        None, metavar="DIR", help="The folder that it takes files out of. By default, `inbox` in --state."
    ),
    port: Optional[int] = typer.Option(None, metavar="N", help="The HTTP port: 8000, or 0 for a free one."),
    host: Optional[str] = typer.Option(
        None, metavar="ADDRESS", help="127.0.0.1 by default. Any other needs a token in KANFIF_EDGE_TOKEN."
    ),
    device: Optional[str] = typer.Option(
        None,
        metavar="auto|npu[:N]|cpu|cuda|sim",
        help="auto, the default, moves to the CPU while the NPU fails; the others never fall back.",
    ),
    runtime: Optional[str] = RUNTIME,
    trust: Optional[Path] = typer.Option(
        None, metavar="PUBLIC.pem", help="Take only new models that `pack` signed with this Ed25519 key."
    ),
    config: Optional[Path] = typer.Option(None, metavar="FILE", help="TOML settings. Options override them."),
) -> None:
    """Run a model unattended, on files dropped in a folder and over HTTP.

    A model that `update` chose stays in force until this command names a different bundle.

    Example: kanfif-edge serve bundle --state state
    """
    # One thread of OpenBLAS is plenty here, and each of the others costs memory and start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kanfif_edge.daemon.config import read_config
    from kanfif_edge.daemon.serve import serve

    stamped = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    stamped.converter = time.gmtime
    for handler in logging.getLogger("kanfif_edge").handlers:
        handler.setFormatter(stamped)
    options = {
        "device": device,
        "runtime": runtime,
        "trust": trust,
        "inbox.folder": inbox,
        "http.host": host,
        "http.port": port,
        "http.token": os.environ.pop("KANFIF_EDGE_TOKEN", None) or None,
    }
    serve(bundle, state, read_config(config, options))
