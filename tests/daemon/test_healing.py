import os
import shutil
import signal

import numpy as np
import pytest

import kanfif_edge
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.journal import Journal
from tests.commands import invoke
from tests.daemons import assert_same
from tests.faults import flip_bit, launcher_with
from tests.standins.board import Board
from tests.support import TRACK, pictures

NO_CHECKS = {"healing.probe_seconds": 1000, "healing.check_seconds": 1000}
FP16_TOLERANCE = 0.5


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path / "board")


@pytest.fixture
def start_on_npu(start_daemon, board, cyclone_bundle):
    def start(device="npu", **config):
        return start_daemon(board.build(cyclone_bundle), device=device, env=board.env, config=config)

    return start


def suspects(daemon):
    return [result.key for result in daemon.results() if "suspect" in result.flags]


def test_a_crashed_or_hung_worker_is_replaced_and_its_samples_retried(start_daemon, storm, storm_results):
    daemon = start_daemon(config={**NO_CHECKS, "healing.hang_seconds": 2})
    sample = {"track": [[[15, 130, 9, 1, 980]] * 3], "image": np.load(storm[0])[None]}
    answer = daemon.ask(**sample)
    for fault, files in ((signal.SIGKILL, storm[:6]), (signal.SIGSTOP, storm[6:])):
        os.kill(daemon.workers()[0], fault)
        daemon.deliver(files)
        assert daemon.ask(**sample) == answer
        daemon.wait_for_empty_inbox()
    assert_same(daemon.results(), storm_results)
    assert daemon.metric("worker_restarts_total") >= 2
    assert len(daemon.workers()) == 1
    assert not suspects(daemon)


def test_one_wrong_answer_is_caught_and_earlier_results_go_down_again(
    start_on_npu, board, storm, storm_results
):
    daemon = start_on_npu(**NO_CHECKS)
    daemon.deliver(storm[:5])
    early = daemon.wait_for_results(3)
    with Journal(daemon.state, "rw") as journal:
        journal.acknowledge(3)
        board.set(fault="wrong", once=True)
        daemon.deliver(storm[5:])
        assert_same(daemon.wait_for_results(10), storm_results, FP16_TOLERANCE)
        assert board.events().count("wrong") == 1
        assert suspects(daemon) == [result.key for result in early]
        assert journal.count(after=journal.acknowledged) == 10
    daemon.deliver(storm[:5])
    daemon.wait_for_empty_inbox()
    assert not suspects(daemon)


def test_a_named_device_that_stays_wrong_gives_no_results_until_it_recovers(
    start_on_npu, board, storm, storm_results
):
    daemon = start_on_npu(**NO_CHECKS)
    board.set(fault="wrong")
    daemon.deliver(storm)
    daemon.wait_for_log("Not taking input")
    assert (daemon.results(), daemon.quarantined(), daemon.metric("ready")) == ([], {}, 0)
    board.set(fault=None)
    results = daemon.wait_for_results(10)
    assert_same(results, storm_results, FP16_TOLERANCE)
    assert {result.device for result in results} == {"npu"}


def test_auto_leaves_a_failing_npu_visibly_and_returns(start_on_npu, board, storm, storm_results):
    daemon = start_on_npu("auto", **{"healing.max_restarts": 1, "healing.npu_retry_seconds": 1, **NO_CHECKS})
    daemon.wait_for_log("running on npu")
    daemon.deliver(storm[:3])
    daemon.wait_for_results(1)
    daemon.wait_for(lambda: daemon.metric("temperature_celsius") == 51)
    assert daemon.metric("power_watts") == 8.2
    board.set(fault="crash", once=True)
    daemon.deliver(storm[3:4])
    assert [result.device for result in daemon.wait_for_results(2)] == ["npu", "npu"]

    board.set(fault="crash", once=False)
    daemon.deliver(storm[4:8])
    assert {result.device for result in daemon.wait_for_results(6)[2:]} == {"cpu"}
    assert (daemon.metric("npu_fallback"), daemon.metric("worker_restarts_total")) == (1, 2)
    assert "Running on the CPU" in daemon.log

    board.set(fault=None)
    daemon.wait_for_log("Back on the NPU")
    daemon.deliver(storm[8:])
    results = daemon.wait_for_results(10)
    assert_same(results, storm_results, FP16_TOLERANCE)
    assert (results[-1].device, daemon.metric("problems")) == ("npu", 1)  # the model is synthetic


