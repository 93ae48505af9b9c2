"""Where a command's results go."""

from __future__ import annotations

import io
import logging
import os
import stat
import sys
from contextlib import contextmanager, suppress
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
    elif (
        path.exists()
        and not path.is_dir()
        and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")))
    ):
        with path.open("a", encoding="utf-8", newline="") as stream:  # a pipe or a device cannot be replaced
            yield stream
    else:
        with results_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            yield stream


@contextmanager
def results_file(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    verb = "Replaced" if path.exists() else "Wrote"
    try:
        with atomic_file(path) as draft:
            if path.exists():  # results that were private stay so
                draft.touch()
                with suppress(OSError):  # some file systems have no modes
                    draft.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
            yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    log.info("%s %s.", verb, path)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Lets a command run with standard streams that are closed, or that fail."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # Else the next file to be opened takes this number, and native code prints into it.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.stdin, sys.stderr = sys.stdin or io.TextIOWrapper(io.BytesIO()), sys.stderr or _discarding()
    try:
        yield
    finally:
        try:
            if sys.stdout:
                sys.stdout.flush()
        except OSError:
            _abandon_standard_output()


def _discarding() -> TextIO:
    return Path(os.devnull).open("w", encoding="utf-8", errors="replace")


def _abandon_standard_output() -> None:
    """Python would try the flush again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    if sys.stdout is None:
        raise InputError("Standard output is closed, so the results would be lost. Redirect it to a file.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", write_through=False)
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError as error:
        _abandon_standard_output()
        if isinstance(error, BrokenPipeError):
            raise typer.Exit from None  # the reader, such as `head`, has all that it wants
        raise
