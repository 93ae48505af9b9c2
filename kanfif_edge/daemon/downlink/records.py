"""A result as the bytes that packets carry. docs/downlink.md has the layout."""

from __future__ import annotations

import io
import struct
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple, Tuple

from kanfif_edge.daemon.journal import Result, Signature
from kanfif_edge.errors import InputError
from kanfif_edge.families import having, part_of
from kanfif_edge.tasks.times import format_time, parse_time


class Kind(NamedTuple):
    """What a family's records hold. Each family that can go down names one in families.py."""

    code: int  # on the air, so never changed or reused
    task: str
    key_columns: Tuple[str, ...]  # names, then the time
    outputs: Tuple[str, ...]
    has_position: bool

    @property
    def signature(self) -> Signature:
        outputs: dict[str, tuple[int, ...]] = dict.fromkeys(self.outputs, ())
        return Signature(task=self.task, key_columns=self.key_columns, inputs={}, outputs=outputs)


class Record(NamedTuple):
    kind: Kind
    previous: int  # the journal held nothing between this sequence number and the result's
    result: Result


# A place in _WORDS is a code on the air: only append, and raise the packets' format version.
_RANGED = ("lat", "lon", "t", "pre_category", "pressure", "image", "wind", "rmw")
_WORDS = ("npu", "cpu", "sim", "cuda", "suspect", *(f"{name}_out_of_range" for name in _RANGED))

_SPELLED_OUT = 255
_FIXED = struct.Struct(">BI5s4s2f")  # kind, previous, time, model, outputs
_POSITION = struct.Struct(">hh")
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_SEPARATOR = b"\xff"  # never occurs in UTF-8


def kind_of(task: str) -> Kind:
    if task not in having("packet"):
        raise InputError(
            f"Packets carry {' and '.join(having('packet'))} results, not {task} ones. Use csv or jsonl."
        )
    return part_of(task, "packet")


@lru_cache(maxsize=None)
def _kinds_by_code() -> dict[int, Kind]:
    return {kind.code: kind for kind in map(kind_of, having("packet"))}


def time_of(result: Result) -> datetime:
    return parse_time(result.key[-1])


def hundredths(result: Result) -> tuple[int, int]:
    """A result's latitude, and its longitude in -180..180, in hundredths of a degree."""
    return round(result.context["lat"] * 100), 18000 - (18000 - round(result.context["lon"] * 100)) % 36000


def encode_record(record: Record) -> bytes:
    kind, previous, result = record
    seconds = (time_of(result) - _EPOCH) // _SECOND
    return b"".join(
        [
            _FIXED.pack(
                kind.code,
                previous,
                seconds.to_bytes(5, "big", signed=True),
                bytes.fromhex(result.model_hash[:8]),
                *(result.outputs[name] for name in kind.outputs),
            ),
            _POSITION.pack(*hundredths(result)) if kind.has_position else b"",
            bytes([len(result.flags)]),
            *map(_encode_word, (result.device, *result.flags)),
            _SEPARATOR.join(name.encode(errors="surrogatepass") for name in result.key[:-1]),
        ]
    )


def decode_record(sequence: int, content: bytes) -> Record | None:
    """None if `content` is not a record."""
    stream = io.BytesIO(content)
    try:
        code, previous, seconds, model, *values = _FIXED.unpack(stream.read(_FIXED.size))
        kind = _kinds_by_code()[code]
        time = _EPOCH + _SECOND * int.from_bytes(seconds, "big", signed=True)
        position = _POSITION.unpack(stream.read(_POSITION.size)) if kind.has_position else ()
        device, *flags = (_decode_word(stream) for _ in range(1 + stream.read(1)[0]))
        names = [name.decode(errors="surrogatepass") for name in stream.read().split(_SEPARATOR)]
    except (struct.error, LookupError, OverflowError, UnicodeError):
        return None
    if len(names) != len(kind.key_columns) - 1 or previous >= sequence:
        return None
    key, outputs = (*names, format_time(time)), dict(zip(kind.outputs, values))
    context = {name: value / 100 for name, value in zip(("lat", "lon"), position)}
    return Record(
        kind, previous, Result(key, outputs, tuple(flags), model.hex(), device, "", context, sequence)
    )


def _encode_word(word: str) -> bytes:
    if word in _WORDS:
        return bytes([_WORDS.index(word)])
    return bytes([_SPELLED_OUT, len(word.encode())]) + word.encode()


def _decode_word(stream: io.BytesIO) -> str:
    code = stream.read(1)[0]
    return stream.read(stream.read(1)[0]).decode() if code == _SPELLED_OUT else _WORDS[code]
