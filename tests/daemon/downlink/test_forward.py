"""Store-and-forward, from `results` over a lossy link to `decode` and back."""

import json
import random
import re
import subprocess
import sys

import pytest
from spacepackets.ccsds.spacepacket import SpacePacketHeader

from kanfif_edge.daemon.journal import Recorder
from kanfif_edge.tasks.tensor.task import TensorTask
from kanfif_edge.tasks.tornado.task import TornadoTask
from tests.commands import invoke
from tests.journals import CYCLONE, onboard_result, onboard_task, record, result, storm_result


@pytest.fixture
def state(tmp_path):
    return record(tmp_path / "state", [storm_result(step=step, wind=50 + step) for step in range(6)])


def pending(state, *options):
    run = invoke("results", "--state", state, "--pending", "--format", "jsonl", *options)
    return [json.loads(line)["sequence"] for line in run.stdout.splitlines()]


def downlink(state, *options):
    """The packets of one pass. The last is housekeeping, unless the newest results go first."""
    path = state.parent / "sent.bin"
    assert invoke("results", "--state", state, "--format", "ccsds", "-o", path, *options).returncode == 0
    stream, packets = path.read_bytes(), []
    while stream:
        length = SpacePacketHeader.unpack(stream).packet_len
        packets.append(stream[:length])
        stream = stream[length:]
    return packets


def decode(path, packets, *options):
    path.write_bytes(b"".join(packets))
    return invoke("decode", path, *options)


def receipt_in(run):
    return re.search(r"--ack (\S+)", run.stderr)[1]


def test_only_an_acknowledgement_moves_the_cursor(state):
    assert len(downlink(state, "--pending")) == 7
    for form in ("csv", "jsonl", "atcf"):
        assert invoke("results", "--state", state, "--format", form, "--pending").stdout
    assert pending(state) == [1, 2, 3, 4, 5, 6] and pending(state, "--limit", 2) == [1, 2]
    run = invoke("results", "--state", state, "--ack", 4)
    assert (run.returncode, run.stdout) == (0, "") and "2 pending" in run.stderr
    assert pending(state, "--ack", 2) == [5, 6]
    assert len(invoke("results", "--state", state).stdout.splitlines()) == 7


@pytest.mark.parametrize("receipt", ["7", "-1", "5-2", "all", "", "9" * 30])
def test_a_wrong_acknowledgement_changes_nothing(state, receipt):
    assert invoke("results", "--state", state, f"--ack={receipt}").returncode == 2
    assert len(pending(state)) == 6


@pytest.mark.parametrize("form", ["ccsds", "csv"])
def test_only_what_was_exported_can_be_acknowledged(state, tmp_path, form):
    command = ("results", "--state", state)
    invoke(*command, "--pending", "--limit", 2, "--format", form, "-o", tmp_path / "pass")
    assert invoke(*command, "--pending", "--format", form, "-o", tmp_path).returncode == 2
    for receipt in ("1-6", "1-3", "3"):
        run = invoke(*command, "--ack", receipt)
        assert run.returncode == 1 and "result 3 has never been exported" in run.stderr
    assert "4 pending" in invoke(*command, "--ack", "1-2").stderr
    invoke(*command)  # a listing gives numbers, but no range from `decode`
    assert [invoke(*command, "--ack", receipt).returncode for receipt in ("3-6", "6")] == [1, 0]


def test_a_reader_that_stops_early_can_acknowledge_what_it_read(tmp_path):
    state = record(tmp_path / "state", [storm_result(step=step) for step in range(1000)])
    command = [sys.executable, "-m", "kanfif_edge", "results", "--state", state, "--pending"]
    with subprocess.Popen([*command, "--format", "jsonl"], stdout=subprocess.PIPE) as export:
        last = [json.loads(export.stdout.readline()) for _ in range(3)][-1]["sequence"]
        export.stdout.close()
    assert export.returncode == 0
    assert [invoke("results", "--state", state, "--ack", n).returncode for n in (1000, last)] == [1, 0]


