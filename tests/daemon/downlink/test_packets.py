"""The packets, against the independent `spacepackets` library, and their parser under damage."""

import io
import struct
from datetime import UTC, datetime

import pytest
from fastcrc import crc16, crc32
from hypothesis import given, settings
from hypothesis import strategies as st
from spacepackets.ccsds.spacepacket import PacketType, SequenceFlags, SpacePacketHeader

from kanfif_edge.bundle.fp16_range import FLAG as OUTSIDE_FP16
from kanfif_edge.daemon.cyclone.packet import ONBOARD, PACKET
from kanfif_edge.daemon.downlink.forward import write_packets
from kanfif_edge.daemon.downlink.ground import receive
from kanfif_edge.daemon.downlink.housekeeping import Housekeeping, decode_housekeeping
from kanfif_edge.daemon.downlink.packets import read_records
from kanfif_edge.daemon.downlink.records import Record, decode_record
from kanfif_edge.daemon.downlink.words import WORDS
from kanfif_edge.daemon.status import KINDS
from kanfif_edge.errors import InputError
from kanfif_edge.runtime.encoding import SYNTHETIC_MODEL
from kanfif_edge.scans import views
from kanfif_edge.tasks.cyclone import history, quality
from tests.journals import onboard_result, storm_result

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


def packed(results, after=0, kind=PACKET):
    out = io.BytesIO()
    records = map(Record, [after, *(each.sequence for each in results)], results)
    write_packets(records, kind, APID, after, out)
    return out.getvalue()


def unpacked(stream):
    return [decode_record(carried)[1].result for carried in read_records(stream, APID)]


def with_crc(packet):
    return bytes(packet) + crc32.iso_hdlc(bytes(packet)).to_bytes(4)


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
        assert len(packet) == header.packet_len <= 64 and packet == with_crc(packet[:-4])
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
    field = b"\2\0\0\0\x08" + b"\0\1" + time + b"\x01\x23\xab\xcd" + values + b"\1\1\4SURIGAE"
    packet = SpacePacketHeader(PacketType.TM, APID, seq_count=7, data_len=len(field) + 3).pack() + field
    assert packed(numbered([storm_result(lon=193.7, flags=["suspect"])], 7), 7) == with_crc(packet)


@pytest.mark.parametrize("step", [1, 254, 255, 256, 2**31])
def test_a_record_tells_the_number_before_it_however_far_back(step):
    (carried,) = read_records(packed([storm_result()._replace(sequence=9 + step)], 9), APID)
    assert decode_record(carried)[1].previous == 9


def test_every_flag_and_kind_of_problem_takes_one_byte():
    flags = {*quality.FLAGS, *history.FLAGS, *views.FLAGS, SYNTHETIC_MODEL, OUTSIDE_FP16, "revised"}
    assert flags | set(KINDS) <= set(WORDS) and len(set(WORDS)) == len(WORDS) < 255
    results = numbered([storm_result("KONG-REY", flags=sorted(flags))])
    assert len(packed(results)) <= 64 and unpacked(packed(results)) == as_sent(results)


@pytest.mark.parametrize("extras", [{}, {"pressure_hpa": 935.5}, {"rmw_nmi": 12.5, "pressure_hpa": 935.5}])
def test_an_onboard_result_comes_back_whole(extras):
    flags = ["estimated_calibration", "scan_repaired", "revised"]
    results = numbered(
        [onboard_result(extras=extras, flags=flags), onboard_result(extras=extras, name="", eye=0)]
    )
    kind = ONBOARD.having(extras)
    assert unpacked(packed(results, kind=kind)) == as_sent(results)
    assert extras or len(packed(results[:1], kind=kind)) <= 64


def test_housekeeping_fits_one_packet_and_keeps_what_is_unknown_or_too_large_apart():
    dead = Housekeeping("2021-04-17T06:00:00Z", 7, 2, False, 1, ("worker",))
    alive = Housekeeping(
        dead.time, 7, 2, True, 9, tuple(KINDS)[:9], True, False, True, False, True, "0123abcd", "npu"
    )
    alive = alive._replace(uptime_seconds=10**7, waiting=0, inbox_backlog=10**6, temperature_celsius=-12.5)
    for sent, expected in ((dead, dead), (alive, alive._replace(inbox_backlog=65534))):
        out = io.BytesIO()
        write_packets([sent], PACKET, APID, 0, out)
        assert SpacePacketHeader.unpack(out.getvalue()).packet_len == len(out.getvalue()) <= 64
        assert [decode_housekeeping(each) for each in read_records(out.getvalue(), APID)] == [
            (PACKET, expected)
        ]


def test_damage_that_crc_16_would_pass_is_caught():
    packet = packed(numbered([storm_result()]))
    for shift in range(8 * (len(packet) - 9)):
        damaged = (int.from_bytes(packet) ^ 0x11021 << shift).to_bytes(len(packet))
        assert crc16.ibm_3740(damaged) == crc16.ibm_3740(packet) and unpacked(damaged) == []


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
    assert unpacked(stream + noise) == as_sent(results)


def test_a_lost_middle_segment_does_not_shorten_a_name():
    stream = packed(numbered([storm_result("x" * 128)]))
    assert len(stream) > 192 and unpacked(stream[:64] + stream[128:]) == []


@quick
@given(st.integers(0, 60), st.binary(max_size=30))
def test_any_content_with_a_good_crc_is_decoded_or_set_aside(place, noise):
    (carried,) = read_records(packed(numbered([storm_result()])), APID)
    carried = carried._replace(content=carried.content[:place] + noise or b"\x0f")
    decoded = decode_record(carried)
    assert decoded is None or len(decoded[1].result.key) == len(decoded[0].key_columns)
    assert not decode_housekeeping(carried._replace(content=b"\x0f" + noise))


def test_a_newer_format_is_named_and_costs_no_other_result(tmp_path):
    sound, path = packed(numbered([storm_result()])), tmp_path / "pass.bin"
    newer = with_crc(sound[:6] + b"\3" + sound[7:-4])
    path.write_bytes(newer + sound)
    reception = receive([path], APID)
    assert len(reception.results) == 1 and "version 3" in reception.faults[-1]
    path.write_bytes(newer)
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        receive([path], APID)
