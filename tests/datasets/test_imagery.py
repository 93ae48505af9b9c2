from datetime import datetime

import numpy as np
import pytest

from kanfif_edge.datasets.imagery import crop_storm
from kanfif_edge.errors import InputError
from tests.datasets.satellite_files import expected_crop, gridded, write_agri, write_gridded, write_hsd

pytest.importorskip("satpy", reason="needs the imagery extra")

TIME = datetime(2021, 4, 16, 6)
CENTRE = (20.0, 125.0)


def test_the_real_eye_of_nepartak_is_at_the_centre(shared):
    crop = crop_storm([shared / "cyclone/imagery"], 19.75, 127.88)
    assert (crop.missing_bands, crop.missing_pixels) == ((7, 8, 15), 0)
    assert np.isnan(crop.kelvin[[0, 1, 3]]).all()
    inner = crop.kelvin[2, 53:103, 53:103]
    assert np.hypot(*(np.array(np.unravel_index(inner.argmax(), inner.shape)) - 24.5)) <= 2
    assert inner.max() > 270 and inner.min() < 200


def test_himawari_segments_packed_or_not(tmp_path):
    for band in (7, 8, 13, 15):
        write_hsd(tmp_path / f"B{band}", TIME, band, CENTRE, segments=(3, 4), packed=band == 13)
    crop = crop_storm([tmp_path], *CENTRE)
    assert not crop.fault
    np.testing.assert_allclose(crop.kelvin, expected_crop(CENTRE), atol=0.05)


def test_a_missing_segment_is_missing_pixels(tmp_path):
    write_hsd(tmp_path, TIME, 13, CENTRE, segments=(2, 3, 5))
    crop = crop_storm([tmp_path], *CENTRE)
    assert crop.fault == f"lacks bands 7, 8, 15 and {crop.missing_pixels:,} pixels of the crop"
    assert np.isfinite(crop.kelvin[2, 0]).all() and np.isnan(crop.kelvin[2, -1]).all()


@pytest.mark.parametrize("satellite", "AB")
def test_each_fy4_satellite_gives_the_same_wavelengths(tmp_path, satellite):
    crop = crop_storm([write_agri(tmp_path, TIME, satellite, CENTRE)], *CENTRE)
    np.testing.assert_allclose(crop.kelvin, expected_crop(CENTRE, (3.72, 6.25, 10.8, 12.0)), atol=0.05)


def test_fy4_fill_values_and_absent_channels(tmp_path):
    crop = crop_storm([write_agri(tmp_path, TIME, "B", CENTRE, holes=True)], *CENTRE)
    assert 4 * 16 <= crop.missing_pixels <= 4 * 64
    assert (
        crop_storm([write_agri(tmp_path, TIME, "B", CENTRE, without=[14])], *CENTRE).fault == "lacks band 15"
    )


@pytest.mark.parametrize(
    ("lons", "arrange"),
    [
        (np.arange(170, 190, 0.1), lambda grid: grid),
        (np.arange(-180, 180, 0.25), lambda grid: grid.sortby("latitude")),
        (np.r_[170:180:0.1, -180:-170:0.1], lambda grid: grid.transpose()),
        (np.arange(170, 190, 0.1), lambda grid: grid.rename(latitude="lat", longitude="lon", tbb_07="B07")),
        (np.arange(170, 190, 0.1), lambda grid: grid.expand_dims(time=[TIME])),
    ],
)
def test_grids_of_any_order_across_the_date_line(tmp_path, lons, arrange):
    centre = (-15.03, -179.02)
    write_gridded(tmp_path, TIME, arrange(gridded(centre, lons=lons)))
    np.testing.assert_allclose(crop_storm([tmp_path], *centre).kelvin, expected_crop(centre), atol=0.01)


def test_a_grid_is_never_extended_or_filled(tmp_path):
    grid = gridded(CENTRE, lons=np.r_[115:123.01:0.1, 124:127.01:0.1])
    grid["tbb_13"].loc[{"latitude": 20, "longitude": 126}] = np.nan
    kelvin = crop_storm([write_gridded(tmp_path, TIME, grid)], *CENTRE).kelvin
    lons = 125 + np.linspace(-3.875, 3.875, 156)
    assert (np.isnan(kelvin[0]) == ((lons > 127) | ((lons > 123) & (lons < 124)))).all()
    assert np.isnan(kelvin[2]).sum() - np.isnan(kelvin[0]).sum() == 16


def test_unusable_files_name_their_cause(tmp_path):
    def refused(path, cause):
        with pytest.raises(InputError, match=cause):
            crop_storm([path], *CENTRE)

    celsius = gridded(CENTRE)
    celsius["tbb_08"].attrs["units"] = "degC"
    refused(write_gridded(tmp_path, TIME, celsius), "tbb_08 is in 'degC'")
    refused(write_gridded(tmp_path, TIME, gridded(CENTRE, bands=())), "none of tbb_07")
    refused(write_gridded(tmp_path, TIME, gridded(CENTRE)).rename(tmp_path / "storm.nc"), "no time")
    (tmp_path / "storm.nc").write_text("<html>")
    refused(tmp_path / "storm.nc", "as netCDF")
    write_hsd(tmp_path / "hsd", TIME, 13, CENTRE, segments=[4])
    (segment,) = (tmp_path / "hsd").iterdir()
    segment.write_bytes(segment.read_bytes()[:3000])
    refused(segment, "Cannot read the scan of HS_H08")
    refused(segment.rename(tmp_path / "b13.dat"), "original names")