def test_a_short_pass_sends_each_storms_newest_result_first(tmp_path):
    steps = [("A", 0), ("B", 0), ("A", 1), ("B", 3), ("A", 4), ("B", 2), ("C", 1)]
    state = record(tmp_path / "state", [storm_result(*each) for each in steps])
    run = decode(tmp_path / "pass.bin", downlink(state, "--pending", "--newest-first", "--limit", 2))
    assert [line.rpartition(",")[2] for line in run.stdout.splitlines()[1:]] == ["5", "4"]
    assert run.returncode == 0 and "nothing to acknowledge" in run.stderr
    assert invoke("results", "--state", state, "--ack", 5).returncode == 1
    run = decode(tmp_path / "pass.bin", downlink(state, "--pending", "--newest-first", "--limit", 5))
    assert (run.returncode, receipt_in(run)) == (0, "1-2")
    assert pending(state, "--ack", "1-2", "--newest-first") == [5, 4, 7, 3, 6]
    run = decode(tmp_path / "pass.bin", downlink(state, "--pending", "--newest-first"))
    assert (run.returncode, receipt_in(run)) == (0, "3-7")


@pytest.mark.parametrize("task", [CYCLONE, TensorTask({"x": (1,)}, {"y": (1,)})], ids=["cyclone", "tensor"])
def test_housekeeping_goes_down_with_no_results(tmp_path, task):
    packets = downlink(record(tmp_path / "state", [], task), "--pending", "--limit", 0)
    run = decode(tmp_path / "pass.bin", packets, "--housekeeping", tmp_path / "health.jsonl")
    assert (run.returncode, len(packets)) == (0, 1) and "--ack" not in run.stderr
    assert "the daemon is not running" in run.stderr and len(run.stdout.splitlines()) == (task is CYCLONE)
    health = json.loads((tmp_path / "health.jsonl").read_text())
    assert (health["running"], health["pending"], health["uptime_seconds"]) == (False, 0, None)


def test_a_revised_result_goes_down_again_and_replaces_the_first(state, tmp_path):
    first = downlink(state, "--pending")
    record(state, [storm_result(step=2, wind=99)])
    again = downlink(state, "--ack", "1-6", "--pending")
    rows = decode(tmp_path / "all.bin", again + first, "--format", "jsonl").stdout.splitlines()
    assert [(row["wind_kt"], row["flags"]) for row in map(json.loads, rows[1:3])] == [
        (51, []),
        (99, ["revised"]),
    ]


def test_the_ground_gets_the_boards_onboard_results(tmp_path):
    results = [onboard_result(flags=["estimated_calibration"]), onboard_result("WP90", eye=0, name="")]
    state = record(tmp_path / "state", results, onboard_task())
    packets = downlink(state)
    for form in ("csv", "atcf"):
        on_board = invoke("results", "--state", state, "--format", form).stdout.replace("0123abcd" * 7, "")
        assert decode(tmp_path / "pass.bin", packets, "--format", form).stdout == on_board != ""


def test_a_synthetic_models_result_is_flagged_in_every_output(tmp_path):
    flags = ["image_out_of_range", "synthetic_model", "revised", "suspect"]
    state = record(tmp_path / "state", [storm_result("A" * 32, flags=flags)])
    packets = downlink(state)
    for form in ("csv", "jsonl", "atcf"):
        for run in (
            invoke("results", "--state", state, "--format", form),
            decode(tmp_path / "p", packets, "--format", form),
        ):
            assert all(flag in run.stdout for flag in flags[1:])


def test_losing_a_passs_first_packet_acknowledges_nothing(state, tmp_path):
    run = decode(tmp_path / "pass.bin", downlink(state, "--pending")[1:])
    assert invoke("results", "--state", state, "--ack", receipt_in(run)).returncode == 1
    assert len(pending(state)) == 6


