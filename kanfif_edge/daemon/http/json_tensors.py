"""Tensors written as JSON.

`json.loads` on a whole request would take many times its size in memory and hold up every other client.
So the `data` arrays are cut out first, and each is then read a slice at a time, straight into float32.
"""

from __future__ import annotations

import asyncio
import json
import re
from typing import Any, Sequence

import numpy as np

from kanfif_edge.errors import InputError

MAX_HEADER_BYTES = 1 << 16  # of JSON, not counting the `data` arrays
BYTES_PER_NUMBER = 6  # while an array is read: a float32, and a comma in each of two skeletons
_SLICE = 1 << 16
_STRING = re.compile(rb'("(?:[^"\\]|\\.)*")(\s*:\s*\[)?', re.DOTALL)
_DATA_KEY = re.compile(rb'"(?:d|\\u0064)(?:a|\\u0061)(?:t|\\u0074)(?:a|\\u0061)"')
_NUMBERS_AND_SPACE = b"0123456789+-.eE NaN Infinity\t\r\n"
_STRAY_BRACKET = re.compile(rb"\](?=[^,\]])|\[(?<=[^,\[]\[)")  # one with a number outside it
_BLANK_BRACKETS = bytes.maketrans(b"[]", b"  ")


def read_header(text: bytearray) -> Any:
    """The JSON in `text`. Each `data` array of numbers is left unread, as a memoryview of its text."""
    header, arrays = _cut_out_arrays(text)

    def restore(members: dict[str, Any]) -> dict[str, Any]:
        data = members.get("data")
        if type(data) is list and len(data) == 1 and type(data[0]) is int:
            members["data"] = arrays[data[0]]
        return members

    try:
        return json.loads(header.decode("utf-8-sig"), object_hook=restore if arrays else None)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The request is not valid JSON ({getattr(error, 'msg', error)}). Correct it or, if binary "
            "tensors follow it, give its length in Inference-Header-Content-Length."
        ) from None


def _cut_out_arrays(text: bytearray) -> tuple[bytearray, list[memoryview]]:
    """`text` with `[i]` in place of its i-th array, and those arrays."""
    header = bytearray()
    arrays: list[memoryview] = []
    copied = position = 0
    has_data = text.find(b'"data"', 0, MAX_HEADER_BYTES) >= 0 or text.find(b"\\", 0, MAX_HEADER_BYTES) >= 0
    while has_data:
        quote = text.find(b'"', position)
        string = _STRING.match(text, quote, copied + MAX_HEADER_BYTES - len(header)) if quote >= 0 else None
        if not string:
            break
        position = string.end()
        if not (string[2] and _DATA_KEY.fullmatch(string[1])):
            continue
        stop = len(text)
        for mark in (b'"', b"}"):
            found = text.find(mark, position, stop)
            stop = stop if found < 0 else found
        end = text.rfind(b"]", position, stop) + 1
        if end:
            header += text[copied:position] + b"%d]" % len(arrays)
            arrays.append(memoryview(text)[position - 1 : end])
            copied = position = end
    if len(header) + len(text) - copied > MAX_HEADER_BYTES:
        raise InputError(
            f"Apart from its `data` arrays of numbers, a request's JSON may hold {MAX_HEADER_BYTES:,} bytes. "
            "Shorten it or, if binary tensors follow it, give its length in Inference-Header-Content-Length."
        )
    return header + text[copied:], arrays


async def read_tensor(name: str, text: memoryview, shape: Sequence[int]) -> np.ndarray:
    """The numbers of a JSON array, which is flat or nested as `shape` is."""
    count = int(np.prod(shape))
    wrong = InputError(
        f"The data of {name} must be {count:,} numbers, flat or nested as {list(shape)}. Correct it."
    )
    if 2 * count > len(text):
        raise wrong
    values, filled, start = np.empty(count, np.float32), 0, 0
    skeleton = bytearray()
    while start < len(text):
        piece = bytes(text[start : start + _SLICE])
        if start + _SLICE < len(text):
            piece = piece[: piece.rfind(b",") + 1]
        start += len(piece)
        if (b"[" in piece or b"]" in piece) and _STRAY_BRACKET.search(piece.translate(None, b" \t\r\n")):
            raise wrong
        skeleton += piece.translate(None, _NUMBERS_AND_SPACE)
        bare = (piece[:-1] if start < len(text) else piece).translate(_BLANK_BRACKETS)
        try:
            numbers = json.loads(b"[%b]" % bare, parse_int=float)
            if not numbers or filled + len(numbers) > count:
                raise wrong
            with np.errstate(over="ignore"):  # the task refuses infinities, and says where they are
                values[filled : filled + len(numbers)] = numbers
        except (ValueError, TypeError):
            raise wrong from None
        filled += len(numbers)
        await asyncio.sleep(0)
    if filled != count or not any(skeleton == _skeleton(shape, depth) for depth in range(len(shape))):
        raise wrong
    return values.reshape(shape)


def _skeleton(shape: Sequence[int], depth: int) -> bytes:
    """The brackets and commas of an array whose first `depth` axes are nested, and the rest flat."""
    skeleton = b"[%b]" % (b"," * (int(np.prod(shape[depth:])) - 1))
    for size in reversed(shape[:depth]):
        skeleton = b"[%b%b]" % ((skeleton + b",") * (size - 1), skeleton)
    return skeleton
