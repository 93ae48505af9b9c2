import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.models.updates import update
from kanfif_edge.errors import BundleError, CheckError
from tests.faults import die_at_step, flip_bit, launcher_with, shifted_bundle
from tests.support import TRACK, pictures, run_cli

SAMPLE = {"track": TRACK, "image": pictures()}
ON_CPU = Config(device="cpu")


@pytest.fixture(scope="module")
def newer(cyclone_bundle, tmp_path_factory):
    return shifted_bundle(cyclone_bundle, tmp_path_factory.mktemp("newer") / "bundle", 10)


@pytest.fixture(scope="module")
def shift_of(cyclone_bundle):
    """How far a daemon's wind is above the first model's, which tells the models apart."""
    import kanfif_edge

    with kanfif_edge.load(cyclone_bundle, "cpu") as model:
        wind = float(model.predict(**SAMPLE)["wind_kt"][0])
    return lambda daemon: round(daemon.ask(**SAMPLE)["wind_kt"][0] - wind, 2)


def test_an_update_drops_no_request_and_survives_a_restart(start_daemon, newer, shift_of, storm):
    daemon, done = start_daemon(), threading.Event()

    def keep_asking():
        shifts = [shift_of(daemon)]
        while not done.wait(0.01):
            shifts.append(shift_of(daemon))
        return [*shifts, shift_of(daemon)]

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        result = run_cli("update", newer, "--state", daemon.state)
        done.set()
    assert result.returncode == 0, result.stderr
    for client in clients:
        assert [shift for shift, _ in itertools.groupby(client.result())] == [0, 10]
    assert len(daemon.workers()) == 1

    daemon.kill()
    daemon = start_daemon(state=daemon.state)
    daemon.deliver(storm[:3])
    assert daemon.wait_for_results(1)[0].model_hash == Bundle(newer).model_hash


def test_a_bundle_that_fails_its_proof_leaves_the_model_as_it_was(
    start_daemon, cyclone_bundle, shift_of, tmp_path
):
    daemon = start_daemon()
    wrong = shifted_bundle(cyclone_bundle, tmp_path / "wrong", 10, honest=False)
    result = run_cli("update", wrong, "--state", daemon.state)
    assert (result.returncode, "known answers" in result.stderr) == (1, True)
    assert shift_of(daemon) == 0
    daemon.stop()
    with pytest.raises(CheckError, match="known answers"):
        update(wrong, daemon.state, ON_CPU)
    flip_bit(wrong / "model.onnx")
    with pytest.raises(BundleError, match="recorded hash"):
        update(wrong, daemon.state, ON_CPU)
    assert len(list(daemon.state.glob("models/*/main"))) == 1


def test_a_model_that_keeps_failing_on_trial_is_reverted(start_daemon, newer, shift_of):
    daemon = start_daemon(config={"healing.max_restarts": 1})
    update(newer, daemon.state, ON_CPU)
    for expected in (10, 0):
        os.kill(daemon.workers()[0], signal.SIGKILL)
        assert shift_of(daemon) == expected
    assert "Reverted" in daemon.log
    daemon.kill()
    assert shift_of(start_daemon(state=daemon.state)) == 0


def test_a_model_that_is_damaged_beyond_repair_is_reverted(start_daemon, cyclone_bundle, newer, shift_of):
    daemon = start_daemon(config={"healing.check_seconds": 0.5, "healing.trial_seconds": 0})
    (old,) = daemon.state.glob("models/*/")
    update(newer, daemon.state, ON_CPU)
    daemon.wait_for_log("passed its trial")
    (new,) = set(daemon.state.glob("models/*/")) - {old}
    new.rename(daemon.state.parent / "lost")
    daemon.wait_for_log("Reverted")
    assert shift_of(daemon) == 0


def test_the_choice_stands_until_serve_names_another_bundle(
    start_daemon, cyclone_bundle, newer, shift_of, tmp_path
):
    daemon = start_daemon()
    daemon.stop()
    update(newer, daemon.state, ON_CPU)
    for named, expected in (
        (cyclone_bundle, 10),
        (shifted_bundle(cyclone_bundle, tmp_path / "third", 20), 20),
    ):
        daemon = start_daemon(named, daemon.state)
        assert shift_of(daemon) == expected
        daemon.stop()
    assert len(list(daemon.state.glob("models/*/main"))) == 2


def _update_until(step, bundle, state):
    die_at_step(step, state)
    update(bundle, state, ON_CPU)


def test_killing_the_update_command_at_each_step_leaves_a_whole_model(start_daemon, newer, shift_of):
    daemon = start_daemon()
    (old,) = daemon.state.glob("models/*/")
    for step in itertools.count(1):
        for slot in set(daemon.state.glob("models/*/")) - {old}:
            slot.rename(daemon.state.parent / f"step{step}")  # so that each attempt has the same steps
        command = multiprocessing.get_context("fork").Process(
            target=_update_until, args=(step, newer, daemon.state)
        )
        command.start()
        command.join()
        if command.exitcode != -signal.SIGKILL:
            break
        assert shift_of(daemon) == 0
    assert (command.exitcode, shift_of(daemon), step > 12) == (0, 10, True)


@pytest.mark.parametrize(("step", "shift"), [(1, 0), (2, 10), (3, 10)])
def test_killing_the_daemon_at_each_step_of_an_update_leaves_a_whole_model(
    start_daemon, newer, shift_of, tmp_path, step, shift
):
    state = tmp_path / "state"
    arm = f"lambda *_: (die_at_step({step}, {str(state / 'models')!r}), print('Armed', file=sys.stderr))"
    code = f"import signal, sys; from tests.faults import die_at_step; signal.signal(signal.SIGUSR1, {arm})"
    daemon = start_daemon(state=state, launcher=launcher_with(code))
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.wait_for_log("Armed")
    try:
        update(newer, state, ON_CPU)
        reported = 10
    except CheckError:
        reported = 0
    assert daemon.process.wait(60) == -signal.SIGKILL
    assert shift_of(start_daemon(state=state)) == reported == shift
