"""ais_bench's InferSession, in its 2023 and 2024 interfaces."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from kanfif_edge.runtime.npu.library import DEVICE_ID, Library, Port

_CALLS_PER_RESET = 256


class AisBench(Library):
    name = "ais_bench"
    remedy = "Install Huawei's aclruntime and ais_bench wheels from github.com/Ascend/tools, not PyPI."

    @staticmethod
    def installed() -> bool:
        # An unrelated package on PyPI has the same top-level name.
        spec = find_spec("ais_bench")
        folders = (spec and spec.submodule_search_locations) or []
        return any(Path(folder, "infer", "interface.py").is_file() for folder in folders)

    def __init__(self) -> None:
        self._interface = import_module("ais_bench.infer.interface")
        self._session: Any = None
        self._calls = 0

    def load(self, om: Path) -> tuple[list[Port], list[Port]]:
        self._session = self._interface.InferSession(DEVICE_ID, str(om))
        return _ports(self._session.get_inputs()), _ports(self._session.get_outputs())

    def execute(self, feeds: list[np.ndarray]) -> Sequence[np.ndarray]:
        self._calls += 1
        if self._calls % _CALLS_PER_RESET == 0:
            self._forget_timings()
        return self._session.infer(feeds)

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
