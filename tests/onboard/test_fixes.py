"""`predict` from scans and bulletins."""

import shutil
from datetime import timedelta

import numpy as np
import pytest

from kanfif_edge.datasets.drawn_scans import draw_window, scene, write_sector
from kanfif_edge.tasks.cyclone.vortex import Vortex
from kanfif_edge.tasks.onboard.bulletins import Bulletin
from kanfif_edge.tasks.onboard.task import OnboardSettings, OnboardTask
from kanfif_edge.tasks.onboard.tracking import Memory
from tests.commands import invoke
from tests.datasets.satellite_files import write_agri
from tests.frames import START, predicted, winds_in
from tests.passes import BULLETINS, HOURS, places, write_bulletins, write_scans


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture
def fixes(onboard_bundle, tmp_path):
    def fixes(data, text=BULLETINS, status=0):
        bulletins = write_bulletins(tmp_path / "bulletins.csv", text)
        return predicted(onboard_bundle, data, "--bulletins", bulletins, status=status)

    return fixes


def test_each_scan_gives_each_storms_fix_at_its_eye(fixes, scans):
    rows = fixes(scans[0].parent)
    assert [row["storm"] for row in rows] == ["BETA", "WP90"] * 3 + ["BETA", "WP02"] * 3
    found = [(float(row["lat"]), float(row["lon"])) for row in rows]
    np.testing.assert_allclose(found, [place for hour in HOURS for place in places(hour)[::-1]], atol=0.05)
    assert {row["eye"] for row in rows} == {"1"}
    assert [float(row["bulletin_age_hours"]) for row in rows[1::2]] == [1, 3, 5, 1, 3, 5]
    assert all(float(row["wind_low_kt"]) < float(row["wind_kt"]) < float(row["wind_high_kt"]) for row in rows)


def test_nothing_later_changes_a_fix(fixes, scans, tmp_path):
    (tmp_path / "early").mkdir()
    for path in scans[:3]:
        shutil.copy(path, tmp_path / "early")
    early = "".join(line for line in BULLETINS.splitlines(keepends=True) if "WP02" not in line)
    assert fixes(tmp_path / "early", early) == fixes(scans[0].parent)[:6]


def test_a_renumbered_storm_keeps_its_invests_past(fixes, scans):
    always = fixes(scans[0].parent, BULLETINS.replace("WP90", "WP02"))
    np.testing.assert_allclose(winds_in(fixes(scans[0].parent)), winds_in(always), atol=1e-3)
    assert abs(winds_in(fixes(scans[-1])) - winds_in(always[-2:])).max() > 0.1


def test_a_dataset_of_the_same_scans_gives_the_same_winds(onboard_bundle, fixes, tmp_path):
    picture = draw_window(Vortex(np.random.default_rng(0)), 120)
    for hour in (1, 2):
        time = START + timedelta(hours=hour)
        write_agri(
            tmp_path / "fy4", time, "B", (20, 125), scene=lambda *at: scene(*at, [((20, 125), picture)])
        )
    line = "WP, 41, {}, , BEST, 0, 202N, 1251E, 120, 940, TY, 34, NEQ, 0, 0, 0, 0, 1008, 200, 20, 0, 0, W, 0, , 0, 0, A\n"  # noqa: E501
    deck = write_bulletins(tmp_path / "bwp412024.dat", line.format(2024080100) + line.format(2024080106))
    options = "--tracks", deck, "--imagery", tmp_path / "fy4", "--every-scan", "-o", tmp_path / "data"
    assert invoke("dataset", "build", *options).returncode == 0
    rows = fixes(tmp_path / "fy4", deck.read_text())
    framed = predicted(onboard_bundle, tmp_path / "data", "--bulletins", deck)
    assert [row["time"] for row in rows] == [row["time"] for row in framed]
    np.testing.assert_allclose(winds_in(rows), winds_in(framed), atol=0.01)


