"""The onnxruntime back end, and the devices `cpu` and `cuda`."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import onnxruntime

from kanfif_edge.bundle.folder import CPU_GRAPH, Bundle
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.devices import Device
from kanfif_edge.runtime.runner import CLOSED, Runner

_CUDA = "CUDAExecutionProvider"
_CUDA_PACKAGE = "onnxruntime-gpu 1.18 or later"  # the first with `use_tf32`


def open_session(
    graph: bytes | Path,
    threads: int,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
    optimise: bool = True,
) -> onnxruntime.InferenceSession:
    # onnxruntime takes a name only as UTF-8, which the locale's may not be. The board's takes no Path.
    source = graph if isinstance(graph, bytes) else str(graph) if str(graph).isascii() else graph.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Between calls, spinning threads would take the cores from those that read the next inputs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # That fusion is slower than the two operators that it replaces.
    session = onnxruntime.InferenceSession(
        source, options, providers=list(providers), disabled_optimizers=["SkipLayerNormFusion"]
    )
    session.disable_fallback()
    return session


class OnnxRunner(Runner):
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, session: onnxruntime.InferenceSession, device: str, batch: int, static: bool) -> None:
        self.device, self.batch, self.static = device, batch, static
        self._session, self._pid = session, os.getpid()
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
        if self._pid != os.getpid():
            # Never freed after a fork, where it would wait for ever for threads that only the parent has.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None


def open_cpu(bundle: Bundle, device: Device, threads: int) -> Runner:
    session = open_session(bundle.path / CPU_GRAPH, threads)
    return OnnxRunner(session, device.name, device.batch, static=False)


def open_cuda(bundle: Bundle, device: Device, threads: int) -> Runner:
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceError(
            f"This onnxruntime has no CUDA provider. Replace it with {_CUDA_PACKAGE}, or use --device cpu."
        )
    # TF32, on by default, would round the products' inputs to ten bits.
    providers = [(_CUDA, {"use_tf32": "0", "device_id": str(device.number)}), "CPUExecutionProvider"]
    # When CUDA does not start, onnxruntime prints why and carries on with the CPU.
    with redirect_stdout(sys.stderr):
        session = open_session(bundle.path / CPU_GRAPH, threads, providers)
    if _CUDA not in session.get_providers():
        raise DeviceError(
            "onnxruntime could not start CUDA. Check the GPU with nvidia-smi, and that CUDA and cuDNN "
            f"match {_CUDA_PACKAGE}; or use --device cpu."
        )
    return OnnxRunner(session, device.name, device.batch, static=False)
