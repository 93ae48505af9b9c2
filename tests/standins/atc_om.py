"""The stand-in's .om: the real header, then the chip's name and the ONNX graph. Runs on Python 3.7."""

import struct
from pathlib import Path

MARK = b"stand-in"


def om_bytes(soc, graph, long_length=False):
    payload = b"\n".join([MARK, soc.encode(), graph])
    header = bytearray(256)
    struct.pack_into("<III", header, 0, 0x444F4D49, 256, 0x20000000)
    if long_length:
        struct.pack_into("<Q", header, 184, len(payload))
    else:
        struct.pack_into("<I", header, 76, len(payload))
    return bytes(header) + payload


def read_om(path):
    """The chip's name and the ONNX bytes. Raises ValueError for any other file."""
    mark, soc, graph = Path(path).read_bytes()[256:].split(b"\n", 2)
    if mark != MARK:
        raise ValueError(f"{path} was not written by the stand-in atc")
    return soc.decode(), graph
