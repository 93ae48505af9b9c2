"""pyACL, which ships with CANN. The device's buffers are allocated once, when the model is loaded."""

from __future__ import annotations

from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from kanfif_edge.runtime.npu.library import Library, Port

_DTYPES = {0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 9: "int64", 12: "bool"}
_HUGE_PAGES_FIRST = 0
_ON_MODULE = 0  # the run mode in which this process's memory is the device's
_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3


class Acl(Library):
    name = "acl"
    remedy = "Source CANN's set_env.sh, which puts pyACL on PYTHONPATH. The `acl` on PyPI is unrelated."

    @staticmethod
    def installed() -> bool:
        return find_spec("acl") is not None

    def __init__(self) -> None:
        self._acl = import_module("acl")
        if not hasattr(self._acl, "mdl"):
            raise ImportError(f"{self._acl} is not Huawei's pyACL")
        self._taken = ExitStack()

    def load(self, om: Path, index: int) -> tuple[list[Port], list[Port]]:
        acl, undo = self._acl, self._taken.callback
        _check("acl.init", acl.init())
        undo(acl.finalize)
        _check("acl.rt.set_device", acl.rt.set_device(index))
        undo(acl.rt.reset_device, index)
        undo(acl.rt.destroy_context, _result("acl.rt.create_context", acl.rt.create_context(index)))
        on_module = _result("acl.rt.get_run_mode", acl.rt.get_run_mode()) == _ON_MODULE
        self._inward, self._outward = (_WITHIN_DEVICE,) * 2 if on_module else (_TO_DEVICE, _TO_HOST)
        self._model = _result("acl.mdl.load_from_file", acl.mdl.load_from_file(str(om)))
        undo(acl.mdl.unload, self._model)
        description = acl.mdl.create_desc()
        undo(acl.mdl.destroy_desc, description)
        _check("acl.mdl.get_desc", acl.mdl.get_desc(description, self._model))
        inputs, self._outputs = describe(acl, description)
        self._input_set, self._input_buffers = self._allocate(description, "input", len(inputs))
        self._output_set, self._output_buffers = self._allocate(description, "output", len(self._outputs))
        return inputs, self._outputs

    def _allocate(self, description: int, side: str, count: int) -> tuple[int, list[tuple[int, int]]]:
        """A dataset, and the address and size of each of its buffers."""
        acl, undo = self._acl, self._taken.callback
        dataset, buffers = acl.mdl.create_dataset(), []
        undo(acl.mdl.destroy_dataset, dataset)
        for index in range(count):
            size = getattr(acl.mdl, f"get_{side}_size_by_index")(description, index)
            address = _result("acl.rt.malloc", acl.rt.malloc(size, _HUGE_PAGES_FIRST))
            undo(acl.rt.free, address)
            buffer = acl.create_data_buffer(address, size)
            undo(acl.destroy_data_buffer, buffer)
            _result("acl.mdl.add_dataset_buffer", acl.mdl.add_dataset_buffer(dataset, buffer))
            buffers.append((address, size))
        return dataset, buffers

    def execute(self, feeds: list[np.ndarray]) -> Sequence[np.ndarray]:
        copy = self._acl.rt.memcpy
        for feed, (address, size) in zip(feeds, self._input_buffers):
            _check("acl.rt.memcpy", copy(address, size, feed.ctypes.data, feed.nbytes, self._inward))
        self.execute_in_place()
        outputs = [np.empty(port.shape, port.dtype) for port in self._outputs]
        for array, (address, _) in zip(outputs, self._output_buffers):
            _check(
                "acl.rt.memcpy", copy(array.ctypes.data, array.nbytes, address, array.nbytes, self._outward)
            )
        return outputs

    def execute_in_place(self) -> None:
        """Runs the model on whatever its buffers hold, with no copy."""
        _check("acl.mdl.execute", self._acl.mdl.execute(self._model, self._input_set, self._output_set))

    def release(self) -> None:
        self._taken.close()

    def last_complaint(self) -> str:
        ask = getattr(self._acl, "get_recent_err_msg", None)
        return (ask and ask()) or ""


def describe(acl: Any, description: int) -> tuple[list[Port], list[Port]]:
    """A loaded model's inputs and outputs."""

    def ports(side: str) -> list[Port]:
        def ask(question: str, *index: int) -> Any:
            return getattr(acl.mdl, question)(description, *index)

        found = []
        for index in range(ask(f"get_num_{side}s")):
            dims = _result(f"acl.mdl.get_{side}_dims", ask(f"get_{side}_dims", index))
            name, code = ask(f"get_{side}_name_by_index", index), ask(f"get_{side}_data_type", index)
            found.append(Port(name, tuple(dims["dims"]), _DTYPES.get(code, f"ACL type {code}")))
        return found

    return ports("input"), ports("output")


def _check(call: str, status: int) -> None:
    if status:
        raise RuntimeError(f"{call} returned {status}")


def _result(call: str, returned: tuple[Any, int]) -> Any:
    _check(call, returned[1])
    return returned[0]
