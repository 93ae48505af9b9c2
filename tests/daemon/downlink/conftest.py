import logging
import sys
from types import SimpleNamespace

import pytest

from kanfif_edge.cli import main


@pytest.fixture
def cli(monkeypatch, capfdbinary):
    """Runs the command line in this process, and returns its `status`, `out` (bytes), `text` and `err`."""

    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["kanfif-edge", *map(str, arguments)])
            patch.setattr(logging.getLogger("kanfif_edge"), "handlers", [])
            patch.setattr(logging.getLogger("kanfif_edge"), "propagate", True)
            main()
        out, err = capfdbinary.readouterr()
        return SimpleNamespace(
            status=ended.value.code, out=out, text=out.decode(errors="replace"), err=err.decode()
        )

    return run
