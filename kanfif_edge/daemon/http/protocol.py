"""Inference requests and answers in the Open Inference Protocol, with its binary tensor extension.

The checks are written out, rather than left to pydantic, because they run on every request.
"""

from __future__ import annotations

import json
import math
from functools import reduce
from operator import mul
from typing import Any, Awaitable, Callable, Dict, List, Mapping, NamedTuple, Optional, Tuple, Union

import numpy as np

from kanfif_edge.daemon.http.json_tensors import BYTES_PER_NUMBER, MAX_HEADER_BYTES, read_header, read_tensor
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays, Shape, Task

HEADER_LENGTH = "Inference-Header-Content-Length"
_FP32 = np.dtype("<f4")
_DATATYPES: dict[str, np.dtype] = {"FP32": _FP32, "INT64": np.dtype("<i8"), "INT32": np.dtype("<i4")}
_KINDS = {dict: "an object", list: "an array", str: "a string", int: "a whole number", bool: "true or false"}


class InferRequest(NamedTuple):
    id: Optional[str]
    inputs: Arrays
    outputs: Dict[str, bool]  # those asked for, in order, and whether each is wanted in binary


class _Layout(NamedTuple):
    id: Optional[str]
    # Name, shape, type, and binary offset or JSON text.
    inputs: List[Tuple[str, List[int], np.dtype, Union[int, memoryview]]]
    outputs: Dict[str, bool]
    binary_bytes: int


def describe_tensors(task: Task, shapes: Mapping[str, Shape]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": _datatypes(task, name)[0], "shape": [-1, *shape]}
        for name, shape in shapes.items()
    ]


def _datatypes(task: Task, name: str) -> tuple[str, ...]:
    """Those that a tensor may have, the declared one first."""
    return ("INT64", "INT32") if name in getattr(task, "integers", ()) else ("FP32",)


class RequestParser:
    def __init__(self, task: Task, max_batch: int) -> None:
        self._task, self._max_batch = task, max_batch
        # Clients of binary tensors mostly repeat their JSON, which then needs no second reading.
        self._last: tuple[bytes, _Layout] | None = None

    async def parse(
        self, text: bytearray, binary: np.ndarray, claim: Callable[[int], Awaitable[None]]
    ) -> InferRequest:
        """`text` is the body's JSON and `binary` the bytes after it, of which binary inputs are views.

        `claim` is told the bytes that each other input is about to take, and may wait or refuse.
        """
        layout = self._last[1] if self._last and self._last[0] == text else self._read_layout(text)
        if layout.binary_bytes != len(binary):
            raise InputError(
                f"{len(binary):,} bytes follow the JSON, but its binary_data_size values add up to "
                f"{layout.binary_bytes:,}. Send each tensor whole, and check {HEADER_LENGTH}."
            )
        inputs = {}
        for name, shape, dtype, place in layout.inputs:
            if isinstance(place, int):
                inputs[name] = np.ndarray(shape, dtype, binary.data, place)
            else:
                await claim(reduce(mul, shape, BYTES_PER_NUMBER))
                inputs[name] = await read_tensor(name, place, shape)
                if dtype != _FP32:
                    inputs[name] = _whole(name, inputs[name])
        return InferRequest(layout.id, inputs, layout.outputs)

    def _read_layout(self, text: bytearray) -> _Layout:
        header, known = read_header(text), self._task.inputs
        if type(header) is not dict:
            raise InputError('The request must be a JSON object, such as {"inputs": [...]}.')
        tensors = _by_name(header, "inputs", known)
        if len(tensors) != len(known):
            raise InputError(f"This model takes the inputs {list(known)}, not {list(tensors)}. Give each.")
        inputs, offset = [], 0
        for name, tensor in tensors.items():
            dtype = _dtype(tensor, _datatypes(self._task, name))
            shape = _shape(tensor, known[name], self._max_batch)
            inputs.append((name, shape, dtype, tensor.get("data", offset)))
            offset += _binary_bytes(tensor, shape, dtype)
        layout = _Layout(_member(header, "id", str), inputs, _wanted_outputs(header, self._task), offset)
        if offset and len(text) <= MAX_HEADER_BYTES:
            self._last = bytes(text), layout
        return layout


