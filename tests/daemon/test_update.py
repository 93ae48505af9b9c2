import itertools
import multiprocessing
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanfif_edge.bundle.folder import Bundle, publish
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.models.recent import read_recent
from kanfif_edge.daemon.models.store import ModelStore
from kanfif_edge.daemon.models.updates import update
from kanfif_edge.daemon.report import read_report
from kanfif_edge.errors import BundleError, CheckError
from kanfif_edge.tasks.cyclone.ranges import Range
from kanfif_edge.tasks.cyclone.task import CycloneTask
from tests.commands import invoke
from tests.faults import die_at_step, flip_bit, launcher_with, shifted_bundle
from tests.standins.board import Board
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


def _events(state):
    with Journal(state) as journal:
        return journal.events()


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
    result = invoke("update", wrong, "--state", daemon.state)
    assert (result.returncode, "known answers" in result.stderr) == (1, True)
    assert f"parity {wrong} " in result.stderr and "models" not in result.stderr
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
    daemon.wait_for(lambda: any(event.code == "revert" for event in _events(daemon.state)))
    daemon.kill()
    assert shift_of(start_daemon(state=daemon.state)) == 0
    assert (
        "Reverted from it, because it keeps failing"
        in invoke("status", "--state", daemon.state, "--events", 0).stdout
    )
    assert invoke("dismiss", "--state", daemon.state).returncode == 0
    assert [problem.kind for problem in read_report(daemon.state).problems] == ["model"]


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


def test_a_large_change_on_recent_inputs_must_be_accepted(
    start_daemon, cyclone_bundle, shift_of, storm, tmp_path
):
    far, daemon = shifted_bundle(cyclone_bundle, tmp_path / "far", -47), start_daemon()
    daemon.deliver(storm[:4])
    daemon.wait_for_results(2)
    assert shift_of(daemon) == 0
    running = invoke("update", far, "--state", daemon.state)
    assert shift_of(daemon) == 0
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.process.wait(120) == 0
    stopped = invoke("update", far, "--state", daemon.state)
    for result, by_http in ((running, 1), (stopped, 2)):
        assert result.returncode == 1 and "--accept-change" in result.stderr
        assert re.search(
            rf"[1-4] from the inbox, {by_http} by HTTP.*\n.*\n +wind_kt +-47 +47 +47 +15\n", result.stderr
        )
    assert len(ModelStore(daemon.state).stored()) == 1
    assert invoke("update", far, "--state", daemon.state, "--accept-change").returncode == 0

    bundle = Bundle(far)
    task = CycloneTask(bundle.task.ranges.model_copy(update={"kelvin": [Range(min=150, max=330)] * 4}))
    contents = {name: (far / name).read_bytes() for name in bundle.manifest.files}
    manifest = bundle.manifest.model_copy(update={"task": task.record()})
    rescaled = publish(tmp_path / "rescaled", manifest, contents, bundle.reference()).path
    result = invoke("update", rescaled, "--state", daemon.state)
    assert result.returncode == 1 and "kelvin limits differ" in result.stderr and "150..330" in result.stderr


def test_damage_under_models_never_costs_the_uploaded_model(start_daemon, newer, shift_of, tmp_path):
    daemon, sent = start_daemon(), tmp_path / "newer.pack"
    assert shift_of(daemon) == 0
    daemon.stop()
    invoke("pack", newer, "-o", sent)
    update(sent, daemon.state, ON_CPU)
    store = ModelStore(daemon.state)
    choice, files = store.read_choice(), [path for path in store.folder.rglob("*") if path.is_file()]
    whole = {path: path.read_bytes() for path in files}
    for path, harm in itertools.product(files, (flip_bit, os.unlink)):
        harm(path)
        assert store.read_choice() == choice
        if path.parent.name in ("main", "spare") and path.name != "chosen":
            model_id = path.parent.parent.name
            assert store.damage(model_id) and store.open(model_id), path
            assert store.repair(model_id, tmp_path / "gone") == 1
        elif path.suffix == ".npz":
            assert read_recent(store.folder, "http") == []
            path.write_bytes(whole[path])
        store.write_choice(choice)
        assert path.read_bytes() == whole[path]

    for pattern, kinds in (("choice*", {"model"}), ("**/cho[is]*", {"model", "lost"})):
        for path in store.folder.glob(pattern):
            flip_bit(path)
        daemon = start_daemon(state=daemon.state)
        assert shift_of(daemon) == 10
        assert {problem.kind for problem in read_report(daemon.state).problems} == kinds
        daemon.kill()
        assert (store.read_choice().active, store.read_choice().previous) == (choice.active, choice.previous)


def test_a_pack_runs_on_the_npu_only_with_its_om(start_daemon, cyclone_bundle, newer, tmp_path):
    board = Board(tmp_path / "board")
    built = board.build(cyclone_bundle)
    for name, bundle in (("built.pack", built), ("unbuilt.pack", newer)):
        assert invoke("pack", bundle, "-o", tmp_path / name).returncode == 0
    assert (tmp_path / "built.pack").stat().st_size <= sum(
        each.stat().st_size for each in built.iterdir()
    ) / 2
    daemon = start_daemon(tmp_path / "built.pack", device="npu", env=board.env)
    result = invoke("update", tmp_path / "unbuilt.pack", "--state", daemon.state)
    assert (result.returncode, "build BUNDLE" in result.stderr) == (1, True), result.stderr
    assert read_report(daemon.state).status.device == "npu"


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


@pytest.mark.parametrize(("step", "shift"), [(2, 0), (3, 10), (4, 10)])  # 1 ends the request to save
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
