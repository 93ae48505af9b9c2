from datetime import datetime, timedelta

import numpy as np
import pyproj
import pytest

from kanfif_edge.tasks.onboard.bulletins import Bulletin, Bulletins, read_bulletins
from kanfif_edge.tasks.onboard.storms import active_storms

START = datetime(2024, 8, 1)


def at(hours):
    return START + timedelta(hours=hours)


def said(storm, hours, lat=15.0, lon=130.0, late=0, wind=40, **more):
    return Bulletin(storm, at(hours), at(hours + late), wind, lat, lon, **more)


def active(bulletins, hours):
    return {storm.label: storm for storm in active_storms(Bulletins(bulletins), at(hours))}


@pytest.mark.parametrize("heading", range(0, 360, 45))
@pytest.mark.parametrize(("lat", "lon"), [(15, 130), (-25, 179.8), (30, -179.9), (12, 300)])
def test_the_guess_follows_the_bulletins_motion(heading, lat, lon):
    (storm,) = active([said("WP01", 0, lat, lon, motion=(heading, 12))], 6).values()
    east, north, _ = pyproj.Geod(ellps="WGS84").fwd(lon, lat, heading, 72 * 1852)
    assert storm.track(at(6)) == pytest.approx((north, east), abs=0.02)


def test_a_forecast_outranks_motion_and_is_moved_to_a_newer_position():
    first = said("SH05", 0, -15, 179, motion=(0, 20), forecast=((12, -16, -179), (24, -18, -178)))
    assert active([first], 9)["SH05"].track(at(9)) == pytest.approx((-15.75, -179.5))
    assert active([first], 30)["SH05"].track(at(30)) == pytest.approx((-19, -177.5))
    assert active([first, said("SH05", 6, -15, 180)], 12)["SH05"].track(at(12)) == pytest.approx(
        (-15.5, -179)
    )


@pytest.mark.parametrize(("earlier_lon", "expected"), [(131, 129.5), (13.1, 130)])
def test_without_motion_two_positions_give_it_unless_one_is_absurd(earlier_lon, expected):
    storm = active([said("A", 0, lon=earlier_lon), said("A", 6)], 9)["A"]
    assert storm.track(at(9)) == pytest.approx((15, expected))


@pytest.mark.parametrize(
    ("codes", "label"), [(("WP90", "WP02", "WP02"), "WP02"), (("Invest 90W", "02W", "Surigae"), "02W")]
)
def test_an_invest_becomes_a_number_and_then_a_name(codes, label):
    bulletins = [said(code, 6 * step, lon=130 - step) for step, code in enumerate(codes)]
    bulletins[-1] = bulletins[-1]._replace(name="SURIGAE" * (codes[-1] == label))
    bulletins += [said("WP91", 6, lon=136)]
    assert list(active(bulletins, 5)) == [codes[0]]
    storms = active(bulletins, 13)
    assert set(storms) == {label, "WP91"} and storms[label].name == "SURIGAE"
    assert [each.lon for each in storms[label].bulletins] == [130, 129, 128]


def test_a_renumbered_deck_that_repeats_the_invests_past_is_one_storm():
    assert list(active([said(code, hours) for code in ("WP90", "WP02") for hours in (0, 6)], 7)) == ["WP02"]


def test_neighbours_and_a_passed_invest_stay_apart():
    assert len(active([said("ALPHA", 0), said("BETA", 6, lon=131)], 7)) == 2
    passing = [said("WP02", hours, lon=138 - hours / 3) for hours in (0, 12, 24)]
    assert len(active([*passing, said("WP90", 0), said("WP90", 24)], 25)) == 2


def test_an_invests_number_passes_to_another_disturbance():
    storms = active([said("WP90", 0), said("WP02", 6), said("WP90", 24, lon=160)], 25)
    assert storms["WP90"].track(at(25)) == (15, 160) and storms["WP02"].codes == ("WP02",)


def test_corrections_count_from_their_arrival_and_silence_retires_a_storm():
    bulletins = [said("WP02", 0, name="ALPHA"), said("02W", 0, lat=16, late=4)]
    bulletins += [said("Alpha", 0, None, None, late=4, wind=55)]
    assert not active(bulletins, -0.01)
    for hours, expected in (3.9, (15, 40)), (4, (16, 55)), (40, (16, 55)):
        ((only,),) = [storm.bulletins for storm in active(bulletins, hours).values()]
        assert (only.lat, only.wind_kt) == expected
    assert not active(bulletins, 40.1)


@pytest.mark.parametrize("seed", range(5))
def test_nothing_received_later_matters(seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(["WP90", "WP91", "WP02", "WP03", "ALPHA"], 30).tolist()
    bulletins = [
        said(
            code,
            6 * rng.integers(20).item(),
            *rng.normal((15, 130), 2).tolist(),
            late=rng.integers(20).item(),
        )
        for code in codes
    ]
    for hours in range(0, 150, 13):
        views = [
            [(*storm[:3], storm.track(at(hours))) for storm in active(each, hours).values()]
            for each in (bulletins, [each for each in bulletins if each.received <= at(hours)])
        ]
        assert views[0] == views[1]


def test_a_real_forecast_leads_to_the_next_analysis(shared):
    bulletins = read_bulletins(shared / "cyclone/atcf/aal062018.dat")
    analyses = [each for each in bulletins if each.time == each.received]
    filed, misses = Bulletins(bulletins), []
    for following in analyses[1:]:
        for storm in active_storms(filed, following.time - timedelta(seconds=1)):
            misses.append(np.hypot(*np.subtract(storm.track(following.time), (following.lat, following.lon))))
    assert misses and np.median(misses) < 0.4
