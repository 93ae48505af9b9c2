"""Runs the command line inside the test's own process, where a new one would add only time."""

import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

import pytest

from kanfif_edge.cli import main


def invoke(*arguments):
    """Like `tests.support.run_cli`."""
    log, out, err = logging.getLogger("kanfif_edge"), io.StringIO(), io.StringIO()
    argv, level = ["kanfif-edge", *map(str, arguments)], log.level
    with (
        mock.patch.object(sys, "argv", argv),
        mock.patch.multiple(log, handlers=[], propagate=True),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    log.setLevel(level)
    return CompletedProcess(argv, end.value.code or 0, out.getvalue(), err.getvalue())