def test_a_gap_is_reported_and_ends_the_receipt(state, tmp_path):
    packets = downlink(state, "--pending")
    run = decode(tmp_path / "pass.bin", packets[:2] + packets[3:])
    assert (run.returncode, receipt_in(run), len(run.stdout.splitlines())) == (1, "1-2", 6)


def test_a_result_marked_suspect_goes_down_again_and_replaces_the_first(state, tmp_path):
    first = downlink(state, "--pending")
    invoke("results", "--state", state, "--ack", 6)
    with Recorder(state, None) as recorder:
        recorder.mark_checked(4)
        recorder.mark_suspect()
    run = decode(tmp_path / "all.bin", downlink(state, "--pending") + first, "--format", "jsonl")
    assert [json.loads(line)["flags"] for line in run.stdout.splitlines()] == [[]] * 4 + [["suspect"]] * 2
    assert (run.returncode, receipt_in(run)) == (0, "1-8")


def test_a_lossy_link_delivers_every_result(tmp_path):
    results = [storm_result("台风" * (step % 3 * 9) + "A", step, wind=step) for step in range(12)]
    state, rng, received = record(tmp_path / "state", results + results[3:5]), random.Random(1), []
    while len(packets := downlink(state, "--pending", "--limit", 5)) > 1:
        arrived = [each[:9] + b"?" + each[10:] if rng.random() < 0.15 else each for each in packets]
        received += arrived
        run = decode(tmp_path / "pass.bin", arrived)
        if "--ack" in run.stderr:
            invoke("results", "--state", state, "--ack", receipt_in(run))
    run = decode(tmp_path / "all.bin", received, "--format", "jsonl")
    assert "bytes were damaged" in run.stderr and "missing" not in run.stderr
    rows = map(json.loads, run.stdout.splitlines())
    assert {(row["storm"], row["time"]): row["wind_kt"] for row in rows} == {
        each.key: each.outputs["wind_kt"] for each in results
    }


def test_the_ground_gets_the_boards_csv_and_fixes(state, tmp_path):
    packets, path = downlink(state, "--apid", 7), tmp_path / "pass.bin"
    for form in ("csv", "atcf"):
        on_board = invoke("results", "--state", state, "--format", form).stdout
        assert decode(path, packets, "--apid", 7, "--format", form).stdout == on_board.replace(
            "0123abcd" * 7, ""
        )
    assert "same --apid" in invoke("decode", path).stderr
    assert invoke("decode", path, "--apid", 7, "-o", path).returncode == 2


def test_packets_carry_tornado_results(tmp_path):
    key = ("TOR_131004_235959_KOAX_472706_P1.nc", "KOAX", "2013-10-04T23:59:59Z")
    state = record(
        tmp_path / "s", [result(key, {"probability": 0.75, "alert": 1}, ["no_VEL"])], TornadoTask()
    )
    assert decode(tmp_path / "pass.bin", downlink(state)).stdout.splitlines() == [
        "file,site,time,probability,alert,flags,model_hash,device,sequence",
        f"{','.join(key)},0.750000,1,no_VEL,0123abcd,cpu,1",
    ]


def test_an_empty_pass_is_no_error_but_two_boards_packets_are(state, tmp_path):
    assert decode(tmp_path / "pass.bin", []).returncode == 0
    other = record(tmp_path / "other", [storm_result("GONI")])
    run = decode(tmp_path / "pass.bin", downlink(state) + downlink(other))
    assert run.returncode == 2 and "two state folders" in run.stderr


@pytest.mark.parametrize("place", ["journal.sqlite", "inbox/pass.csv", "quarantine/pass.csv"])
def test_an_export_is_not_put_among_the_daemons_own_files(state, place):
    run = invoke("results", "--state", state, "-o", state / place)
    assert run.returncode == 2 and "belongs to the daemon" in run.stderr
