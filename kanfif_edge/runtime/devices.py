"""Opens the back end that a device's name asks for."""

from __future__ import annotations

from kanfif_edge.bundle.folder import CPU_GRAPH, NPU_GRAPH, Bundle
from kanfif_edge.errors import InputError
from kanfif_edge.extras import explain_missing_extra
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.runtime.runner import Runner


def open_runner(bundle: Bundle, device: str, threads: int) -> Runner:
    if device in ("auto", "cpu"):
        session = open_session(str(bundle.path / CPU_GRAPH), threads)
        return OnnxRunner(session, "cpu", bundle.manifest.cpu_batch, static=False)
    if device in ("sim", "sim-flush"):
        with explain_missing_extra():
            from kanfif_edge.compiler.simulator import open_simulator
        return open_simulator((bundle.path / NPU_GRAPH).read_bytes(), device == "sim-flush", threads)
    raise InputError(f"There is no device {device!r}.")
