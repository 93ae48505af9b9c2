"""Store-and-forward, from `results` over a lossy link to `decode` and back."""

import json
import random
import re

import pytest
from spacepackets.ccsds.spacepacket import SpacePacketHeader

from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.tasks.tornado.task import TornadoTask
from tests.journals import record, result, storm_result


@pytest.fixture
def state(tmp_path):
    return record(tmp_path / "state", [storm_result(step=step, wind=50 + step) for step in range(6)])


def pending(cli, state, *options):
    run = cli("results", "--state", state, "--pending", "--format", "jsonl", *options)
    return [json.loads(line)["sequence"] for line in run.text.splitlines()]


def downlink(cli, state, *options):
    stream, packets = cli("results", "--state", state, "--format", "ccsds", *options).out, []
    while stream:
        length = SpacePacketHeader.unpack(stream).packet_len
        packets.append(stream[:length])
        stream = stream[length:]
    return packets


def decode(cli, path, packets, *options):
    path.write_bytes(b"".join(packets))
    return cli("decode", path, *options)


def receipt_in(run):
    return re.search(r"--ack (\S+)", run.err)[1]


def test_only_an_acknowledgement_moves_the_cursor(cli, state):
    for form in ("csv", "jsonl", "atcf", "ccsds"):
        assert cli("results", "--state", state, "--format", form, "--pending").out
    assert pending(cli, state) == [1, 2, 3, 4, 5, 6] and pending(cli, state, "--limit", 2) == [1, 2]
    run = cli("results", "--state", state, "--ack", 4)
    assert (run.status, run.out) == (0, b"") and "2 pending" in run.err
    assert pending(cli, state, "--ack", 2) == [5, 6]
    assert len(cli("results", "--state", state).text.splitlines()) == 7


@pytest.mark.parametrize("receipt", ["7", "-1", "5-2", "all", "", "9" * 30])
def test_a_wrong_acknowledgement_changes_nothing(cli, state, receipt):
    assert cli("results", "--state", state, f"--ack={receipt}").status == 2
    assert len(pending(cli, state)) == 6


def test_losing_a_passs_first_packet_acknowledges_nothing(cli, state, tmp_path):
    run = decode(cli, tmp_path / "pass.bin", downlink(cli, state, "--pending")[1:])
    assert cli("results", "--state", state, "--ack", receipt_in(run)).status == 1
    assert len(pending(cli, state)) == 6


def test_a_gap_is_reported_and_ends_the_receipt(cli, state, tmp_path):
    packets = downlink(cli, state, "--pending")
    run = decode(cli, tmp_path / "pass.bin", packets[:2] + packets[3:])
    assert (run.status, receipt_in(run), len(run.text.splitlines())) == (1, "1-2", 6)


def test_a_result_marked_suspect_goes_down_again_and_replaces_the_first(cli, state, tmp_path):
    first = downlink(cli, state, "--pending")
    cli("results", "--state", state, "--ack", 6)
    with Recorder(state, None) as recorder:
        recorder.mark_checked(4)
        recorder.mark_suspect()
    run = decode(cli, tmp_path / "all.bin", downlink(cli, state, "--pending") + first, "--format", "jsonl")
    assert [json.loads(line)["flags"] for line in run.text.splitlines()] == [[]] * 4 + [["suspect"]] * 2
    assert (run.status, receipt_in(run)) == (0, "1-8")


def test_a_lossy_link_delivers_every_result(cli, tmp_path):
    results = [storm_result("台风" * (step % 3 * 9) + "A", step, wind=step) for step in range(12)]
    state, rng, received = record(tmp_path / "state", results + results[3:5]), random.Random(1), []
    while packets := downlink(cli, state, "--pending", "--limit", 5):
        arrived = [each[:9] + b"?" + each[10:] if rng.random() < 0.15 else each for each in packets]
        received += arrived
        run = decode(cli, tmp_path / "pass.bin", arrived)
        if run.status < 2:
            cli("results", "--state", state, "--ack", receipt_in(run))
    run = decode(cli, tmp_path / "all.bin", received, "--format", "jsonl")
    assert "bytes were damaged" in run.err and "missing" not in run.err
    rows = map(json.loads, run.text.splitlines())
    assert {(row["storm"], row["time"]): row["wind_kt"] for row in rows} == {
        each.key: each.outputs["wind_kt"] for each in results
    }


def test_the_ground_gets_the_boards_csv_and_fixes(cli, state, tmp_path):
    packets, path = downlink(cli, state, "--apid", 7), tmp_path / "pass.bin"
    for form in ("csv", "atcf"):
        on_board = cli("results", "--state", state, "--format", form).text
        assert decode(cli, path, packets, "--apid", 7, "--format", form).text == on_board.replace(
            "0123abcd" * 7, ""
        )
    assert "same --apid" in cli("decode", path).err
    assert cli("decode", path, "--apid", 7, "-o", path).status == 2


def test_packets_carry_tornado_results(cli, tmp_path):
    key = ("TOR_131004_235959_KOAX_472706_P1.nc", "KOAX", "2013-10-04T23:59:59Z")
    state = record(
        tmp_path / "s", [result(key, {"probability": 0.75, "alert": 1}, ["no_VEL"])], TornadoTask()
    )
    assert decode(cli, tmp_path / "pass.bin", downlink(cli, state)).text.splitlines() == [
        "file,site,time,probability,alert,flags,model_hash,device,sequence",
        f"{','.join(key)},0.750000,1.00000,no_VEL,0123abcd,cpu,1",
    ]


def test_an_empty_pass_is_no_error_but_two_boards_packets_are(cli, state, tmp_path):
    assert decode(cli, tmp_path / "pass.bin", []).status == 0
    other = record(tmp_path / "other", [storm_result("GONI")])
    run = decode(cli, tmp_path / "pass.bin", downlink(cli, state) + downlink(cli, other))
    assert run.status == 2 and "two state folders" in run.err
