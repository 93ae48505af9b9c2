"""The worker process, over the stand-in board."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kanfif_edge
from kanfif_edge import BundleError, DeviceError
from kanfif_edge.runtime import worker_process
from kanfif_edge.runtime.confirmation import confirmed_outcomes
from kanfif_edge.runtime.known_answers import MOST_UNCHECKED_CALLS, WrongAnswers
from tests.commands import invoke
from tests.daemons import is_running, wait_for
from tests.standins.board import Board
from tests.support import write_storm

KNOWN_CALLS = 8  # the calls that a session's known answers take
eventually = partial(wait_for, seconds=60)


@pytest.fixture
def board(tmp_path, monkeypatch):
    return Board(tmp_path / "board").install(monkeypatch)


@pytest.fixture
def bundle(board, cyclone_bundle):
    return board.build(cyclone_bundle)


@pytest.fixture
def is_right(known):
    """Whether a result is within FP16's tolerance of its own sample's, and nearest to that one."""

    def check(result, index):
        errors = np.max([np.abs(result[name][0] - values) for name, values in known.outputs.items()], axis=0)
        return errors.argmin() == index and errors[index] < 0.5

    return check


def test_auto_takes_the_npu_and_releases_it_in_order(board, bundle, samples, is_right):
    with kanfif_edge.load(bundle) as model:
        assert (model.device, model.queue.runtime) == ("npu", "ais_bench")
        assert all(is_right(result, index) for index, result in enumerate(model.map(samples)))
        call = model.queue.send(model.encoder.encode(samples[3])[0])
        assert model.queue.replies_within(call, 60)
        assert is_right(model.task.decode(model.queue.receive(call), [()]), 3)
    assert board.events() == ["init", "load", "unload", "finalize"]
    assert not is_running(model.queue.worker_pid)


def test_wrong_known_answers_refuse_the_npu_and_turn_auto_to_the_cpu(board, bundle, caplog):
    board.set(fault="wrong")
    with pytest.raises(WrongAnswers, match="known answers: wind_kt is off by"):
        kanfif_edge.load(bundle, "npu")
    with kanfif_edge.load(bundle) as model:
        assert model.device == "cpu"
    assert "because the NPU cannot be used. The npu device fails" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "SIGSEGV"), ("error", "the chip failed"), ("hang", "timed out")]
)
def test_a_fault_costs_only_its_own_sample(board, bundle, samples, is_right, fault, words):
    board.set(fault=fault, once=True, after=KNOWN_CALLS + 2)
    with kanfif_edge.load(bundle, "npu", timeout=2 if fault == "hang" else 60) as model:
        first = model.queue.worker_pid
        outcomes = list(model.map(samples, return_exceptions=True))
        assert not is_running(first)
    failure = outcomes[2]
    assert isinstance(failure, DeviceError)
    assert words in str(failure)
    assert all(is_right(result, index) for index, result in enumerate(outcomes) if index != 2)
    assert board.events().count("load") == 2


def test_a_new_worker_is_verified_before_it_answers(board, bundle, samples, is_right):
    with kanfif_edge.load(bundle, "npu") as model:
        board.set(fault="wrong")
        with pytest.raises(WrongAnswers):
            model.check_known_answers()
        os.kill(model.queue.worker_pid, signal.SIGKILL)
        eventually(lambda: not is_running(model.queue.worker_pid))
        with pytest.raises(DeviceError):  # its threads may outlive it for a moment
            model.predict(**samples[0])
        with pytest.raises(WrongAnswers):
            model.predict(**samples[0])
        board.set(fault=None)
        graph = bundle / "model.onnx"
        shutil.move(graph, bundle / "aside")
        with pytest.raises(BundleError, match="missing"):
            model.predict(**samples[0])
        shutil.move(bundle / "aside", graph)
        assert is_right(model.predict(**samples[0]), 0)


def test_a_chip_that_goes_wrong_gives_only_a_few_wrong_answers(board, bundle, samples, is_right):
    with kanfif_edge.load(bundle, "npu") as model:
        board.set(fault="wrong")
        for _ in range(MOST_UNCHECKED_CALLS):
            assert not is_right(model.predict(**samples[0]), 0)
        with pytest.raises(WrongAnswers, match="16 calls before"):
            model.predict(**samples[0])


@pytest.mark.parametrize("fault", ["wrong", "crash"])
def test_commands_compute_again_what_a_failed_worker_did_not_confirm(board, bundle, samples, is_right, fault):
    """The chip is wrong from the start, and is found out by a known answer, or crashes before one."""
    reads = []

    def read(index):
        reads.append(index)
        if len(reads) == 7:
            eventually(lambda: board.events().count("wrong") == 6)
            board.set(fault=fault, once=fault == "crash")
        return samples[index]

    def session():
        board.set(fault=None if reads else "wrong")
        return live_worker()

    with kanfif_edge.load(bundle, "npu") as model:
        live_worker, model.queue.session = model.queue.session, session
        outcomes = list(confirmed_outcomes(model, [partial(read, index) for index in range(8)]))
    failed = [index for index, outcome in enumerate(outcomes) if isinstance(outcome, DeviceError)]
    assert (len(outcomes), failed) == (8, [6] if fault == "crash" else [])
    assert all(is_right(outcome, index) for index, outcome in enumerate(outcomes) if index not in failed)


def test_predict_publishes_no_row_of_a_chip_that_goes_wrong_on_the_way(board, bundle, tmp_path):
    write_storm(tmp_path / "data", count=21)
    board.set(fault="wrong", after=KNOWN_CALLS + 2)
    result = invoke("predict", bundle, tmp_path / "data", "--device", "npu")
    assert (result.returncode, result.stdout) == (2, "")
    assert "misses a known answer" in result.stderr


def test_each_library_is_tried_in_turn_on_the_chip_that_was_named(
    cyclone_bundle, tmp_path, monkeypatch, samples, is_right, caplog
):
    board = Board(tmp_path / "board", ["pyacl", "ais_bench"], devices=2, fault="wrong", only="acl")
    with kanfif_edge.load(board.install(monkeypatch).build(cyclone_bundle), "NPU:1") as model:
        assert (model.device, model.queue.runtime) == ("npu:1", "ais_bench")
        assert is_right(model.predict(**samples[2]), 2)
    assert set(board.devices_opened()) == {1}
    assert "because acl failed" in caplog.text


def test_restarts_can_be_left_to_the_caller(board, bundle, samples):
    with kanfif_edge.load(bundle, "npu", restart=False) as model:
        board.set(fault="crash", once=True)
        for words in ("crashed", "has stopped"):
            with pytest.raises(DeviceError, match=words):
                model.predict(**samples[0])
    assert board.events().count("load") == 1


def test_closing_without_waiting_kills_a_hung_worker(board, bundle, samples, monkeypatch):
    monkeypatch.setattr(worker_process, "_STOP_SECONDS", 0.5)
    model = kanfif_edge.load(bundle, "npu", timeout=600)
    board.set(fault="hang")
    futures = [model.submit(**sample) for sample in samples[:2]]
    eventually(lambda: "hang" in board.events())
    model.close(wait=False)
    assert [type(future.exception(0)) for future in futures] == [DeviceError, DeviceError]
    eventually(lambda: not is_running(model.queue.worker_pid))


def test_an_interrupt_never_gives_a_later_call_the_wrong_reply(board, bundle, samples, is_right):
    def interrupt():
        eventually(lambda: "hang" in board.events())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with kanfif_edge.load(bundle, "npu", timeout=600) as model, ThreadPoolExecutor(1) as pool:
        board.set(fault="hang", once=True)
        pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.predict(**samples[0])
        assert is_right(model.predict(**samples[1]), 1)


def test_a_worker_outlives_its_thread_but_not_its_model(cyclone_bundle, samples, is_right):
    gc.collect()
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(kanfif_edge.load, cyclone_bundle, "cpu", isolate=True, restart=False).result()
    pid = model.queue.worker_pid
    os.kill(pid, signal.SIGTERM)
    future = model.submit(**samples[5])
    del model
    assert is_right(future.result(60), 5)
    del future
    eventually(lambda: gc.collect() >= 0 and len(list(Path("/proc/self/fd").iterdir())) <= descriptors)
    assert not is_running(pid)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_keep_the_worker_from_releasing_the_chip(board, bundle):
    with kanfif_edge.load(bundle, "npu"):
        child = multiprocessing.get_context("fork").Process(target=signal.pause)
        child.start()
    child.kill()
    child.join()
    assert board.events() == ["init", "load", "unload", "finalize"]


SCRIPT = """
import os, sys, kanfif_edge
print("run once", flush=True)
model = kanfif_edge.load(sys.argv[1], "npu", timeout=600)
inputs = model.bundle.reference().inputs
if not os.fork():
    try:
        model.predict(**inputs)
    except kanfif_edge.DeviceError as error:
        sys.exit(print(error))
os.wait()
print(model.queue.worker_pid, "onnxruntime" in sys.modules, flush=True)
model.predict(**inputs)
"""


def test_a_hung_worker_dies_with_a_killed_parent_and_leaves_nothing(board, bundle, tmp_path):
    board.set(fault="hang", after=KNOWN_CALLS)
    script, temporary = tmp_path / "unguarded.py", tmp_path / "tmp"
    script.write_text(SCRIPT)
    temporary.mkdir()
    env = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(
        [sys.executable, script, bundle], stdout=subprocess.PIPE, text=True, env=env
    ) as parent:
        try:
            assert parent.stdout.readline() == "run once\n"
            assert "after a fork" in parent.stdout.readline()
            pid, has_onnxruntime = parent.stdout.readline().split()
            eventually(lambda: "hang" in board.events())
            shared = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "rw-s" in line]
        finally:
            parent.kill()
    eventually(lambda: not is_running(pid))
    assert has_onnxruntime == "False"
    assert shared
    assert all(line.endswith("(deleted)") for line in shared)
    assert not list(temporary.iterdir())
