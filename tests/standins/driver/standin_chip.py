"""The stand-in chip under every library. It runs the ONNX graph inside a stand-in .om, on Python 3.7 too."""

import ctypes
import os
import resource
import runpy
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from standin_control import clear_fault, record, settings

_LIBC_WITH_GIL = ctypes.PyDLL(None)
_DTYPES = {"tensor(float)": np.dtype("float32"), "tensor(float16)": np.dtype("float16")}
_read_om = runpy.run_path(str(Path(__file__).parents[1] / "atc_om.py"))["read_om"]
_life, _runtime = "new", None


class AclError(RuntimeError):
    @property
    def status(self):
        return self.args[0]


class Port(NamedTuple):
    name: str
    shape: list
    dtype: np.dtype

    @property
    def size(self):
        return int(np.prod(self.shape)) * self.dtype.itemsize


def init(runtime):
    global _life, _runtime
    if _life != "new":
        raise AclError(100002)
    _life, _runtime = "running", runtime
    record("init")


def set_device(index):
    if _life != "running":
        raise AclError(100001)
    if not 0 <= index < settings()["devices"]:
        raise AclError(107001)
    record(index, "devices")


def finalize():
    global _life
    if _life != "running":
        raise AclError(100037)
    _life = "ended"
    record("finalize")


def raw_bytes(array):
    """What a library finds at an array's address, whatever its strides."""
    return ctypes.string_at(array.ctypes.data, array.nbytes)


class Model:
    def __init__(self, path):
        self._calls, self._answers, self.inputs = 0, {}, []
        soc, graph = _read_om(path)
        if _life != "running":
            raise AclError(100001)
        if self._strikes(settings(), ["load"]) or soc != settings()["soc"]:
            raise AclError(145000)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        # Nothing promises the ONNX graph's order, so the stand-in reverses it.
        inputs, outputs = self._session.get_inputs()[::-1], self._session.get_outputs()[::-1]
        self._wanted = [port.name for port in outputs]
        self.inputs = [Port(port.name, port.shape, _DTYPES[port.type]) for port in inputs]
        self.outputs = [
            Port(f"PartitionedCall_/Cast_{index}:0:{port.name}", port.shape, _DTYPES[port.type])
            for index, port in enumerate(outputs)
        ]
        record("load")

    def _strikes(self, board, faults):
        if board["fault"] not in faults or self._calls < board["after"]:
            return None
        if board["only"] not in (None, _runtime):
            return None
        if board["only_batch"] not in (None, *(port.shape[0] for port in self.inputs)):
            return None
        if board["once"]:
            clear_fault()
        record(board["fault"])
        return board["fault"]

    def execute(self, buffers):
        """Takes bytes, so a wrong dtype, axis order or input order of the right length passes."""
        board = settings()
        fault = self._strikes(board, ["hang", "crash", "wrong", "error"])
        self._calls += 1
        if fault == "hang":
            _LIBC_WITH_GIL.sleep(600)
        if fault == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "error" or self._session is None or _life != "running":
            raise AclError(507011)
        if board["delay_ms"]:
            _LIBC_WITH_GIL.usleep(int(1000 * board["delay_ms"]))
        key = tuple(buffer[:: len(buffer) // 200 | 1] for buffer in buffers)
        outputs = self._answers.get(key) if board["memoize"] else None
        if outputs is None:
            feeds = {
                port.name: np.frombuffer(buffer.ljust(port.size, b"\0")[: port.size], port.dtype).reshape(
                    port.shape
                )
                for port, buffer in zip(self.inputs, buffers)
            }
            outputs = self._session.run(self._wanted, feeds)
            if board["memoize"]:
                self._answers[key] = outputs
        # Wrong, yet plausible, as after an overflow that the chip saturated.
        return [output * 0.8 + 0.15 if fault == "wrong" else output.copy() for output in outputs]

    def unload(self):
        if self._session is not None:
            self._session = None
            record("unload" if _life == "running" else "unload-after-finalize")
