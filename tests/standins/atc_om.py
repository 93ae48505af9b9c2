"""The stand-in's .om: the real header, partition table and description, with an ONNX graph as its weights.

Runs on Python 3.7.
"""

import struct
from pathlib import Path

MARK = b"stand-in"
_MODEL, _WEIGHTS = 0, 1


def _number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def _field(number, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return _number(number << 3 | 2) + _number(len(content)) + content


def _text_attribute(field, key, text):
    return _field(field, _field(1, key), _field(2, _field(2, text)))


def om_bytes(soc, graph, long_length=False, kernels=(), command="atc"):
    """Each of `kernels` is a name, a type and a kernel library."""
    operators = [
        _field(
            6, _field(1, name), _field(2, kind), _text_attribute(10, "_ge_attr_op_kernel_lib_name", library)
        )
        for name, kind, library in kernels
    ]
    facts = {"soc_version": soc, "atc_version": "stand-in", "atc_cmdline": command}
    model = _field(7, *operators) + b"".join(_text_attribute(11, *fact) for fact in facts.items())
    weights = b"\n".join([MARK, soc.encode(), graph])
    count, entry = ("<I4x", "<I4xQQ") if long_length else ("<I", "<III")
    table = struct.pack(entry, _MODEL, 0, len(model)) + struct.pack(entry, _WEIGHTS, len(model), len(weights))
    payload = struct.pack(count, 2) + table + model + weights
    header = bytearray(256)
    struct.pack_into("<III", header, 0, 0x444F4D49, 256, 0x20000000)
    if long_length:
        struct.pack_into("<Q", header, 184, len(payload))
    else:
        struct.pack_into("<I", header, 76, len(payload))
    return bytes(header) + payload


def read_om(path):
    """The chip's name and the ONNX bytes. Raises ValueError for any other file."""
    _, mark, weights = Path(path).read_bytes().partition(MARK + b"\nAscend")
    if not mark:
        raise ValueError(f"{path} was not written by the stand-in atc")
    soc, graph = weights.split(b"\n", 1)
    return f"Ascend{soc.decode()}", graph