def test_what_gives_no_fix_is_said_and_the_rest_go_on(onboard_bundle, scans, tmp_path):
    shutil.copy(scans[0], tmp_path)
    for hours in (2, 120):
        write_sector(tmp_path, START + timedelta(hours=hours), (19, 134), [])
    others = {"EDGE": "19,139.8", "FAR": "19,-60"}
    text = BULLETINS + "".join(f"{storm},2024-08-01T00:00Z,{place},50,\n" for storm, place in others.items())
    command = "predict", onboard_bundle, tmp_path, "--bulletins", write_bulletins(tmp_path / "b.csv", text)
    result = invoke(*command)
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 3
    for cause in "scan_edge", "no_storm_cloud", "skipped FAR", "No storm was active at 2024-08-06":
        assert cause in result.stderr
    (tmp_path / "cut.nc").write_bytes(scans[1].read_bytes()[:9000])
    damaged = invoke(*command)
    assert (damaged.returncode, damaged.stdout) == (1, result.stdout) and "rejected cut.nc" in damaged.stderr


def test_an_old_guess_with_no_eye_is_flagged(fixes, tmp_path):
    picture = draw_window(Vortex(np.random.default_rng(0)), 60)
    picture[60:96, 60:96] = picture[60:96, 60:96].min()
    for hours in (11, 13):
        write_sector(tmp_path / "scans", START + timedelta(hours=hours), (19, 134), [((19, 134), picture)])
    rows = fixes(tmp_path / "scans", "storm,time,lat,lon\nA,2024-08-01T00:00Z,19.2,134\n")
    assert [(row["eye"], float(row["lat"])) for row in rows] == [("0", 19.2)] * 2
    assert ["centre_uncertain" in row["flags"] for row in rows] == [False, True]
    assert all("no_bulletin" in row["flags"] for row in rows)


def test_a_faint_eye_counts_only_in_a_storm_not_known_to_be_weak(fixes, tmp_path):
    picture = draw_window(Vortex(np.random.default_rng(0)), 120)
    picture[60:96, 60:96] = picture.min() + 0.25 * (picture[60:96, 60:96] - picture.min())
    scan = write_sector(tmp_path, START, (19, 134), [((19, 134), picture)])
    text = "storm,time,lat,lon,wind_kt\nA,2024-08-01T00:00Z,19.3,134,{}\n"
    assert [fixes(scan, text.format(wind))[0]["eye"] for wind in (45, 90)] == ["0", "1"]


def test_scans_need_bulletins_with_positions(onboard_bundle, scans, tmp_path):
    assert "Add --bulletins" in invoke("predict", onboard_bundle, scans[0]).stderr
    winds = write_bulletins(tmp_path / "b.csv", "storm,time,wind_kt\nA,2024-08-01T00:00Z,50\n")
    assert "Add lat and lon" in invoke("predict", onboard_bundle, scans[0], "--bulletins", winds).stderr


def test_nepartaks_real_scan_gives_a_typhoon_at_its_eye(fixes, shared):
    (scan,) = (shared / "cyclone/imagery").glob("HS_*")
    (row,) = fixes(scan, "storm,time,lat,lon\nNEPARTAK,2016-07-06T06:00Z,19.5,128.3\n")
    assert (
        np.hypot(float(row["lat"]) - 19.75, float(row["lon"]) - 127.88) < 0.1 and float(row["wind_kt"]) > 96
    )


@pytest.mark.parametrize(("seen", "said"), [(110, 80), (85, 120)])
def test_the_range_flag_describes_the_wind_that_is_given(seen, said):
    task = OnboardTask(OnboardSettings(strongest_kt=90))
    alone = task.decode([np.array([[(seen - 60) / 30, 0]], np.float32)], [()])
    result, _ = task.follow(Memory(), START, alone, [Bulletin("A", START, START, said)])
    flagged = [("wind_out_of_range" in each.flags[0], each["wind_kt"][0] > 90) for each in (alone, result)]
    assert flagged == [(seen > 90,) * 2, (said > 90,) * 2]