def format_answer(
    request: InferRequest, outputs: Mapping[str, np.ndarray], members: dict[str, Any]
) -> tuple[bytes, int | None]:
    """The body, whose JSON also holds `members`, and that JSON's length if binary tensors follow it."""
    tensors, blocks = [], []
    for name, in_binary in request.outputs.items():
        datatype = "INT64" if outputs[name].dtype.kind == "i" else "FP32"
        array = np.asarray(outputs[name], _DATATYPES[datatype])
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if in_binary:
            blocks.append(array.tobytes())
            tensor["parameters"] = {"binary_data_size": array.nbytes}
        else:  # JSON has no NaN
            tensor["data"] = [value if math.isfinite(value) else None for value in array.ravel().tolist()]
        tensors.append(tensor)
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps({**members, **identity, "outputs": tensors}).encode()
    return b"".join([header, *blocks]), len(header) if blocks else None


def _member(members: Mapping[str, Any], key: str, kind: type, default: Any = None) -> Any:
    value = members.get(key)
    if value is None:
        return default
    if type(value) is not kind:
        raise InputError(f"`{key}` must be {_KINDS[kind]}, not {value!r:.60}. Correct it.")
    return value


def _parameters(members: Mapping[str, Any]) -> dict[str, Any]:
    return _member(members, "parameters", dict, {})


def _by_name(header: Mapping[str, Any], key: str, known: Mapping[str, Shape]) -> dict[str, dict[str, Any]]:
    tensors: dict[str, dict[str, Any]] = {}
    for tensor in _member(header, key, list, ()):
        name = tensor.get("name") if type(tensor) is dict else None
        if type(name) is not str or name not in known:
            raise InputError(
                f"This model's {key} are {list(known)}, not {name!r:.60}. Name one in each entry."
            )
        if name in tensors:
            raise InputError(f"{name} appears twice in `{key}`. Give it once.")
        tensors[name] = tensor
    return tensors


def _wanted_outputs(header: Mapping[str, Any], task: Task) -> dict[str, bool]:
    default = _member(_parameters(header), "binary_data_output", bool, False)
    wanted = {}
    for name, tensor in _by_name(header, "outputs", task.outputs).items():
        parameters = _parameters(tensor)
        if parameters.get("classification") or "shared_memory_region" in parameters:
            raise InputError(f"This server has no classification or shared memory. Ask for {name} plainly.")
        wanted[name] = _member(parameters, "binary_data", bool, default)
    return wanted or dict.fromkeys(task.outputs, default)


def _dtype(tensor: Mapping[str, Any], allowed: tuple[str, ...]) -> np.dtype:
    datatype = tensor.get("datatype")
    if datatype not in allowed:
        raise InputError(
            f"{tensor['name']} has datatype {datatype!r:.60}. Send it as {' or '.join(allowed)}."
        )
    return _DATATYPES[datatype]


def _whole(name: str, values: np.ndarray) -> np.ndarray:
    """JSON's numbers were read as FP32, which is also how the graph takes them."""
    if not ((np.abs(values) < 1 << 24) & (values == values.round())).all():
        raise InputError(f"The data of {name} must be whole numbers under {1 << 24:,}. Correct it.")
    return values.astype(np.int32)


def _shape(tensor: Mapping[str, Any], sample: Shape, max_batch: int) -> list[int]:
    name, shape = tensor["name"], _member(tensor, "shape", list, [])
    if set(map(type, shape)) != {int} or tuple(shape[1:]) != tuple(sample):
        wanted = ", ".join(map(str, ("N", *sample)))
        raise InputError(f"{name} has shape {shape!r:.60}, but must be [{wanted}] for N samples.")
    if not 1 <= shape[0] <= max_batch:
        raise InputError(
            f"{name} holds {shape[0]!r:.30} samples, and the limit is 1 to {max_batch:,} a request. "
            "Split the batch, or raise max_batch."
        )
    return shape


def _binary_bytes(tensor: Mapping[str, Any], shape: list[int], dtype: np.dtype) -> int:
    """0 for a tensor in JSON."""
    name, size = tensor["name"], _member(_parameters(tensor), "binary_data_size", int)
    if size is None and type(tensor.get("data")) is memoryview:
        return 0
    if size is None or "data" in tensor:
        raise InputError(f"{name} needs either `data`, an array of numbers, or a binary_data_size.")
    needed = reduce(mul, shape, dtype.itemsize)
    if size != needed:
        raise InputError(
            f"{name} has binary_data_size {size!r:.30}, "
            f"but {tensor['datatype']} {shape} takes {needed:,} bytes."
        )
    return size
