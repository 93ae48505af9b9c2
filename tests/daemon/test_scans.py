"""Scans and bulletins in the daemon's inbox."""

import csv
import io
import shutil
from datetime import timedelta

import h5py
import numpy as np
import pytest

from kanfif_edge.bundle.manifest import manifest_bytes, parse_manifest
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.datasets.drawn_scans import draw_window, write_sector
from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.commands import invoke
from tests.daemons import Daemon
from tests.datasets import satellite_files
from tests.frames import START, predicted
from tests.passes import BULLETINS, assert_predicted, write_bulletins, write_scans


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pass")


@pytest.fixture(scope="module")
def scans(folder):
    return write_scans(folder / "scans")


@pytest.fixture(scope="module")
def bulletins(folder):
    return write_bulletins(folder / "uplink")


@pytest.fixture(scope="module")
def expected(onboard_bundle, scans, bulletins):
    return predicted(onboard_bundle, scans[0].parent, "--bulletins", bulletins)


@pytest.fixture
def start(onboard_bundle, tmp_path):
    started = []

    def start(**options):
        started.append(Daemon(onboard_bundle, tmp_path / "state", **options))
        return started[-1].wait_until_ready()

    yield start
    for daemon in started:
        daemon.kill()
        assert "Traceback" not in daemon.log


def give(daemon, *paths):
    daemon.deliver(paths)
    daemon.wait_for_empty_inbox()


def waiting(daemon):
    return sorted(path.name for path in (daemon.state / "waiting").glob("[!.]*"))


def test_it_gives_predicts_fixes_through_early_scans_a_kill_and_repeats(
    start, scans, bulletins, expected, tmp_path
):
    daemon = start(config={"inbox.max_file_mb": 0.1})  # less than a scan
    give(daemon, scans[1], scans[0])
    assert (daemon.results(), len(waiting(daemon))) == ([], 2)
    header, *rows = BULLETINS.splitlines(keepends=True)
    daemon.kill()
    rows[1] = rows[1].strip()  # as typed, and so it may be unfinished: the scans must wait for it
    daemon.deliver(write_bulletins(tmp_path / f"{at}.csv", header + row) for at, row in enumerate(rows))
    daemon.deliver(scans[2:4])
    daemon = start()
    daemon.wait_for_results(8)
    daemon.kill()
    daemon = start()
    correction = write_bulletins(tmp_path / "correction.csv", header + "WP02,2024-08-01T00:00Z,22,132,70,\n")
    give(daemon, bulletins, *scans)
    results = daemon.results()
    assert_predicted(results, expected)
    give(daemon, correction, *scans)
    daemon.wait_for(lambda: not waiting(daemon))
    assert (daemon.results(), daemon.quarantined()) == (results, {})

    printed = csv.DictReader(io.StringIO(invoke("results", "--state", daemon.state).stdout))
    assert [list(row)[: len(expected[0])] for row in printed] == [list(expected[0])] * len(expected)
    lines = invoke("results", "--state", daemon.state, "--format", "atcf").stdout.splitlines()
    assert sum(line.startswith("WP, 02, ") for line in lines) == 3


def test_a_late_scan_informs_later_ones_and_a_new_model_starts_afresh(
    start, onboard_bundle, scans, bulletins, expected, tmp_path
):
    daemon = start()
    give(daemon, bulletins, scans[0], *scans[2:4])
    give(daemon, scans[1])
    give(daemon, scans[4])
    results = {result.key: result for result in daemon.results()}
    assert len(results) == 10
    assert_predicted([results[row["storm"], row["time"]] for row in expected[8:10]], expected[8:10])

    other = retuned(onboard_bundle, tmp_path / "other")
    assert invoke("update", other, "--state", daemon.state).returncode == 0
    give(daemon, scans[5])
    alone = predicted(other, scans[5], "--bulletins", bulletins)
    assert_predicted([result for result in daemon.results() if result.key not in results], alone)
    assert abs(float(alone[1]["wind_kt"]) - float(expected[-1]["wind_kt"])) > 0.1


def test_a_scan_in_several_files_gives_the_fix_of_the_whole_storm(
    start, onboard_bundle, tmp_path, monkeypatch
):
    def cloud(lat, lon, micrometres, centre):
        return np.minimum(195 + 15 * np.hypot(lat - centre[0], lon - centre[1]), 275)

    monkeypatch.setattr(satellite_files, "field", cloud)
    satellite_files.write_hsd(tmp_path / "disk", START, 13, (18.5, 135), segments=range(1, 11))
    paths = sorted((tmp_path / "disk").iterdir())
    bulletin = write_bulletins(tmp_path / "b.csv", "storm,time,lat,lon\nWP09,2024-08-01T00:00Z,18.5,135\n")
    daemon = start()
    give(daemon, bulletin, paths[3])  # it holds the centre, and most of the storm
    daemon.wait_for(lambda: daemon.results() or daemon.problems("storm"))
    assert not daemon.results() and "1 of 10 segments" in daemon.problems("storm")["WP09"]
    give(daemon, *paths[:3], *paths[4:])
    daemon.wait_for(lambda: not waiting(daemon) and not daemon.problems("storm"))
    assert_predicted(daemon.results(), predicted(onboard_bundle, paths[0].parent, "--bulletins", bulletin))
    assert not daemon.quarantined()

    # Tiles overlap instead. The one that shows all of the storm stands, whichever comes first.
    storm, tiles = [((18.5, 135), draw_window(Vortex(np.random.default_rng(1)), 100))], tmp_path / "tiles"
    for hour, order in ((1, (135, 138.7)), (2, (138.7, 135))):
        for lon in order:
            path = write_sector(tiles, START + timedelta(hours=hour), (18.5, lon), storm)
            give(daemon, path.rename(tiles / f"{hour}_{lon}.nc"))
    flags = [{"scan_edge", "revised"}.intersection(result.flags) for result in daemon.results()[1:]]
    assert flags == [set(), {"revised"}]


