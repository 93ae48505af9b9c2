"""The `cuda` device: the FP32 graph under onnxruntime's CUDA provider."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path

import onnxruntime

from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.onnx_runner import open_session

_PROVIDER = "CUDAExecutionProvider"
_PACKAGE = "onnxruntime-gpu 1.18 or later"  # the first with `use_tf32`


def open_cuda_session(graph: Path, threads: int) -> onnxruntime.InferenceSession:
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError(
            f"This onnxruntime has no CUDA provider. Replace it with {_PACKAGE}, or use --device cpu."
        )
    # TF32, on by default, would round the products' inputs to ten bits.
    providers = [(_PROVIDER, {"use_tf32": "0"}), "CPUExecutionProvider"]
    # When CUDA does not start, onnxruntime prints why and carries on with the CPU.
    with redirect_stdout(sys.stderr):
        session = open_session(str(graph), threads, providers)
    if _PROVIDER not in session.get_providers():
        raise DeviceError(
            "onnxruntime could not start CUDA. Check the GPU with nvidia-smi, and that CUDA and cuDNN "
            f"match {_PACKAGE}; or use --device cpu."
        )
    return session
