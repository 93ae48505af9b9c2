"""Runs an .om, checking everything that Huawei's libraries do not: they compare only byte counts."""

from __future__ import annotations

import re
import shutil
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Sequence

import numpy as np

from kanfif_edge.ascend.cann import log_folder
from kanfif_edge.ascend.scratch import scratch_folder
from kanfif_edge.bundle.manifest import Form, Tensor
from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.runtime.npu.library import Library, Port
from kanfif_edge.runtime.runner import Runner

_REBUILD = "Build it again with `kanfif-edge build`, using a CANN no newer than the board's."
_STATUSES = {
    "100002": "ACL was already initialised in this process",
    "107001": "there is no device with that number",
    "145000|145002": "the .om is damaged, or from a newer CANN",
    "200000|207001|245000": "the NPU is out of memory",
    "507011|507015|507018": "the chip failed while executing the model",
    "507033|507899": "the driver could not set the device up",
}
# For ais_bench, which discards ACL's status.
_USUAL_IN_LOADING = "usually the .om is from a newer CANN than the board's, or the NPU is out of memory"
_USUAL_IN_RUNNING = "usually the chip failed while executing the model"
_QUOTED_CHARACTERS = 600
_FP16_MAX = 65504.0


class NpuRunner(Runner):
    device = "npu"
    static = True

    def __init__(self, library: Library, om: Path, form: Form, index: int = 0) -> None:
        self.batch, self.runtime = form.batch, library.name
        self._library, self._form, self._closed = library, form, False
        self._wanted = [(np.dtype(np.float32), tensor.shape) for tensor in form.inputs]
        try:
            try:
                inputs, outputs = _load(library, om, index)
            except Exception as error:
                raise self._failure(f"load {om}", error, _USUAL_IN_LOADING) from None
            places = _match(form.inputs, inputs, om, "input")
            # For each of the .om's inputs: which feed it takes and, if it is FP16, where that is converted.
            self._feeding = [
                (source, np.empty(port.shape, np.float16) if port.dtype == "float16" else None)
                for source, port in zip(np.argsort(places).tolist(), inputs)
            ]
            self._output_order = _match(form.outputs, outputs, om, "output")
        except DeviceError:
            with suppress(DeviceError):
                self.close()
            raise

    def infer(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._closed:
            raise DeviceError("The NPU session is closed. Load the bundle again.")
        given = [(feed.dtype, feed.shape) for feed in feeds]
        if given != self._wanted:
            wanted = ", ".join(f"{tensor.name} float32 {tensor.shape}" for tensor in self._form.inputs)
            got = ", ".join(f"{dtype} {shape}" for dtype, shape in given)
            raise InputError(f"The NPU's graph takes {wanted}, in that order, and was given {got}.")
        try:
            outputs = self._library.execute(
                [_readable(feeds[source], half) for source, half in self._feeding]
            )
            return [
                _checked(outputs[index], tensor)
                for index, tensor in zip(self._output_order, self._form.outputs)
            ]
        except Exception as error:
            raise self._failure("run the model", error, _USUAL_IN_RUNNING) from None

    def close(self) -> None:
        self._closed = True
        try:
            self._library.release()
        except Exception as error:
            raise self._failure("release the NPU", error) from None

    def _failure(self, action: str, error: Exception, usually: str = "") -> DeviceError:
        # The library's frames hold objects whose destructors must run before ACL ends.
        traceback.clear_frames(error.__traceback__)
        cause = str(error).strip().rstrip(".")
        meanings = [words for statuses, words in _STATUSES.items() if re.search(rf"\b({statuses})\b", cause)]
        meaning = "; ".join(meanings) or ("[ACL:" in cause and usually)
        said = " ".join(self._library.last_complaint().split())[:_QUOTED_CHARACTERS].rstrip(".")
        return DeviceError(
            f"{self.runtime} could not {action}: {cause}{f' ({meaning})' if meaning else ''}. "
            + (f"It said: {said}. " if said else "")
            + f"Run `kanfif-edge doctor`, and see CANN's log in {log_folder()}."
        )


def _load(library: Library, om: Path, index: int) -> tuple[list[Port], list[Port]]:
    # The libraries take a path as UTF-8 text, which under another locale would name another file.
    if str(om).isascii() and not library.needs_private_file:
        return library.load(om, index)
    with scratch_folder() as folder:
        copy = folder / "model.om"
        copy.touch(0o600)
        shutil.copyfile(om, copy)
        return library.load(copy, index)


def _readable(feed: np.ndarray, half: np.ndarray | None) -> np.ndarray:
    """The libraries read from an array's address, whatever its strides, and refuse subclasses."""
    if half is None:
        return np.ascontiguousarray(feed)
    # It saturates, as the chip's own conversion does.
    return np.clip(feed.reshape(half.shape), -_FP16_MAX, _FP16_MAX, out=half)


def _match(tensors: Sequence[Tensor], ports: Sequence[Port], om: Path, side: str) -> list[int]:
    """Where each of the form's tensors is in the .om, whose order ATC does not promise."""
    names = ", ".join(port.name for port in ports)
    if len(ports) != len(tensors):
        raise DeviceError(f"{om} has {len(ports)} {side}s ({names}), not {len(tensors)}. {_REBUILD}")
    places = []
    for tensor in tensors:
        # ATC names an output `<node>:<index>:<ONNX name>`.
        named = re.compile(rf"(.*:\d+:)?{re.escape(tensor.name)}")
        found = [index for index, port in enumerate(ports) if len(ports) == 1 or named.fullmatch(port.name)]
        if len(found) != 1:
            raise DeviceError(f"{om} has no single {side} named {tensor.name}, but {names}. {_REBUILD}")
        port = ports[found[0]]
        if port.dtype != tensor.dtype or _long_axes(port.shape) != _long_axes(tensor.shape):
            raise DeviceError(
                f"{om} has the {side} {tensor.name} as {port.dtype} {port.shape}, "
                f"not {tensor.dtype} {tensor.shape}. {_REBUILD}"
            )
        places += found
    return places


def _long_axes(shape: Sequence[int]) -> list[int]:
    """Axes of length 1, which a compiler may add or drop, do not change the order of the bytes."""
    return [length for length in shape if length != 1]


def _checked(output: np.ndarray, tensor: Tensor) -> np.ndarray:
    if output.dtype != np.float32:
        raise TypeError(f"{tensor.name} came back as {output.dtype}, not float32")
    return output.reshape(tensor.shape)