def retuned(bundle, path):
    """The same numbers under another model's hash."""
    manifest = shutil.copytree(bundle, path) / "manifest.json"
    content = parse_manifest(manifest.read_bytes(), manifest)
    content.task.settings["strongest_kt"] += 1
    manifest.write_bytes(manifest_bytes(content))
    return path


def test_a_waiting_scans_faults_are_said_once_its_bulletin_comes(start, bulletins, tmp_path):
    daemon = start()
    clear = write_sector(tmp_path, START + timedelta(hours=2), (19, 134), [])
    blank = tmp_path / "blank_20240801_0400.nc"
    with h5py.File(blank, "w") as file:
        file["lat"], file["lon"] = np.arange(5, 30, 0.1), np.arange(120, 145, 0.1)
        file["tbb_13"] = np.full((250, 250), np.nan)
    give(daemon, clear, blank)
    give(daemon, bulletins)
    daemon.wait_for(lambda: blank.name in daemon.quarantined() and len(daemon.problems("scan")) == 2)

    # Trying it again neither counts it again, nor ages the bulletins of an earlier time.
    earlier = write_bulletins(tmp_path / "b.csv", "storm,time,lat,lon\nWP09,2024-07-12T00:00Z,22,132\n")
    give(daemon, earlier)
    give(daemon, *write_scans(tmp_path, [1], START - timedelta(days=20)))
    assert [result.key[0] for result in daemon.results()] == ["WP09"]
    assert (daemon.metric("missed_fixes_total"), waiting(daemon)) == (2, [clear.name])


def test_scans_deleted_before_their_bulletin_came_are_a_loss(start, bulletins, tmp_path):
    daemon = start()
    early = [write_sector(tmp_path, START + timedelta(minutes=10 * at), (0, 60), []) for at in range(1, 35)]
    give(daemon, *early)
    daemon.wait_for_log("Deleted", 2)
    give(daemon, write_bulletins(tmp_path / "b.csv", "storm,time,lat,lon\nWP09,2024-07-12T00:00Z,22,132\n"))
    assert not daemon.problems("lost")
    give(daemon, bulletins)
    daemon.wait_for(lambda: early[0].name in daemon.problems("lost").get("waiting/", ""))


def test_pictures_and_their_table_are_sent_to_predict(start, tmp_path):
    daemon = start(config={"inbox.patience_seconds": 0.1})
    table = "file,storm,time,wind_kt,lat,lon\na.png,WP02,2024-08-01T00:00Z,70,22,132\n"
    give(daemon, write_bulletins(tmp_path / "frames.csv", table), write_bulletins(tmp_path / "a.png", "?"))
    reasons = daemon.quarantined()
    assert set(reasons) == {"frames.csv", "a.png"}
    assert all("kanfif-edge predict" in reason for reason in reasons.values())


def test_what_gives_no_fix_is_said_and_little_is_kept(start, scans, bulletins, tmp_path):
    daemon = start(config={"inbox.patience_seconds": 0.1})
    clear = write_sector(tmp_path, START + timedelta(hours=2), (19, 134), [])
    (tmp_path / "cut.nc").write_bytes(scans[0].read_bytes()[:9000])
    give(daemon, bulletins, clear, tmp_path / "cut.nc", write_bulletins(tmp_path / "notes.md", "Hello\n"))
    assert set(daemon.quarantined()) == {"cut.nc", "notes.md"} and not daemon.results()
    daemon.wait_for_log("no_storm_cloud", 2)

    later = [write_sector(tmp_path, START + timedelta(days=5, hours=at), (19, 134), []) for at in range(34)]
    give(daemon, *later)
    daemon.wait_for_log("has no active storm in view", 34)
    daemon.wait_for(lambda: waiting(daemon) == [path.name for path in later[2:]])
    daemon.wait_for_log("Deleted", 3)
    daemon.wait_for(lambda: clear.name in daemon.problems("lost").get("waiting/", ""))

    assert invoke("dismiss", "--state", daemon.state).returncode == 0
    give(daemon, write_sector(tmp_path, START + timedelta(days=7), (19, 134), []))
    daemon.wait_for_log("Deleted", 4)
    assert not daemon.problems("lost"), "a quiet ocean is no fault"

    give(daemon, scans[0])
    with Journal(daemon.state) as journal:
        early = journal.notes("onboard")
    (scan,) = write_scans(tmp_path, [1], START + timedelta(days=20))
    give(
        daemon,
        write_bulletins(tmp_path / "b.csv", "storm,time,lat,lon\nWP09,2024-08-21T00:00Z,22,132\n"),
        scan,
    )
    with Journal(daemon.state) as journal:
        kept = journal.notes("onboard")
    assert (len(early["bulletins"]), len(kept["bulletins"])) == (3, 1)
    assert (len(early["memories"]["storms"]), list(kept["memories"]["storms"])) == (2, ["WP09"])
