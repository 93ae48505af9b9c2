"""CCSDS space packets (133.0-B) of at most 64 bytes. A record that needs more than one is segmented."""

from __future__ import annotations

import re
import struct
from binascii import crc_hqx
from typing import Iterator

from kanfif_edge.files.settings import Format

FORMAT = Format()
MAX_PACKET_BYTES = 64

_PRIMARY = struct.Struct(">HHH")  # telemetry APID; segment flags and count; length
_OURS = struct.Struct(">BI")  # format version; the result's sequence number
_CRC_BYTES = 2
_ROOM = MAX_PACKET_BYTES - _PRIMARY.size - _OURS.size - _CRC_BYTES
_FIRST, _LAST = 1 << 14, 1 << 15
_COUNTS = 1 << 14


def _crc(content: bytes) -> int:
    """CRC-16/CCITT-FALSE. Over a packet with its CRC, it is 0."""
    return crc_hqx(content, 0xFFFF)


class PacketWriter:
    def __init__(self, apid: int, first_count: int) -> None:
        self._apid, self._count = apid, first_count

    def pack(self, sequence: int, record: bytes) -> bytes:
        packets = b""
        for start in range(0, len(record), _ROOM):
            field = _OURS.pack(FORMAT.version, sequence) + record[start : start + _ROOM]
            control = _FIRST * (start == 0) | _LAST * (start + _ROOM >= len(record)) | self._count % _COUNTS
            packet = _PRIMARY.pack(self._apid, control, len(field) + _CRC_BYTES - 1) + field
            packets += packet + _crc(packet).to_bytes(_CRC_BYTES, "big")
            self._count += 1
        return packets


def read_records(stream: bytes, apid: int) -> Iterator[tuple[int, bytes, int]]:
    """Each whole record's sequence number, its content, and the bytes of `stream` that carried it."""
    awaited, record, carried = None, bytearray(), 0
    for packet in _sound_packets(stream, apid):
        control, version = _PRIMARY.unpack_from(packet)[1], packet[_PRIMARY.size]
        FORMAT.check(version, "A packet")
        sequence, count = _OURS.unpack_from(packet, _PRIMARY.size)[1], control % _COUNTS
        if control & _FIRST:
            record, carried = bytearray(), 0
        elif (sequence, count) != awaited:
            continue
        record += packet[_PRIMARY.size + _OURS.size : -_CRC_BYTES]
        carried += len(packet)
        awaited = None if control & _LAST else (sequence, (count + 1) % _COUNTS)
        if control & _LAST:
            yield sequence, bytes(record), carried


def _sound_packets(stream: bytes, apid: int) -> Iterator[bytes]:
    """After damage, which may have hit a length, this searches for the next header whose CRC holds."""
    lengths = (_OURS.size + _CRC_BYTES, MAX_PACKET_BYTES - _PRIMARY.size - 1)
    header = re.compile(rb"\x%02x\x%02x..\x00[\x%02x-\x%02x]" % (*divmod(apid, 256), *lengths), re.DOTALL)
    found = header.search(stream)
    while found:
        end = found.end() + found[0][-1] + 1
        packet = stream[found.start() : end]
        if end <= len(stream) and not _crc(packet):
            yield packet
        else:
            end = found.start() + 1
        found = header.search(stream, end)
