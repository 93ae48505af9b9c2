"""Where a command's results go."""

from __future__ import annotations

import io
import logging
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, TextIO

import typer

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file

log = logging.getLogger(__name__)


@contextmanager
def results_stream(path: Path | None) -> Iterator[TextIO]:
    """UTF-8 text: standard output, or a file that appears only if the block succeeds."""
    if path is None or str(path) == "-":
        with _standard_output() as stream:
            yield stream
    elif path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    elif path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/"))):
        with path.open("a", encoding="utf-8", newline="") as stream:  # a pipe or a device cannot be replaced
            yield stream
    else:
        verb = "Replaced" if path.exists() else "Wrote"
        try:
            with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
                yield stream
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
        log.info("%s %s.", verb, path)


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", write_through=False)
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError as error:
        # Python would try the flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit from None  # the reader, such as `head`, has all that it wants
        raise
