"""The list of problems, the record of events, `status` and the ground's commands."""

import json
import os
import re
import shutil
import signal
from unittest import mock

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.daemon import report
from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.records import Records
from kanfif_edge.daemon.status import Health, Problem
from tests.commands import invoke
from tests.faults import launcher_with, shifted_bundle
from tests.journals import record

ASCII_LOCALE = {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def status_of(state):
    result = invoke("status", "--state", state, "--json")
    content = json.loads(result.stdout)
    assert result.returncode == (0 if content["well"] else 1)
    return content


def kinds(records):
    return [each["kind"] for each in records]


def test_problems_and_events_outlast_a_full_disk_and_a_restart(tmp_path):
    with Journal(record(tmp_path, []), "rw") as journal:
        health = Health()
        records = Records(journal, health)
        for _ in range(3):
            health.report("quarantine", "It is text. Send an array.", subject="a\n\udce5\udc8f\udcb0.npy")
        health.report("worker", "It died.", "Wait.", severity="error")
        with mock.patch.object(journal, "record", side_effect=JournalError):
            records.save()
        records.save(at_once=True)
        later = Health()
        records = Records(journal, later)
        assert (later.problems, later.events) == (health.problems, health.events)
        assert later.problems[1][:4] == ("quarantine", "a\\n台.npy", "It is text.", "Send an array.")
        later.resolve("worker")
        records.save()
        assert [event.severity for event in journal.events()] == ["info", "error", "warning"]
    assert kinds(status_of(tmp_path)["problems"]) == ["worker", "quarantine"]  # the first is "not running"


def test_a_flood_of_problems_is_counted_and_leaves_room_for_other_events():
    health = Health()
    health.event("rollback", "Rolled back.")
    flood = [Problem("quarantine", str(number), "Bad.", "Mend it.") for number in range(300)]
    for count in range(0, 301, 20):
        health.replace("quarantine", flood[:count])
    assert {each.subject for each in health.problems} == {*map(str, range(250, 300)), "Older ones"}
    assert "250 more" in " ".join(map(str, health.problems))
    assert health.unsaved_events()[0].kind == "rollback" and len(health.unsaved_events()) == 31
    health.replace("quarantine", [])
    assert not health.problems


def test_status_and_commands_across_restarts_under_an_ascii_locale(
    start_daemon, cyclone_bundle, storm, tmp_path, monkeypatch
):
    real = shutil.copytree(cyclone_bundle, tmp_path / "模型")
    write_manifest(Bundle(real).manifest.model_copy(update={"synthetic": False}), real / "manifest.json")
    state, newer = tmp_path / "状态", shifted_bundle(cyclone_bundle, tmp_path / "新", 1)
    daemon = start_daemon(real, state, env=ASCII_LOCALE)
    assert status_of(state)["well"] and status_of(state)["inbox"] == str(state / "inbox")
    assert invoke("status", "--state", state).stdout.startswith("Running and well.")
    assert "no previous model" in invoke("rollback", "--state", state).stderr

    daemon.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(report, "_PATIENCE_SECONDS", 0.1)
        assert [status_of(state)[key] for key in ("running", "well")] == [True, False]
    daemon.process.send_signal(signal.SIGCONT)

    assert invoke("update", newer, "--state", state).returncode == 0
    assert kinds(status_of(state)["problems"]) == ["model"]
    assert invoke("pause", "--state", state).returncode == 0
    daemon.deliver(storm[:3])
    daemon.kill()
    assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ (INFO|WARNING) .*\n)+", daemon.log)
    dead = status_of(state)
    assert (dead["running"], sorted(kinds(dead["problems"]))) == (False, ["model", "paused", "worker"])

    assert (state / "ballast").exists()
    with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=0)):
        assert invoke("rollback", "--state", state).returncode == 0
    assert "model" not in kinds(status_of(state)["problems"]) and not (state / "ballast").exists()
    assert invoke("rollback", "--state", state).returncode == 2
    daemon = start_daemon(real, state, env=ASCII_LOCALE, config={"healing.check_seconds": 0.4})
    daemon.wait_for(lambda: daemon.metric("inbox_backlog") == 3 and daemon.metric("checks_total") >= 3)
    assert (kinds(status_of(state)["problems"]), daemon.results()) == (["paused"], [])
    assert invoke("resume", "--state", state).returncode == 0
    assert daemon.wait_for_results(1)[0].model_hash == Bundle(real).model_hash
    daemon.wait_for(lambda: status_of(state)["well"])
    done = [kind for kind in kinds(status_of(state)["events"]) if kind not in ("model", "paused", "storm")]
    assert done == ["start", "update", "pause", "rollback", "stop", "start", "resume"]


def test_checks_that_are_stuck_are_a_problem(start_daemon):
    impatient = launcher_with("from kanfif_edge.daemon import running; running._STUCK_SECONDS = 1")
    daemon = start_daemon(
        launcher=impatient, config={"healing.hang_seconds": 999, "healing.check_seconds": 0.5}
    )
    (worker,) = daemon.workers()
    os.kill(worker, signal.SIGSTOP)
    daemon.wait_for(lambda: "The checks" in daemon.problems("checks"))
    os.kill(worker, signal.SIGCONT)
    daemon.wait_for(lambda: not daemon.problems("checks"))


def test_commands_leave_a_folder_that_is_no_state_folder_alone(tmp_path):
    for command in ("status", "pause", "resume", "rollback", "dismiss"):
        for folder in (tmp_path, tmp_path / "absent"):
            result = invoke(command, "--state", folder)
            assert (result.returncode, "serve --state" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
