"""The command line. Each command is a file here that defines `command` and imports its work when run."""

from __future__ import annotations

import logging
import sys
from importlib import import_module
from typing import NoReturn

import typer
import typer.core

from kanfif_edge import __version__
from kanfif_edge.cli.output import standard_streams
from kanfif_edge.errors import KanfifError
from kanfif_edge.extras import explain_missing_extra

COMMANDS = (
    "demo",
    "convert",
    "build",
    "inspect",
    "predict",
    "parity",
    "bench",
    "doctor",
    "qualify",
    "serve",
    "status",
    "results",
    "decode",
    "pack",
    "update",
    "rollback",
    "pause",
    "resume",
    "dismiss",
    "train",
    "sweep",
    "eval",
    "dataset",
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kanfif-edge {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """Take trained KAN models to Huawei Ascend NPUs.

    Exit status: 0 done; 1 a check failed or some inputs were rejected; 2 nothing could be done.

    Example: kanfif-edge demo
    """


def build_app() -> typer.Typer:
    # Plain help: rich alone would take longer to import than the rest of `--help`. Older
    # releases of typer escape their brackets for rich unless they think that it is absent.
    typer.core.HAS_RICH = False
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in COMMANDS:
        command = import_module(f"{__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _fail(message: object, status: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    sys.exit(status)


def main() -> None:
    with standard_streams():
        log = logging.getLogger("kanfif_edge")
        log.setLevel(logging.INFO)
        log.addHandler(logging.StreamHandler())
        log.propagate = False
        try:
            with explain_missing_extra():
                build_app()(prog_name="kanfif-edge")
        except KanfifError as error:
            _fail(error, error.exit_status)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}." if error.filename else error
            _fail(cause, KanfifError.exit_status)
