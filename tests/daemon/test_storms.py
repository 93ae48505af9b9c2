"""Jitter, gaps, namesakes and corrections in the inbox. `predict` on the final files is the oracle."""

import json
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest

from kanfif_edge.tasks.cyclone.observation import parse_name
from tests.commands import invoke
from tests.daemons import as_archive, assert_same, predicted
from tests.faults import shifted_bundle
from tests.support import pictures, write_storm

START = datetime(2021, 4, 16)


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


def observe(folder, storm, hours, lon=135, pressure=None, seed=0, name=None):
    path = folder / (name or f"{storm}-{lon}-{hours:07.3f}.npz")
    folder.mkdir(exist_ok=True)
    np.savez(
        path,
        storm=storm,
        time=(START + timedelta(hours=hours)).isoformat(),
        track=[10 + hours / 12, lon - hours / 6, hours, 1, pressure or 990 - hours],
        image=pictures(1, [seed, round(hours)])[0],
    )
    return path


def send(daemon, *paths):
    for path in paths:
        daemon.deliver([path])
        daemon.wait_for_empty_inbox()


def marked(daemon, storm, flag):
    """The hours of the results that have the flag."""
    times = [datetime.fromisoformat(each.key[1][:-1]) for each in daemon.results(storm) if flag in each.flags]
    return [round((time - START) / timedelta(hours=1)) for time in times]


def test_jittered_times_in_any_order_give_the_numbers_of_predict(daemon, cyclone_bundle, tmp_path):
    rng = np.random.default_rng(0)
    hours = [3 * step + rng.uniform(-0.15, 0.15) for step in range(6)] + [6.2, 9.18]
    send(daemon, *(observe(tmp_path, "JIT", hour) for hour in rng.permutation(hours)))
    expected = predicted(cyclone_bundle, tmp_path)
    daemon.wait_for(lambda: len(daemon.results("JIT")) == len(expected) == 6)
    assert_same(daemon.results("JIT"), expected)


def test_a_missed_slot_is_bridged_until_it_comes(daemon, cyclone_bundle, tmp_path):
    daemon.deliver([observe(tmp_path, "GAP", hours) for hours in (0, 3, 6, 12, 15, 18)])
    daemon.wait_for(lambda: len(daemon.results("GAP")) == 4)
    assert_same(daemon.results("GAP"), predicted(cyclone_bundle, tmp_path))
    assert marked(daemon, "GAP", "history_bridged") == [12, 15]
    send(daemon, observe(tmp_path, "GAP", 9, pressure=930))
    assert_same(daemon.results("GAP"), predicted(cyclone_bundle, tmp_path))
    assert (marked(daemon, "GAP", "history_bridged"), marked(daemon, "GAP", "revised")) == ([], [12, 15])


def test_a_storm_that_waits_says_for_what_and_then_that_it_is_stuck(daemon, tmp_path):
    send(daemon, observe(tmp_path, "SLOW", 12, name="lone.npz"))
    problem = daemon.wait_for(lambda: daemon.problems("storm").get("SLOW"))
    assert all(words in problem for words in ("lone.npz", "2021-04-16T06:00:00Z", "2021-04-16T09:00:00Z"))
    send(daemon, *(observe(tmp_path, "SLOW", hours) for hours in (24, 36)))
    daemon.wait_for(lambda: "stuck" in daemon.problems("storm")["SLOW"])
    send(daemon, *(observe(tmp_path, "SLOW", hours) for hours in range(15, 37, 3)))
    daemon.wait_for(lambda: not any("SLOW" in problem for problem in daemon.problems("storm").values()))


def test_namesakes_share_no_history_and_replace_no_result(daemon, cyclone_bundle, tmp_path):
    west = [observe(tmp_path, "TWIN", hours) for hours in (0, 3, 6)]
    east = [observe(tmp_path, "TWIN", hours, lon=177, seed=1) for hours in (9, 12, 15)]
    send(daemon, *west, *east)
    results = daemon.results("TWIN")
    assert_same(results, predicted(cyclone_bundle, tmp_path))
    assert len(results) == 2
    send(daemon, observe(tmp_path, "TWIN", 15, name="other.npz"))
    assert "own name" in daemon.quarantined()["other.npz"]
    assert daemon.results("TWIN") == results


@pytest.mark.parametrize("mistake", [{"pressure": 899}, {"seed": 1}, {"lon": 153}], ids=str)
def test_a_correction_replaces_the_result_and_those_that_used_it(daemon, cyclone_bundle, tmp_path, mistake):
    (storm,) = mistake
    files = [observe(tmp_path / "right", storm, hours) for hours in range(0, 18, 3)]
    send(daemon, *files[:2], observe(tmp_path, storm, 6, **mistake), *files[3:])
    sent = daemon.wait_for(lambda: len(daemon.results(storm)) >= 3 and daemon.results())
    send(daemon, files[2])
    results = daemon.results(storm)
    assert_same(results, predicted(cyclone_bundle, tmp_path / "right"))
    revised = {"pressure": [6, 9, 12], "seed": [6], "lon": [9, 12]}[storm]
    assert marked(daemon, storm, "revised") == revised
    last = max(result.sequence for result in sent)
    assert all(result.sequence > last for result in results if "revised" in result.flags)
    send(daemon, shutil.copy(files[2], tmp_path / "again.npz"), files[0])
    assert daemon.results(storm) == results


