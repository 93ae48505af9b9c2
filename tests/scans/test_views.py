"""A storm in a scan: its centre, its time, and what is said of a poor view."""

from datetime import datetime, timedelta

import h5py
import numpy as np
import pyproj
import pytest

from kanfif_edge.datasets.frames import labelled_views
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.geometry import Geostationary, grid_around, parallax, zenith_angle
from kanfif_edge.scans.views import view_storm
from tests.datasets.satellite_files import write_agri
from tests.datasets.track_files import START, deck_line, write_lines

TIME = datetime(2021, 4, 16, 6)
EYE = (20.0, 125.0)
LATS, LONS = np.arange(30, 10, -0.04), np.arange(115, 140, 0.04)


def storm(lat, lon, eye_k=80):
    radius = np.hypot(lat - EYE[0], lon - EYE[1])
    ripples = np.sin(9 * lat) * np.cos(8 * lon)
    return 295 - 100 * np.exp(-((radius / 2) ** 4)) + eye_k * np.exp(-((radius / 0.15) ** 2)) + ripples


def viewed(path, guess=EYE, side=128, **options):
    (scan,), _ = find_scans([path])
    with scan.open() as opened:
        return view_storm(opened, guess, side, **options)


@pytest.fixture
def write(tmp_path):
    def write(change=None, eye_k=80, **header):
        kelvin = storm(LATS[:, None], LONS, eye_k)
        for where, value in change or ():
            kelvin[where] = value
        with h5py.File(tmp_path / "20210416_0600.nc", "w") as file:
            file["lat"], file["lon"], file["tbb_13"] = LATS, LONS, kelvin
            file.attrs.update(header)
        return tmp_path / "20210416_0600.nc"

    return write


@pytest.mark.parametrize("side", [64, 128, 157])
@pytest.mark.parametrize("off", [(0.5, 0), (-0.33, 0.38), (0, -0.7)])
def test_the_crop_is_centred_on_the_eye(write, side, off):
    view = viewed(write(), (EYE[0] + off[0], EYE[1] + off[1]), side)
    assert (view.centre, view.flags, view.time) == ("eye", (), TIME)
    assert (view.lat, view.lon) == pytest.approx(EYE, abs=0.015)
    offsets = (np.arange(side) - (side - 1) / 2) * 0.05
    np.testing.assert_allclose(view.kelvin[0], storm(view.lat - offsets[:, None], view.lon + offsets), atol=3)


def test_without_an_eye_or_when_told_to_the_guess_is_kept(write):
    for view in viewed(write(eye_k=0), (20.3, 125.2)), viewed(write(), (20.3, 125.2), refine=False):
        assert (view.lat, view.lon, view.centre) == (pytest.approx(20.3), pytest.approx(125.2), "guess")


def test_parallax_is_that_of_a_line_from_the_satellite_through_the_eye():
    def point(lat, lon, km):
        lat, lon = np.radians([lat, lon])
        return km * np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])

    # The last is near the limb, where this sphere and the ellipsoid differ most.
    for lat, lon, within_km in [(20, 125, 0.1), (-15, 60, 0.1), (35, 150, 0.1), (-17, 179.9, 0.2)]:
        north, east = parallax((lat, lon), 105)
        satellite = point(0, 105, 42164)
        top, seen = point(lat, lon, 6381) - satellite, point(lat + north, lon + east, 6371) - satellite
        assert np.linalg.norm(np.cross(top, seen)) / np.linalg.norm(top) < within_km
    assert zenith_angle((0, 105), 105) == 0 and zenith_angle((0, 186.3), 105) == pytest.approx(90, abs=0.01)


def test_the_guess_is_taken_when_the_storm_was_scanned_and_the_eye_moved_to_the_ground(tmp_path):
    path = write_agri(tmp_path, TIME, "A", EYE, scene=storm)
    kept = viewed(path, lambda time: (20, 125 + (time - TIME) / timedelta(minutes=10)), refine=False)
    assert kept.time > TIME + timedelta(minutes=1)
    assert kept.lon == pytest.approx(125 + (kept.time - TIME) / timedelta(minutes=10), abs=0.002)
    found = viewed(path, (20.4, 124.7))
    assert (found.lat, found.lon) == pytest.approx(np.subtract(EYE, parallax(EYE, 105)), abs=0.015)


