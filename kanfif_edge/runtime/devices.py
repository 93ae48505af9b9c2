"""The devices, and their back ends. Each is imported only by the process that runs it."""

from __future__ import annotations

from kanfif_edge.bundle.folder import CPU_GRAPH, NPU_GRAPH, Bundle
from kanfif_edge.bundle.manifest import Manifest
from kanfif_edge.errors import DeviceError, InputError, KanfifError
from kanfif_edge.extras import explain_missing_extra
from kanfif_edge.runtime.runner import Runner

FP32_DEVICES = ("cpu", "cuda")
SIMULATED_DEVICES = ("sim", "sim-flush")
DEVICES = ("auto", "npu", *FP32_DEVICES, *SIMULATED_DEVICES)


def device_named(name: str) -> str:
    device = str(name).strip().lower()
    if device not in DEVICES:
        raise InputError(f"There is no device {name!r}. Use one of {', '.join(DEVICES)}.")
    return device


def device_batch(manifest: Manifest, device: str) -> int:
    """The most samples in one call."""
    return manifest.cpu_batch if device in FP32_DEVICES else manifest.batch


def open_runner(bundle: Bundle, device: str, threads: int, runtime: str | None = None) -> Runner:
    if device == "npu":
        from kanfif_edge.runtime.npu import open_npu

        return open_npu(bundle, runtime)
    try:
        return _open_onnx(bundle, device, threads)
    except (KanfifError, ImportError):
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise DeviceError(
            f"onnxruntime cannot load {bundle.path} on {device}: {error} "
            "Upgrade onnxruntime, or convert again."
        ) from error


def _open_onnx(bundle: Bundle, device: str, threads: int) -> Runner:
    from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session

    if device in SIMULATED_DEVICES:
        with explain_missing_extra():
            from kanfif_edge.compiler.simulator import open_simulator
        return open_simulator((bundle.path / NPU_GRAPH).read_bytes(), device == "sim-flush", threads)
    if device == "cuda":
        from kanfif_edge.runtime.cuda import open_cuda_session

        session = open_cuda_session(bundle.path / CPU_GRAPH, threads)
    else:
        session = open_session(str(bundle.path / CPU_GRAPH), threads)
    return OnnxRunner(session, device, device_batch(bundle.manifest, device), static=False)
