import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kanfif_edge.daemon.journal import Journal
from tests.daemons import assert_same, predicted
from tests.support import run_cli, write_storm


def size_of(*folders):
    return sum(
        path.stat().st_blocks * 512 for folder in folders for path in folder.rglob("*") if path.is_file()
    )


def quota_beside_models(bundle, megabytes):
    return {"storage.quota_mb": 2 * size_of(bundle) / 1e6 + megabytes}


def test_a_full_quota_stops_the_inbox_until_results_are_acknowledged(start_daemon, tmp_path):
    import torch

    import kanfif_edge

    examples = {"x": torch.linspace(-1, 1, 18).reshape(9, 2)}
    bundle = kanfif_edge.convert(torch.nn.Tanh(), tmp_path / "bundle", example_inputs=examples).path
    config = quota_beside_models(bundle, 3.1)
    daemon = start_daemon(bundle, config=config)
    for number in range(30):
        np.save(daemon.inbox / f"{number}.npy", np.full((500, 2), 1 + number / 30))
    daemon.wait_for_log("quota of")
    assert daemon.metric("taking_input") == 0
    assert size_of(daemon.state) - size_of(daemon.inbox) <= config["storage.quota_mb"] * 1e6

    received = []

    def has_come_down():
        is_all = not any(daemon.inbox.iterdir())
        with Journal(daemon.state, "rw") as journal:
            fresh = list(journal.results(after=journal.acknowledged))
            received.extend(result.key for result in fresh)
            journal.acknowledge(fresh[-1].sequence if fresh else 0)
        return is_all

    daemon.wait_for(has_come_down)
    assert len(set(received)) == len(received) == 30 * 500
    assert daemon.metric("evicted_results_total") > 0
    assert "Taking input again" in daemon.log


def test_waiting_and_quarantined_files_are_bounded_and_never_displace_a_result(
    start_daemon, cyclone_bundle, tmp_path
):
    config = quota_beside_models(cyclone_bundle, 6)
    daemon = start_daemon(config=config)
    for number in range(8):
        daemon.deliver(write_storm(tmp_path, f"S{number}", 3, seed=number))
        daemon.wait_for_empty_inbox()
    assert_same(daemon.wait_for_results(8), predicted(cyclone_bundle, tmp_path))
    daemon.wait_for(lambda: len(list((daemon.state / "waiting").iterdir())) == 3)  # 2.3 of 2.7 MB
    assert daemon.stop() == 0
    assert size_of(daemon.state) <= config["storage.quota_mb"] * 1e6
    assert {"It waited longest" in reason for reason in daemon.quarantined().values()} == {True}
    lost = daemon.problems("lost")
    assert lost and all("from quarantine to make room" in problem for problem in lost.values())


def test_a_restart_on_a_full_disk_counts_only_the_files_that_wait(start_daemon, storm):
    first = start_daemon()
    first.deliver([*storm[:3], storm[9]])
    first.wait_for_empty_inbox()
    assert first.stop() == 0
    second = start_daemon(state=first.state, config={"storage.reserve_mb": 1e12})
    assert second.metric("waiting_observations") == 1
    second.wait_for(lambda: second.metric("taking_input") == 0)
    assert storm[9].name in second.problems("storm")["ALPHA"]


def test_a_quota_that_cannot_hold_the_model_is_refused(cyclone_bundle, tmp_path):
    (tmp_path / "small.toml").write_text("storage.quota_mb = 1")
    result = run_cli(
        "serve", cyclone_bundle, "--state", tmp_path, "--port", 0, "--config", tmp_path / "small.toml"
    )
    assert (result.returncode, "Raise `quota_mb`" in result.stderr) == (2, True)
    assert not size_of(tmp_path / "models")
    assert not (tmp_path / "journal.sqlite").exists()


def test_a_write_that_fails_leaves_the_files_for_later(start_daemon, storm, storm_results):
    daemon = start_daemon()
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    daemon.deliver(storm)
    daemon.wait_for_log("Not taking input")
    assert (len(list(daemon.inbox.iterdir())), daemon.results()) == (12, [])
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert_same(daemon.wait_for_results(10), storm_results)


@pytest.fixture
def start_on_small_disk(start_daemon, tmp_path):
    """A daemon whose state is on a 40 MB file system that only it has mounted."""
    mount = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=40m tmpfs "{tmp_path}/state" && exec "$@"',
        "sh",
    ]
    (tmp_path / "state").mkdir()
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a small file system")

    def start(*arguments):
        launcher = [*mount, sys.executable, "-m", "kanfif_edge"]
        daemon = start_daemon(state=tmp_path / "state", launcher=launcher, arguments=arguments, wait=False)
        daemon.state = Path(f"/proc/{daemon.process.pid}/root{daemon.state}")
        daemon.inbox = daemon.state / "inbox"
        return daemon.wait_until_ready()

    return start


def fill(path):
    with pytest.raises(OSError, match="No space"):
        path.write_bytes(bytes(41 << 20))


def test_a_full_disk_stops_the_inbox_but_not_http_and_it_resumes(
    start_on_small_disk, storm, storm_results, tmp_path
):
    daemon = start_on_small_disk("--inbox", tmp_path / "inbox")
    daemon.inbox = tmp_path / "inbox"
    fill(daemon.state / "filler")
    daemon.deliver(storm)
    daemon.wait_for_log("is full")
    assert daemon.ask(track=[[[15, 130, 9, 1, 980]] * 3], image=np.load(storm[0])[None])["wind_kt"]
    assert (daemon.metric("taking_input"), len(list(daemon.inbox.iterdir()))) == (0, 12)
    (daemon.state / "filler").unlink()
    daemon.wait_for_empty_inbox()
    daemon.wait_for(lambda: daemon.metric("taking_input") == 1)
    daemon.state = shutil.copytree(daemon.state, tmp_path / "copy")
    assert_same(daemon.results(), storm_results)


def test_an_inbox_that_filled_the_disk_is_worked_off(start_on_small_disk):
    daemon = start_on_small_disk()
    files = write_storm(daemon.state / "backlog", count=30)
    fill(daemon.state / "filler")
    daemon.wait_for_log("is full")
    for path in files:
        path.rename(daemon.inbox / path.name)
    daemon.wait_for(lambda: daemon.metric("results_total") == 28)