@pytest.mark.parametrize(
    "change",
    [
        [(np.s_[230:234], np.nan)],
        [(np.s_[249], -999), (np.s_[:, 270], 0)],
        [(np.s_[240:242], 330)],
        [(np.s_[240:243], np.random.default_rng(0).uniform(150, 330, (3, len(LONS))))],
        [(np.s_[::17, ::13], np.nan)],
        [(np.s_[240, 262], 320)],
    ],
)
def test_a_few_bad_pixels_or_lines_are_repaired_and_flagged(write, change):
    sound, view = viewed(write()), viewed(write(change))
    assert view.flags == ("scan_repaired",)
    assert (view.lat, view.lon) == pytest.approx(EYE, abs=0.02)
    assert np.abs(view.kelvin - sound.kelvin).mean() < 0.15 and np.abs(view.kelvin - sound.kelvin).max() < 12


def test_damage_elsewhere_and_level_sea_are_no_flag(write):
    assert viewed(write([(np.s_[140], np.nan), (np.s_[:185], 295)])).flags == ()


@pytest.mark.parametrize(
    ("change", "guess", "flag", "fault", "covered"),
    [
        ([(np.s_[170:190], np.nan)], EYE, "scan_gaps", "", True),
        ([(np.s_[240:270], np.nan)], EYE, "scan_gaps", "lacks too many", True),
        ([(np.s_[:], np.nan)], EYE, "scan_gaps", "lacks too many", True),
        ([(np.s_[::3], np.nan)], EYE, "scan_repaired", "too many bad", True),
        ([(np.s_[:, :100], 220)], (20, 117.5), "scan_edge", "", True),
        (None, (20, 115.5), "scan_edge", "ends too near", True),
        (None, (-20, 60), "scan_edge", "does not reach", False),
        (None, (20, 133), "no_storm_cloud", "no storm-like cloud", True),
    ],
)
def test_a_poor_view_says_why(write, change, guess, flag, fault, covered):
    view = viewed(write(change), guess)
    assert (view.flags, view.covered) == ((flag,), covered)
    assert fault in view.fault and view.kelvin is None if fault else np.isfinite(view.kelvin).all()


def test_only_the_core_is_judged_and_filled(write):
    view = viewed(write([(np.s_[:160], np.nan)]), side=192, core=128)
    assert view.flags == () and np.isnan(view.kelvin[0, 0]).all()
    assert np.isfinite(view.kelvin[:, 32:-32, 32:-32]).all()


def test_the_limb_and_what_lies_behind_it(write, tmp_path):
    assert viewed(write(satellite_longitude=70.0)).flags == ("near_limb",)
    behind = viewed(write_agri(tmp_path, TIME, "B", EYE), (20, -60))
    assert behind.kelvin is None and not behind.covered


def test_training_crops_are_the_boards_with_the_labels_of_their_time(write, tmp_path):
    path, problems = write(), []
    lines = [deck_line(0, "198N", "1253E", wind=100), deck_line(12, "206N", "1249E", wind=120)]
    lines += [deck_line(hours, "200N", "1330E", number=3, name="GHOST") for hours in (0, 12)]
    lines += [deck_line(hours, lon="600E", number=4, name="FAR") for hours in (0, 12)]
    deck = write_lines(tmp_path / "b.dat", lines)
    ((name, fix, view),) = labelled_views([deck], [path], 128, problems=problems)
    assert (name, fix.time - START, fix.wind_kt) == ("ALPHA", timedelta(hours=6), 110)
    np.testing.assert_allclose(view.kelvin, viewed(path, (20.2, 125.1)).kelvin, atol=1e-3)
    assert [problem.partition(":")[0] for problem in problems] == ["GHOST"]


def test_the_real_eye_of_nepartak_is_found_from_half_a_degree_off(shared):
    pytest.importorskip("satpy")
    (scan,), _ = find_scans([shared / "cyclone/imagery"])
    with scan.open() as opened:
        for angle in np.arange(0, 6.28, 1.3):
            view = view_storm(opened, (19.75 + np.sin(angle) / 2, 127.88 + np.cos(angle) / 2), 128)
            assert np.hypot(view.lat - 19.75, view.lon - 127.88) < 0.1 and not view.flags


@pytest.mark.parametrize("place", [(0, 105), (35, 140), (-50, 60), (10, 178), (0, 184)])
def test_a_grids_pixels_are_the_projections_own_up_to_the_limb(place):
    view = Geostationary(105, 35786e3, 6378137, 6356752, "y", (0, 0), (-4000, 4000), (1, 1))
    grid = grid_around(place, 256)
    project = pyproj.Proj(proj="geos", lon_0=105, h=35786e3, a=6378137, b=6356752)
    x, y = np.nan_to_num(project(*np.meshgrid(grid.lons, grid.lats)), posinf=np.nan)
    np.testing.assert_allclose(view.pixels(grid), (y / -4000, x / 4000), atol=1e-6, rtol=0)
