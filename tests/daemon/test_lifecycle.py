import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from kanfif_edge.daemon.config import Config, read_config
from kanfif_edge.daemon.state import create_state
from kanfif_edge.errors import InputError
from tests.daemons import assert_same
from tests.faults import launcher_with
from tests.support import ROOT, run_cli


def test_a_second_daemon_is_refused_and_sigterm_drains(start_daemon, cyclone_bundle, storm, storm_results):
    daemon = start_daemon()
    second = run_cli("serve", cyclone_bundle, "--state", daemon.state, "--port", 0)
    assert (second.returncode, "already running" in second.stderr) == (2, True)
    assert (daemon.state / "daemon.json").exists()

    daemon.deliver(storm)
    daemon.wait_for(lambda: len(list(daemon.inbox.iterdir())) < 12)
    assert daemon.stop() == 0
    kept = [*daemon.inbox.iterdir(), *(daemon.state / "waiting").iterdir()]
    assert len(daemon.results()) + len(kept) == 12
    assert_same(start_daemon(state=daemon.state).wait_for_results(10), storm_results)


def test_the_watchdog_is_fed_only_while_the_worker_answers(start_daemon, storm):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # a free abstract address
        environment = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}", "WATCHDOG_USEC": "400000"}
        daemon = start_daemon(env=environment, config={"healing.hang_seconds": 1000})
        systemd.settimeout(60)
        assert systemd.recv(999) == b"READY=1"
        assert [systemd.recv(999) for _ in range(4)].count(b"WATCHDOG=1") == 3

        (worker,) = daemon.workers()
        os.kill(worker, signal.SIGSTOP)
        systemd.settimeout(1.5)
        with pytest.raises(TimeoutError):
            for _ in range(20):  # more than the socket can have queued
                systemd.recv(999)
        assert daemon.metric("ready") == 1  # so the silence is not that of a dead daemon

        os.kill(worker, signal.SIGCONT)
        systemd.settimeout(60)
        assert systemd.recv(999) == b"WATCHDOG=1"
        daemon.process.terminate()
        while systemd.recv(999) != b"STOPPING=1":
            pass


STEPPED_CLOCK = """
import signal, time
real, real_gmtime, steps = time.time, time.gmtime, [0, -1e9, 1e9]
time.time = lambda: real() + steps[0]
time.gmtime = lambda seconds=None: real_gmtime(time.time() if seconds is None else seconds)
signal.signal(signal.SIGUSR1, lambda *_: (steps.pop(0), print("Stepped", file=__import__("sys").stderr)))
"""


def test_a_clock_step_changes_only_the_recorded_time(start_daemon, storm, storm_results):
    daemon = start_daemon(launcher=launcher_with(STEPPED_CLOCK), config={"inbox.patience_seconds": 1000})
    unfinished = daemon.inbox / storm[-1].name
    unfinished.write_bytes(storm[-1].read_bytes()[:999])
    os.utime(unfinished, (0, 0))
    for step, files in enumerate((storm[:5], storm[5:-1]), 1):
        daemon.process.send_signal(signal.SIGUSR1)
        daemon.wait_for_log("Stepped", step)
        daemon.deliver(files)
        daemon.wait_for(lambda: list(daemon.inbox.iterdir()) == [unfinished])
    daemon.deliver(storm[-1:])
    results = daemon.wait_for_results(10)
    assert_same(results, storm_results)
    assert int(results[-1].computed_at[:4]) - int(results[0].computed_at[:4]) > 60
    assert daemon.metric("worker_restarts_total") == 0


def test_the_example_configuration_shows_the_defaults():
    assert read_config(ROOT / "deploy" / "kanfif-edge.toml", {}) == Config()


def test_options_override_the_file_and_its_inbox_is_relative_to_it(tmp_path):
    (tmp_path / "a.toml").write_text(
        'device = "npu"\n[http]\nport = 1\nmax_batch = 2\n[inbox]\nfolder = "in"'
    )
    config = read_config(tmp_path / "a.toml", {"http.port": 0, "device": None})
    assert (config.device, config.http.port, config.http.max_batch) == ("npu", 0, 2)
    assert config.inbox.folder == tmp_path / "in"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[storage]\nquota = 5", "storage.quota is not a known key"),
        ("[healing]\ncheck_seconds = 0", "greater than 0"),
        ('device = "gpu"', "no device 'gpu'"),
        ('[http]\nhost = "0.0.0.0"', "needs a token"),
        ('[http]\ntoken = "short"', "8 or more"),
        ('[inbox]\nfolder = ""', "inbox.folder: it is empty"),
        ('[inbox]\nfolder = "."', "would take .*a.toml out of its inbox"),
    ],
)
def test_a_bad_configuration_is_refused(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "a.toml", {})


def test_folders_that_are_not_the_daemons_to_empty_are_refused(tmp_path):
    for inbox in (tmp_path, tmp_path / "bundle", tmp_path / "quarantine"):
        with pytest.raises(InputError, match="a folder of its own"):
            create_state(tmp_path, inbox, tmp_path / "bundle")
    (tmp_path / "models" / "mine").mkdir(parents=True)
    with pytest.raises(InputError, match="not a state folder"):
        create_state(tmp_path, None, tmp_path / "bundle")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit():
    result = subprocess.run(
        ["systemd-analyze", "verify", ROOT / "deploy" / "kanfif-edge.service"], capture_output=True, text=True
    )
    assert (result.returncode, "kanfif-edge.service" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize("page", ["daemon.md", "operating.md"])
def test_each_guarantee_in_the_manual_names_a_test_that_exists(page):
    named = re.findall(r"`([\w/]*test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs" / page).read_text())
    assert named
    for file, test in named:
        assert f"def {test}" in (ROOT / "tests" / "daemon" / file).read_text()
