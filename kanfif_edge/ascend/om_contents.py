"""Reads what ATC put in an .om: its chip, its command and its kernels.

After the header comes a table of partitions. One is a `ModelDef` of GE's ge_ir.proto, whose field numbers
are the constants here.
"""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any, Dict, List, NamedTuple

from kanfif_edge.ascend.estimate import Kernel
from kanfif_edge.ascend.om import HEADER_BYTES, check_om
from kanfif_edge.errors import BundleError

_MODEL_PARTITION = 0
_MODEL_GRAPHS, _MODEL_ATTRIBUTES, _GRAPH_OPERATORS = 7, 11, 6
_NAME, _TYPE, _ATTRIBUTES, _INPUTS, _OUTPUTS = 1, 2, 10, 33, 34  # of an operator
_LIST, _TEXT, _INTEGER, _BOOLEAN = 1, 2, 3, 5  # of an attribute's value
_DTYPE, _SHAPE = 2, 3  # of a tensor's description
_ITEM_BYTES = {1: 4, 3: 1, 4: 1, 7: 4, 8: 8, 9: 4, 10: 8, 11: 1, 12: 8}  # by dtype; the others have 2
_LARGEST_SIZE = 1 << 48
# By kernel library; the others hold only constants, views and stream control.
_ENGINES = {
    "AIcoreEngine": "ai_core",
    "VectorEngine": "ai_core",
    "aicpu_ascend_kernel": "ai_cpu",
    "aicpu_tf_kernel": "ai_cpu",
    "DNN_VM_HOST_CPU_OP_STORE": "host_cpu",
}

_Message = Dict[int, List[Any]]


class OmContents(NamedTuple):
    soc: str
    atc_version: str
    atc_command: str
    memory_bytes: int
    weight_bytes: int
    kernels: list[Kernel]


def read_om(path: Path) -> OmContents:
    """Raises BundleError for a file that is damaged, encrypted or in an unknown layout."""
    try:
        return _contents(_parse(_model_partition(path)))
    except (ValueError, LookupError, TypeError, struct.error):
        raise BundleError(
            f"{path.name} has an Ascend model's header, but its contents are damaged, encrypted or from an "
            "unknown release. Copy it again, or read it with `atc --mode=1`."
        ) from None


def _model_partition(path: Path) -> bytes:
    wide = check_om(path)
    # A release that writes the length in 64 bits writes the table in 64 too.
    count, entry = map(struct.Struct, ("<I4x", "<I4xQQ") if wide else ("<I", "<III"))
    payload = path.stat().st_size - HEADER_BYTES
    with path.open("rb") as stream:
        stream.seek(HEADER_BYTES)
        table = stream.read(min(payload, entry.size * count.unpack(stream.read(count.size))[0]))
        for kind, offset, size in entry.iter_unpack(table):
            if kind == _MODEL_PARTITION and count.size + len(table) + offset + size <= payload:
                stream.seek(offset, 1)
                return stream.read(size)
    raise ValueError("no model")


def _contents(model: _Message) -> OmContents:
    facts = _attributes(model[_MODEL_ATTRIBUTES], [])
    # From CANN 8, operators' attributes give their keys and texts as places in these lists.
    keys, texts = (
        [_text([each]) for each in _child(facts[name], _LIST)[_TEXT]]
        for name in ("attr_name_enum", "attr_value_enum")
    )
    kernels = []
    for graph in model[_MODEL_GRAPHS]:
        for operator in map(_parse, _parse(graph)[_GRAPH_OPERATORS]):
            attributes = _attributes(operator[_ATTRIBUTES], keys)
            library = attributes["_ge_attr_op_kernel_lib_name"]
            engine = _ENGINES.get(texts[library[_INTEGER][0]] if library[_INTEGER] else _text(library[_TEXT]))
            if engine and not any(attributes["_no_task"][_BOOLEAN]):
                kernels.append(_kernel(operator, engine))
    soc, version, command = (
        _text(facts[name][_TEXT]) for name in ("soc_version", "atc_version", "atc_cmdline")
    )
    if not model[_MODEL_GRAPHS]:
        raise ValueError("no graph")
    memory, weights = (sum(facts[name][_INTEGER]) for name in ("memory_size", "weight_size"))
    return OmContents(soc, version, command, memory, weights, kernels)


def _kernel(operator: _Message, engine: str) -> Kernel:
    inputs, outputs = ([_parse(each) for each in operator[side]] for side in (_INPUTS, _OUTPUTS))
    moved = sum(_size(each) * _ITEM_BYTES.get(sum(each[_DTYPE]), 2) for each in (*inputs, *outputs))
    kernel = Kernel(_text(operator[_NAME]), _text(operator[_TYPE]), moved, engine=engine)
    if len(inputs) > 1 and outputs:
        data, weights, result = _size(inputs[0]), _size(inputs[1]), _size(outputs[0])
        shape = _shape(outputs[0])
        if "Conv" in kernel.operator and len(shape) == 5:  # N, C1, H, W, C0
            kernel.macs = weights * (result // max(1, shape[1] * shape[4]))
        elif "MatMul" in kernel.operator or kernel.operator == "FullyConnection":
            kernel.macs = int(math.sqrt(data * weights * result))  # of M*K, K*N and M*N
    return kernel


def _shape(tensor: _Message) -> list[int]:
    sizes = []
    for packed in _child(tensor, _SHAPE)[1]:
        place = 0
        while place < len(packed):
            size, place = _varint(packed, place)
            sizes.append(size if size < _LARGEST_SIZE else 0)  # an open size is negative
    return sizes


def _size(tensor: _Message) -> int:
    size = 1
    for length in _shape(tensor):
        size = min(size * length, _LARGEST_SIZE)
    return size


def _attributes(entries: list[Any], keys: list[str]) -> dict[str, _Message]:
    found: dict[str, _Message] = defaultdict(lambda: _parse(b""))
    for entry in map(_parse, entries):
        key = _text(entry[1])
        if key.startswith("\0"):  # then a place in `keys`: base 127, lowest digit first, each digit plus 1
            key = keys[sum((ord(digit) - 1) * 127**power for power, digit in enumerate(key[1:5]))]
        found[key] = _child(entry, 2)
    return found


def _child(message: _Message, field: int) -> _Message:
    return _parse(b"".join(message[field]))


def _text(values: list[Any]) -> str:
    return b"".join(values).decode(errors="replace")


def _parse(data: bytes) -> _Message:
    """A protocol buffer's values by field number. The protobuf package would need GE's whole schema."""
    fields: _Message = defaultdict(list)
    place, end = 0, len(data)
    while place < end:
        key, place = _varint(data, place)
        value: Any
        if key & 7 == 0:
            value, place = _varint(data, place)
        else:
            length, start = _varint(data, place) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], place)
            place = start + length
            value = data[start:place]
        fields[key >> 3].append(value)
    if place != end:
        raise ValueError("cut short")
    return fields


def _varint(data: bytes, place: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[place : place + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, place + count + 1
    raise ValueError("no end to a number")
