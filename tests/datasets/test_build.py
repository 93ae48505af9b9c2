from datetime import timedelta

import numpy as np
import pytest

from kanfif_edge.datasets.build import build_dataset
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.observation import parse_name
from kanfif_edge.tasks.description import read_description
from tests.datasets.satellite_files import expected_crop, gridded, write_gridded
from tests.datasets.track_files import START, deck_line, write_lines
from tests.support import run_cli

xarray = pytest.importorskip("xarray", reason="needs the imagery extra")

FIELD = (20.0, 125.0)


def at(hours):
    return START + timedelta(hours=hours)


@pytest.fixture
def deck(tmp_path):
    """A storm that moves 0.4 degrees north every 3 hours, and a far one that no scan shows."""
    near = [deck_line(hours, f"{192 + hours * 4 // 3}N", "1250E") for hours in (0, 6, 12, 18)]
    far = [deck_line(hours, lon="1600E", number=3, name="FAR") for hours in (0, 6)]
    return write_lines(tmp_path / "bwp.dat", near + far)


def test_a_sample_holds_both_times_each_centred_on_the_storm(tmp_path, deck):
    scans = [
        write_gridded(tmp_path / "scans", at(hours), gridded(FIELD) + hours) for hours in range(0, 19, 3)
    ]
    out = tmp_path / "data"
    result = run_cli("dataset", "build", "--imagery", *scans, "--tracks", deck, "-o", out)
    assert result.returncode == 0, result.stderr
    assert "6 train" in result.stderr and "4 with no" in result.stderr and "are unknown" in result.stderr
    assert not read_description(out).synthetic
    sample = out / "train/20.0_125.0_6.0_0_990.0_50.0_20.0_25.0_0_ALPHA_2021041606.npy"
    assert np.load(sample).dtype == np.float32
    earlier, now = (expected_crop((lat, 125), field_centre=FIELD) for lat in (19.6, 20))
    np.testing.assert_allclose(np.load(sample), np.concatenate([earlier + 3, now + 6]), atol=0.01)


def test_incomplete_scans_are_reported_and_give_no_sample(tmp_path, deck):
    scans = tmp_path / "scans"
    holed = gridded(FIELD)
    holed["tbb_08"][70, 70] = np.nan
    for hours in range(0, 19, 3):
        write_gridded(scans, at(hours), {0: gridded(FIELD, bands=[13]), 12: holed}.get(hours, gridded(FIELD)))
    built = build_dataset(tmp_path / "data", [deck], [scans])
    assert sorted(parse_name(path.name).time.hour for path in tmp_path.glob("data/*/*.npy")) == [6, 9, 18]
    assert [problem.partition(".nc ")[2] for problem in built.problems] == [
        "lacks bands 7, 8, 15.",
        "lacks 16 pixels of the crop.",
    ]
    assert built.problems[1].startswith("ALPHA at 2021-04-16T12:00:00Z")


def test_a_late_scan_is_centred_where_the_storm_then_was(tmp_path, deck):
    scans = xarray.concat([gridded(FIELD)] * 2, xarray.DataArray([at(3), at(6.75)], dims="time"))
    for band in scans.data_vars:  # a file for each band
        scans[[band]].to_netcdf(tmp_path / f"{band}.nc")
    with pytest.raises(InputError, match=r"No sample could be made.*--within"):
        build_dataset(tmp_path / "data", [deck], [tmp_path])
    assert not list(tmp_path.glob("*data*"))
    build_dataset(tmp_path / "data", [deck], [tmp_path], within=45)
    (sample,) = tmp_path.glob("data/train/*")
    np.testing.assert_allclose(np.load(sample)[4:], expected_crop((20.1, 125), field_centre=FIELD), atol=0.01)


def test_the_real_scan_is_reported_for_its_missing_bands(shared, tmp_path):
    with pytest.raises(InputError, match="lacks bands 7, 8, 15"):
        build_dataset(tmp_path / "data", [shared / "cyclone/jtwc/bwp2016.zip"], [shared / "cyclone/imagery"])


def test_crop_writes_what_there_is_and_fails_for_the_rest(tmp_path):
    scan = write_gridded(tmp_path, START, gridded(FIELD, bands=[7, 8, 13]))
    arguments = ["dataset", "crop", scan, "--lat", 20, "--lon", 125, "-o", tmp_path / "eye.npy"]
    result = run_cli(*arguments)
    assert result.returncode == 1 and "lacks band 15" in result.stderr
    assert "already exists" in run_cli(*arguments).stderr
    kelvin = np.load(tmp_path / "eye.npy")
    np.testing.assert_allclose(kelvin[:3], expected_crop(FIELD)[:3], atol=0.01)
    assert np.isnan(kelvin[3]).all()
