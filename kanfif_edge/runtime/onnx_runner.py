"""The onnxruntime back end."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import onnxruntime

from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.runner import CLOSED, Runner


def open_session(
    graph: bytes | str,
    threads: int,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
    optimise: bool = True,
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph, options, providers=list(providers))
    session.disable_fallback()
    return session


class OnnxRunner(Runner):
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, session: onnxruntime.InferenceSession, device: str, batch: int, static: bool) -> None:
        self.device, self.batch, self.static = device, batch, static
        self._session = session
        self._inputs = [tensor.name for tensor in session.get_inputs()]
        self._outputs = [tensor.name for tensor in session.get_outputs()]

    def infer(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        session = self._session
        if session is None:
            raise DeviceError(CLOSED)
        try:
            return session.run(self._outputs, dict(zip(self._inputs, feeds)))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise DeviceError(f"onnxruntime failed on {self.device}: {error}") from error

    def close(self) -> None:
        self._session = None
