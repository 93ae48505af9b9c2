"""ais_bench's InferSession, in its interfaces of 2023 to 2025."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from kanfif_edge.runtime.npu.library import Library, Port

_CALLS_PER_RESET = 256


class AisBench(Library):
    name = "ais_bench"
    remedy = "Install Huawei's aclruntime and ais_bench wheels from github.com/Ascend/tools, not PyPI."
    # Since June 2024 it refuses a file that is group-writable, a link, another's, or at an unusual path.
    needs_private_file = True

    @staticmethod
    def installed() -> bool:
        # An unrelated package on PyPI has the same top-level name.
        spec = find_spec("ais_bench")
        folders = (spec and spec.submodule_search_locations) or []
        return any(Path(folder, "infer", "interface.py").is_file() for folder in folders)

    def __init__(self) -> None:
        self._interface = import_module("ais_bench.infer.interface")
        self._session: Any = None
        self._calls, self._complaint = 0, ""
        self._printed = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def load(self, om: Path, index: int) -> tuple[list[Port], list[Port]]:
        with self._listening():
            self._session = self._interface.InferSession(index, str(om))
        return _ports(self._session.get_inputs()), _ports(self._session.get_outputs())

    def execute(self, feeds: list[np.ndarray]) -> Sequence[np.ndarray]:
        self._calls += 1
        if self._calls % _CALLS_PER_RESET == 0:
            self._forget_timings()
            self._forget_printed()
        with self._listening():
            return self._session.infer(feeds)

    def last_complaint(self) -> str:
        return self._complaint

    @contextmanager
    def _listening(self) -> Iterator[None]:
        """aclruntime raises the same words for every failure, and prints the cause from native code."""
        saved, self._complaint = os.dup(1), ""
        os.dup2(self._printed.fileno(), 1)
        try:
            yield
        except Exception:
            sys.stdout.flush()
            self._printed.seek(0)
            lines = self._printed.read().decode(errors="replace").splitlines()
            self._complaint = " ".join(line for line in lines if not line.startswith("[INFO]"))
            self._forget_printed()
            raise
        finally:
            os.dup2(saved, 1)
            os.close(saved)

    def _forget_printed(self) -> None:
        self._printed.seek(0)
        self._printed.truncate()

    def _forget_timings(self) -> None:
        """The library keeps the time of every execution, and of every copy to and from the chip."""
        if hasattr(self._session, "reset_summaryinfo"):
            self._session.reset_summaryinfo()
        else:
            self._session.reset_sumaryinfo()  # 2023's spelling
        if hasattr(self._interface, "MemorySummary"):
            self._interface.MemorySummary.reset()

    def release(self) -> None:
        session, self._session = self._session, None
        self._printed.close()
        if session is None:
            return
        try:
            # From 2024 `finalize` only ends ACL, and the model must be unloaded first.
            if hasattr(session, "free_resource"):
                session.free_resource()
        finally:
            session.finalize()


def _ports(descriptions: Sequence[Any]) -> list[Port]:
    # A datatype prints as `dtype.float32`.
    return [
        Port(port.name, tuple(port.shape), str(port.datatype).rpartition(".")[2]) for port in descriptions
    ]
