"""The packets, against the independent `spacepackets` library, and their parser under damage."""

import io
import struct
from datetime import UTC, datetime

import pytest
from fastcrc import crc16
from hypothesis import given, settings
from hypothesis import strategies as st
from spacepackets.ccsds.spacepacket import PacketType, SequenceFlags, SpacePacketHeader

from kanfif_edge.daemon.downlink.forward import write_packets
from kanfif_edge.daemon.downlink.packets import read_records
from kanfif_edge.daemon.downlink.records import decode_record, kind_of
from kanfif_edge.errors import InputError
from tests.journals import storm_result

APID = 0x15C  # its second byte is a backslash
quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
storms = st.builds(
    storm_result,
    storm=st.text(st.characters(exclude_categories=()), min_size=1, max_size=128),
    step=st.integers(-600_000, 500_000),
    wind=st.floats(width=32, allow_nan=False),
    lat=st.integers(-9000, 9000).map(lambda hundredths: hundredths / 100),
    lon=st.integers(-17999, 18000).map(lambda hundredths: hundredths / 100),
    flags=st.lists(st.sampled_from(["suspect", "lon_out_of_range", "from_a_later_release"]), max_size=3),
    device=st.sampled_from(["npu", "sim-flush"]),
)


def numbered(results, after=0):
    return [each._replace(sequence=after + place) for place, each in enumerate(results, 1)]


def packed(results, after=0):
    out = io.BytesIO()
    write_packets(results, after, kind_of("cyclone"), APID, out)
    return out.getvalue()


def unpacked(stream):
    return [decode_record(sequence, content).result for sequence, content, _ in read_records(stream, APID)]


def as_sent(results):
    return [each._replace(model_hash=each.model_hash[:8], computed_at="") for each in results]


@quick
@given(st.lists(storms, min_size=1, max_size=4), st.sampled_from([0, 16382, 2**32 - 9]))
def test_any_results_make_valid_packets_and_come_back_exactly(results, after):
    results = numbered(results, after)
    stream = rest = packed(results, after)
    count, open_record = after, False
    while rest:
        header = SpacePacketHeader.unpack(rest)
        packet, rest = rest[: header.packet_len], rest[header.packet_len :]
        assert len(packet) == header.packet_len <= 64 and crc16.ibm_3740(packet) == 0
        assert (header.ccsds_version, header.packet_type, header.apid) == (0, PacketType.TM, APID)
        assert header.seq_count == count % 16384 and not header.sec_header_flag
        assert open_record == (
            header.seq_flags in (SequenceFlags.CONTINUATION_SEGMENT, SequenceFlags.LAST_SEGMENT)
        )
        open_record = header.seq_flags in (SequenceFlags.FIRST_SEGMENT, SequenceFlags.CONTINUATION_SEGMENT)
        count += 1
    assert not open_record and unpacked(stream) == as_sent(results)


def test_the_layout_is_the_documented_one():
    time = int(datetime(2021, 4, 17, 6, tzinfo=UTC).timestamp()).to_bytes(5)
    values = struct.pack(">ffhh", 120.25, 15.5, 1234, -16630)
    field = b"\1\0\0\0\x08" + b"\0\0\0\0\7" + time + b"\x01\x23\xab\xcd" + values + b"\1\1\4SURIGAE"
    packet = SpacePacketHeader(PacketType.TM, APID, seq_count=7, data_len=len(field) + 1).pack() + field
    expected = packet + crc16.ibm_3740(bytes(packet)).to_bytes(2)
    assert packed(numbered([storm_result(lon=193.7, flags=["suspect"])], 7), 7) == expected


def test_every_flipped_bit_costs_its_own_result_and_no_other():
    results = numbered([storm_result(), storm_result("台风" * 15), storm_result("GONI")])
    stream, ends = packed(results), [len(packed(results[:count])) for count in (1, 2, 3)]
    for bit in range(8 * len(stream)):
        damaged = bytearray(stream)
        damaged[bit // 8] ^= 1 << bit % 8
        hit = sum(bit // 8 >= end for end in ends)
        assert unpacked(bytes(damaged)) == as_sent(results[:hit] + results[hit + 1 :])


@quick
@given(
    st.lists(storms, min_size=1, max_size=4), st.integers(0, 400), st.integers(0, 130), st.binary(max_size=70)
)
def test_cuts_and_noise_never_give_a_wrong_result(results, place, cut, noise):
    results = numbered(results)
    stream = packed(results)
    assert all(each in as_sent(results) for each in unpacked(stream[:place] + noise + stream[place + cut :]))


def test_a_lost_middle_segment_does_not_shorten_a_name():
    stream = packed(numbered([storm_result("x" * 128)]))
    assert len(stream) > 192 and unpacked(stream[:64] + stream[128:]) == []


@quick
@given(st.integers(0, 60), st.binary(max_size=30))
def test_any_content_with_a_good_crc_is_decoded_or_set_aside(place, noise):
    ((_, content, _),) = read_records(packed(numbered([storm_result()])), APID)
    record = decode_record(1, content[:place] + noise)
    assert record is None or len(record.result.key) == len(record.kind.key_columns)


def test_a_newer_format_is_refused():
    packet = bytearray(packed(numbered([storm_result()]))[:-2])
    packet[6] = 2
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        unpacked(bytes(packet + crc16.ibm_3740(bytes(packet)).to_bytes(2)))