def test_flipped_bits_in_the_files_are_repaired_and_mark_only_unchecked_results(
    start_daemon, cyclone_bundle, storm, storm_results, tmp_path
):
    named = shutil.copytree(cyclone_bundle, tmp_path / "bundle")
    first = start_daemon(named)
    first.deliver(storm[:5])
    first.wait_for_results(3)
    assert first.stop() == 0  # after a good check
    second = start_daemon(named, first.state, config=NO_CHECKS)
    second.deliver(storm[5:])
    second.wait_for_results(10)
    second.kill()

    main, spare = sorted(first.state.glob("models/*/*"))
    for path in (
        main / "model.cpu.onnx",
        main / "manifest.json",
        spare / "reference.npz",
        named / "model.onnx",
    ):
        flip_bit(path)
    flip_bit(first.state / "models" / "choice")
    daemon = start_daemon(named, first.state, config={"healing.check_seconds": 0.3})
    assert suspects(daemon) == sorted(storm_results)[3:]
    assert "named bundle is unusable" in daemon.log

    (worker,) = daemon.workers()
    flip_bit(main / "model.cpu.onnx")
    daemon.wait_for(lambda: daemon.metric("repaired_files_total") == 4 and worker not in daemon.workers())
    assert Bundle(main).model_hash == Bundle(spare).model_hash == Bundle(cyclone_bundle).model_hash


CRASH_ON_MARKED_SAMPLES = """
import os, signal
from kanfif_edge.runtime.worker_queue import WorkerQueue
send = WorkerQueue.send
def fragile(self, feeds, slot=None):
    if (feeds[0][:, -1, 2] * 400).round().tolist().count(12):
        os.kill(self.worker_pid, signal.SIGKILL)
    return send(self, feeds, slot)
WorkerQueue.send = fragile
"""


def test_a_file_that_kills_every_worker_is_quarantined_alone(start_daemon, storm, storm_results):
    daemon = start_daemon(launcher=launcher_with(CRASH_ON_MARKED_SAMPLES), config={"healing.max_restarts": 0})
    daemon.deliver(storm)
    daemon.wait_for_empty_inbox()
    others = {key: values for key, values in storm_results.items() if key[1] != "2021-04-16T12:00:00Z"}
    assert_same(daemon.wait_for_results(9), others)
    assert "Every worker" in daemon.quarantined()[storm[4].name]


def test_a_group_of_files_shares_calls_and_each_result_has_the_models_flags(
    start_daemon, board, cyclone_checkpoint, storm, storm_results, tmp_path
):
    bundle = kanfif_edge.convert(cyclone_checkpoint, tmp_path / "bundle", batch=8).path
    shutil.copytree(storm[0].parent, tmp_path / "state" / "inbox")
    # The known answers take one call, the ten windows two calls twice over, and the probes one each.
    board.set(fault="crash", after=1 + 4 + 2)
    daemon = start_daemon(
        board.build(bundle), tmp_path / "state", device="npu", env=board.env, config=NO_CHECKS
    )
    results = daemon.wait_for_results(10)
    assert_same(results, storm_results, FP16_TOLERANCE)
    assert "crash" not in board.events()
    assert all("synthetic_model" in result.flags for result in results)


def test_http_gives_no_wrong_answer_when_the_npu_goes_wrong(start_on_npu, board):
    daemon, sample = start_on_npu("auto", **NO_CHECKS), {"track": TRACK, "image": pictures()}
    (right,) = daemon.ask(**sample)["wind_kt"]
    # The start's one probe would find the fault first. The same thread takes one command a round.
    for _ in range(2):
        assert invoke("dismiss", "--state", daemon.state).returncode == 0
    board.set(fault="wrong")
    winds = [daemon.ask(**sample)["wind_kt"][0] for _ in range(3)]
    assert winds == pytest.approx([right] * 3, abs=FP16_TOLERANCE)
    assert daemon.metric("failed_checks_total") == 1
