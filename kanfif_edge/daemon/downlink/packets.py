"""CCSDS space packets (133.0-B) of at most 64 bytes. A record that needs more than one is segmented."""

from __future__ import annotations

import re
import struct
import zlib
from binascii import crc_hqx
from typing import Iterator, NamedTuple

VERSION = 2
MAX_PACKET_BYTES = 64

_PRIMARY = struct.Struct(">HHH")  # telemetry APID; segment flags and count; length
_OURS = struct.Struct(">BI")  # format version; the result's sequence number
_HEADERS = _PRIMARY.size + _OURS.size
_CRC_BYTES, _OLD_CRC_BYTES = 4, 2
_ROOM = MAX_PACKET_BYTES - _HEADERS - _CRC_BYTES
_FIRST, _LAST = 1 << 14, 1 << 15
_COUNTS = 1 << 14


class Carried(NamedTuple):
    """A whole record, as it came out of its packets."""

    version: int
    sequence: int
    content: bytes
    size: int  # of its packets


class PacketWriter:
    def __init__(self, apid: int, first_count: int) -> None:
        self._apid, self._count = apid, first_count

    def pack(self, sequence: int, record: bytes) -> bytes:
        packets = b""
        for start in range(0, len(record), _ROOM):
            field = _OURS.pack(VERSION, sequence) + record[start : start + _ROOM]
            control = _FIRST * (start == 0) | _LAST * (start + _ROOM >= len(record)) | self._count % _COUNTS
            packet = _PRIMARY.pack(self._apid, control, len(field) + _CRC_BYTES - 1) + field
            packets += packet + _crc(packet)
            self._count += 1
        return packets


def read_records(stream: bytes, apid: int) -> Iterator[Carried]:
    awaited, record, size = None, bytearray(), 0
    for checked, packet_size in _sound_packets(stream, apid):
        control = _PRIMARY.unpack_from(checked)[1]
        (version, sequence), count = _OURS.unpack_from(checked, _PRIMARY.size), control % _COUNTS
        if control & _FIRST:
            record, size = bytearray(), 0
        elif (version, sequence, count) != awaited:
            continue
        record += checked[_HEADERS:]
        size += packet_size
        awaited = None if control & _LAST else (version, sequence, (count + 1) % _COUNTS)
        if control & _LAST:
            yield Carried(version, sequence, bytes(record), size)


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CRC_BYTES, "big")


def _checked(packet: bytes) -> bytes:
    """What the packet's CRC vouches for, if that holds. Version 1 had CRC-16/CCITT-FALSE."""
    if packet[_PRIMARY.size] == 1:
        return b"" if crc_hqx(packet, 0xFFFF) else packet[:-_OLD_CRC_BYTES]
    return packet[:-_CRC_BYTES] if _crc(packet[:-_CRC_BYTES]) == packet[-_CRC_BYTES:] else b""


def _sound_packets(stream: bytes, apid: int) -> Iterator[tuple[bytes, int]]:
    """After damage, which may have hit a length, this searches for the next header whose CRC holds."""
    lengths = (_OURS.size + _OLD_CRC_BYTES, MAX_PACKET_BYTES - _PRIMARY.size - 1)
    header = re.compile(rb"\x%02x\x%02x..\x00[\x%02x-\x%02x]" % (*divmod(apid, 256), *lengths), re.DOTALL)
    found = header.search(stream)
    while found:
        end = found.end() + found[0][-1] + 1
        checked = _checked(stream[found.start() : end]) if end <= len(stream) else b""
        if len(checked) > _HEADERS:
            yield checked, end - found.start()
        else:
            end = found.start() + 1
        found = header.search(stream, end)
