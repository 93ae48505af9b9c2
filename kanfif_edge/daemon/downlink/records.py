"""A result as the bytes that packets carry. docs/downlink.md has the layout."""

from __future__ import annotations

import io
import struct
from datetime import datetime
from functools import lru_cache
from typing import Container, NamedTuple, Tuple

from kanfif_edge.daemon.downlink.packets import Carried
from kanfif_edge.daemon.downlink.words import decode_time, decode_words, encode_time, encode_words
from kanfif_edge.daemon.journal import Result, Signature
from kanfif_edge.errors import InputError
from kanfif_edge.families import having, part_of
from kanfif_edge.tasks.times import parse_time

MALFORMED = (struct.error, LookupError, OverflowError, UnicodeError)

_POSITION = ("lat", "lon")
_TASK_BITS, _AHEAD = 4, 0x80  # a record's first byte; between these is a bit for each optional output
_LONG_STEP = 255
_ORIGIN = struct.Struct(">5s4s")  # time, model
_SEPARATOR = b"\xff"  # never occurs in UTF-8


class Kind(NamedTuple):
    """What a family's records hold. Each family that can go down names one in families.py."""

    code: int  # 0 to 14; on the air, so never changed or reused
    task: str
    key_columns: Tuple[str, ...]  # names, then the time
    outputs: Tuple[str, ...]  # float32, but for `narrow` ones and the position
    has_position: bool
    optional: Tuple[str, ...] = ()  # up to three outputs that only some models have
    narrow: Tuple[Tuple[str, str], ...] = ()  # outputs, each with its code for `struct`
    labels: Tuple[str, ...] = ()  # texts from the context, which may be missing

    @property
    def signature(self) -> Signature:
        outputs: dict[str, tuple[int, ...]] = dict.fromkeys(self.outputs, ())
        return Signature(task=self.task, key_columns=self.key_columns, inputs={}, outputs=outputs)

    @property
    def first_byte(self) -> int:
        bits = sum((name in self.outputs) << place for place, name in enumerate(self.optional))
        return self.code | bits << _TASK_BITS

    def having(self, outputs: Container[str]) -> Kind:
        """Without the optional outputs that are not among these."""
        kept = (name for name in self.outputs if name in outputs or name not in self.optional)
        return self._replace(outputs=tuple(kept))


class Record(NamedTuple):
    previous: int  # the journal held nothing between this sequence number and the result's
    result: Result
    is_ahead: bool = False  # its pass left out earlier results on purpose


def kind_of(signature: Signature) -> Kind:
    if signature.task not in having("packet"):
        raise InputError(
            f"Packets carry {', '.join(having('packet'))} results, not {signature.task} ones. "
            "Use csv or jsonl."
        )
    return part_of(signature.task, "packet").having(signature.outputs)


@lru_cache(maxsize=None)
def kind_from(first_byte: int) -> Kind:
    bits, code = divmod(first_byte & ~_AHEAD, 1 << _TASK_BITS)
    kind = {kind.code: kind for kind in (part_of(task, "packet") for task in having("packet"))}[code]
    return kind.having([name for place, name in enumerate(kind.optional) if bits >> place & 1])


def time_of(result: Result) -> datetime:
    return parse_time(result.key[-1])


def hundredths(result: Result) -> tuple[int, int]:
    """A result's latitude, and its longitude in -180..180, in hundredths of a degree."""
    lat, lon = (round(result.outputs.get(name, result.context.get(name)) * 100) for name in _POSITION)
    return lat, 18000 - (18000 - lon) % 36000


def encode_record(kind: Kind, record: Record) -> bytes:
    previous, result, is_ahead = record
    step, (numbers, layout) = result.sequence - previous, _numbers(kind)
    values = [result.outputs[name] for name in numbers]
    values = [int(value) if code == "B" else value for value, code in zip(values, layout.format[1:])]
    texts = (*result.key[:-1], *(result.context.get(label) or "" for label in kind.labels))
    return b"".join(
        [
            bytes([kind.first_byte | _AHEAD * is_ahead, min(step, _LONG_STEP)]),
            previous.to_bytes(4, "big") if step >= _LONG_STEP else b"",
            _ORIGIN.pack(encode_time(result.key[-1]), bytes.fromhex(result.model_hash[:8])),
            layout.pack(*values, *(hundredths(result) if kind.has_position else ())),
            encode_words(result.device, result.flags),
            _SEPARATOR.join(text.encode(errors="surrogatepass") for text in texts),
        ]
    )


def decode_record(carried: Carried) -> tuple[Kind, Record] | None:
    """None if it is not a result's record."""
    stream, sequence = io.BytesIO(carried.content), carried.sequence
    try:
        first_byte = stream.read(1)[0]
        kind = kind_from(first_byte)
        step = _LONG_STEP if carried.version == 1 else stream.read(1)[0]
        previous = int.from_bytes(stream.read(4), "big") if step == _LONG_STEP else sequence - step
        seconds, model = _ORIGIN.unpack(stream.read(_ORIGIN.size))
        time, (numbers, layout) = decode_time(seconds), _numbers(kind)
        values = layout.unpack(stream.read(layout.size))
        device, flags = decode_words(stream)
        texts = [text.decode(errors="surrogatepass") for text in stream.read().split(_SEPARATOR)]
    except MALFORMED:
        return None
    names = len(kind.key_columns) - 1
    if len(texts) != names + len(kind.labels) or not 0 <= previous < sequence:
        return None
    position = {name: value / 100 for name, value in zip(_POSITION, values[len(numbers) :])}
    known = {**position, **dict(zip(numbers, values))}
    outputs = {name: known[name] for name in kind.outputs}
    context = {**position, **{label: text for label, text in zip(kind.labels, texts[names:]) if text}}
    result = Result((*texts[:names], time), outputs, flags, model.hex(), device, "", context, sequence)
    return kind, Record(previous, result, bool(first_byte & _AHEAD))


@lru_cache(maxsize=None)
def _numbers(kind: Kind) -> tuple[list[str], struct.Struct]:
    """The outputs other than the position, and the layout of those and then the position."""
    names = [name for name in kind.outputs if name not in _POSITION]
    codes = "".join(dict(kind.narrow).get(name, "f") for name in names)
    return names, struct.Struct(f">{codes}{'hh' * kind.has_position}")