def test_a_correction_whose_time_is_a_second_off_still_replaces(daemon, tmp_path):
    send(daemon, *(observe(tmp_path, "SECOND", hours) for hours in (0, 3, 6)))
    send(daemon, *(observe(tmp_path, "SECOND", h + 1 / 3600, pressure=950, name="new.npz") for h in (0, 6)))
    (result,) = daemon.results("SECOND")
    assert (result.key[1], result.context["pressure"]) == ("2021-04-16T06:00:00Z", 950)
    assert "revised" in result.flags
    daemon.wait_for(lambda: "SECOND" not in daemon.problems("storm"))


def test_a_half_written_copy_does_not_replace_a_good_one(daemon, tmp_path):
    files = [observe(tmp_path, "HALF", hours) for hours in (0, 3, 6)]
    send(daemon, *files)
    results = daemon.results("HALF")
    arrays = dict(np.load(files[2]))
    arrays["image"][5:] = 0
    np.savez(tmp_path / "half.npz", **arrays)
    send(daemon, tmp_path / "half.npz")
    assert f"does not replace {files[2].name}" in daemon.quarantined()["half.npz"]
    assert daemon.results("HALF") == results != []


def test_a_result_whose_image_is_gone_is_flagged_until_it_is_sent_again(daemon, cyclone_bundle, tmp_path):
    files = [observe(tmp_path, "GONE", hours, pressure=899 * (hours == 3)) for hours in (0, 3, 6, 9)]
    send(daemon, *files)
    for path in (daemon.state / "recent").iterdir():
        path.write_bytes(files[0].read_bytes())
    send(daemon, observe(tmp_path, "GONE", 3))
    assert marked(daemon, "GONE", "history_revised") == [6, 9]
    send(daemon, *files[2:])
    assert_same(daemon.results("GONE"), predicted(cyclone_bundle, tmp_path))
    assert marked(daemon, "GONE", "history_revised") == []


def test_files_that_come_again_push_none_out_of_recent(start_daemon, tmp_path):
    daemon = start_daemon(config={"storage.quota_mb": 60})
    files = [observe(tmp_path, "AGAIN", 3 * step) for step in range(20)]
    daemon.deliver(files)
    daemon.wait_for_empty_inbox()
    kept = set((daemon.state / "recent").iterdir())
    assert 10 < len(kept) < 18
    daemon.deliver(files[-8:])
    daemon.wait_for_empty_inbox()
    assert len(kept & set((daemon.state / "recent").iterdir())) >= len(kept) - 1  # the journal has grown


def test_a_quarantined_files_track_gives_way_to_the_right_one(daemon, cyclone_bundle, tmp_path):
    files = write_storm(tmp_path / "right", "TYPO", 4)
    track = (*parse_name(files[1].name).track[:4], 899)
    send(daemon, files[0], as_archive(files[1], tmp_path / "typo.npz", track=track, image=[1]), *files[2:])
    assert marked(daemon, "TYPO", "history_quarantined") == [6, 9]
    send(daemon, files[1])
    assert_same(daemon.results("TYPO"), predicted(cyclone_bundle, tmp_path / "right"))
    assert marked(daemon, "TYPO", "history_quarantined") == []


def test_a_repeat_is_computed_by_another_model_and_not_while_paused(start_daemon, cyclone_bundle, tmp_path):
    limits = [[200, 300]] * 4
    daemon = start_daemon(shifted_bundle(cyclone_bundle, tmp_path / "bad", -40))
    files = write_storm(tmp_path, count=3)
    send(daemon, *files)
    (wrong,) = daemon.results()
    assert invoke("pause", "--state", daemon.state).returncode == 0
    assert daemon.stop() == 0
    daemon.deliver(files[2:])
    good = shifted_bundle(cyclone_bundle, tmp_path / "good", 0, kelvin=limits)
    daemon = start_daemon(good, state=daemon.state)
    assert daemon.metric("waiting_observations") == 0
    daemon.wait_for(lambda: daemon.metric("inbox_backlog") == 1)
    assert (daemon.metric("taking_input"), daemon.results()) == (0, [wrong])
    assert invoke("resume", "--state", daemon.state).returncode == 0
    daemon.wait_for_empty_inbox()
    (right,) = daemon.results()
    assert right.outputs["wind_kt"] == pytest.approx(wrong.outputs["wind_kt"] + 40, abs=1e-3)
    assert "revised" in right.flags

    description = {"task": "cyclone", "synthetic": True, "kelvin": [[150, 350]] * 4}
    (daemon.inbox / "dataset.json").write_text(json.dumps(description))
    daemon.deliver(files[2:])
    assert "dataset upgrade" in daemon.wait_for(daemon.quarantined)[files[2].name]

    # It counts on once the daemon has quarantined it too, as happens during a slow copy.
    (daemon.state / "quarantine/dataset.json.reason.txt").touch()
    (daemon.inbox / "dataset.json").rename(daemon.state / "quarantine/dataset.json")
    daemon.deliver(files[1:2])
    daemon.wait_for_empty_inbox()
    assert "dataset upgrade" in daemon.quarantined()[files[1].name]
