"""Each kind of file gives the crop that satpy and the CGMS formulas give."""

import pickle
import shutil
from datetime import datetime, timedelta

import h5py
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from kanfif_edge.errors import InputError
from kanfif_edge.scans.finding import find_scans
from tests.datasets.satellite_files import expected_crop, gridded, write_agri, write_gridded, write_hsd

satpy = pytest.importorskip("satpy", reason="needs the imagery extra")
xarray = pytest.importorskip("xarray")

TIME = datetime(2021, 4, 16, 6)
CENTRE = (20.0, 125.0)


def ripples(lat, lon):
    """Steep enough that a twentieth of a pixel shows."""
    return 240 + 25 * np.sin(6 * lat) + 25 * np.cos(7 * lon)


def cropped(path, centre=CENTRE):
    (scan,), problems = find_scans([path])
    assert not problems
    with pickle.loads(pickle.dumps(scan)).open() as opened:
        return opened.crop(centre, 156)[0], opened.time_at(centre)


def satpys_crop(channel, centre):
    offsets = np.linspace(-3.875, 3.875, 156)
    points = np.meshgrid(centre[1] + offsets, centre[0] - offsets)
    columns, rows = channel.attrs["area"].get_array_coordinates_from_lonlat(*points)
    return map_coordinates(channel.to_numpy(), [rows, columns], order=1)


@pytest.fixture(scope="module", params=[("A", "C12"), ("B", "C13")])
def agri(request, tmp_path_factory):
    """A file, and satpy's reading of it."""
    satellite, channel = request.param
    path = write_agri(tmp_path_factory.mktemp("agri"), TIME, satellite, CENTRE, scene=ripples)
    scene = satpy.Scene(filenames=[str(path)], reader=f"agri_fy4{satellite.lower()}_l1")
    scene.load([channel])
    return path, scene, scene[channel]


def test_agri_crops_are_satpys(agri):
    path, _, channel = agri
    np.testing.assert_allclose(cropped(path)[0], satpys_crop(channel, CENTRE), atol=0.01)


@pytest.mark.filterwarnings("ignore")
def test_the_cf_file_that_satpy_writes_gives_the_same_crop_and_time(agri, tmp_path):
    path, scene, channel = agri
    scene.save_datasets(writer="cf", filename=str(tmp_path / "scan.nc"), include_lonlats=False)
    kelvin, time = cropped(tmp_path / "scan.nc")
    np.testing.assert_allclose(kelvin, satpys_crop(channel, CENTRE), atol=0.01)
    assert time == cropped(path)[1]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_laid_out_as_goes_products_are(agri, tmp_path, format):
    """Angles in radians, packed values, the other sweep axis, and here also south first."""
    from pyresample.geometry import AreaDefinition

    view = {"proj": "geos", "h": 35786023, "lon_0": 105, "sweep": "x", "ellps": "GRS80"}
    area = AreaDefinition("", "", "", view, 300, 300, (1.4e6, 1.5e6, 2.6e6, 2.7e6))
    lon, lat = area.get_lonlats()
    x, y = (axis / view["h"] for axis in area.get_proj_vectors())
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 200, "_FillValue": -1}
    marks = {"units": "K", "grid_mapping": "view", "standard_name": "toa_brightness_temperature"}
    mapping = {key: value for key, value in area.crs.to_cf().items() if key != "crs_wkt"}
    dataset = xarray.Dataset(
        {
            "CMI": xarray.Variable(("y", "x"), ripples(lat, lon) + 20, marks, packing),
            "view": ((), 0, mapping),
        },
        {"x": ("x", x, {"units": "rad"}), "y": ("y", y, {"units": "rad"}), "band_wavelength": 10.33},
        {"time_coverage_start": "2021-04-16T06:00:20.7Z", "time_coverage_end": "2021-04-16T06:10:20.7Z"},
    )
    dataset.isel(y=slice(None, None, -1)).to_netcdf(tmp_path / "a.nc", format=format)
    kelvin, time = cropped(tmp_path / "a.nc")
    np.testing.assert_allclose(kelvin, satpys_crop(dataset["CMI"].assign_attrs(area=area), CENTRE), atol=0.02)
    _, row = area.get_array_coordinates_from_lonlat(125, 20)
    assert (time - TIME).total_seconds() == pytest.approx(20 + 600 * (row + 0.5) / 300, abs=1)
    dataset.assign_coords(band_wavelength=7.3).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match="none of tbb_07"):
        cropped(tmp_path / "a.nc")


def test_the_real_himawari_crop_is_satpys(shared):
    (path,) = (shared / "cyclone/imagery").glob("HS_*")
    scene = satpy.Scene(filenames=[str(path)], reader="ahi_hsd")
    scene.load(["B13"])
    kelvin, time = cropped(path, (19.75, 127.88))
    np.testing.assert_allclose(kelvin, satpys_crop(scene["B13"], (19.75, 127.88)), atol=0.01)
    times = scene["B13"].attrs["time_parameters"]
    assert times["observation_start_time"] < time < times["observation_end_time"]


def test_a_lines_own_time_is_used_where_it_is_sound(tmp_path):
    path = write_agri(tmp_path, TIME, "B", CENTRE)
    steady = cropped(path)[1]
    assert timedelta(seconds=110) < steady - TIME < timedelta(seconds=125)  # the storm is half-way down
    for stamp, time in ((20210416060305250, TIME + timedelta(seconds=185)), (9999, steady)):
        with h5py.File(path, "a") as file:
            file.require_dataset("NOMObs/NOMObsTime", (300, 2), "i8")[...] = stamp
        assert cropped(path)[1] == time


def test_only_the_pixels_under_the_storm_are_read(tmp_path, monkeypatch):
    centre = (-15.0, 179.0)
    path = write_gridded(tmp_path, TIME, gridded(centre, np.arange(-30, 0, 0.25), np.arange(-180, 180, 0.25)))
    read, sizes = h5py.Dataset.__getitem__, []

    def counted(dataset, *index, **options):
        values = read(dataset, *index, **options)
        sizes.extend([(dataset.name, values.size)] * (dataset.ndim == 2))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    np.testing.assert_allclose(cropped(path, centre)[0], expected_crop(centre)[2], atol=0.01)
    assert {name for name, _ in sizes} == {"/tbb_13"} and sum(size for _, size in sizes) < 40 * 40


def test_any_name_of_an_agri_file_will_do_and_no_file_is_passed_over_in_silence(tmp_path, caplog):
    first, second, third = (write_agri(tmp_path, TIME + timedelta(hours=n), "A", CENTRE) for n in range(3))
    first.rename(tmp_path / f"Z_SATE_C_BAWX_20210416061500_P_{first.name}")
    second.rename(tmp_path / second.name.lower())
    shutil.copy(third, tmp_path / "scan.HDF.gz")
    third.write_bytes(third.read_bytes()[:50000])
    h5py.File(tmp_path / "angles.HDF", "w").close()
    write_hsd(tmp_path / "hsd", TIME, 13, CENTRE, segments=[1])
    (segment,) = (tmp_path / "hsd").iterdir()
    segment.rename(segment.with_name(segment.name.replace("B13", "B03")))
    scans, problems = find_scans([tmp_path])
    assert [scan.time.hour for scan in scans] == [6, 7]
    assert [(problem.path, "cut short" in problem.reason) for problem in problems] == [(third, True)]
    assert all(name in caplog.text for name in ("scan.HDF.gz", "angles.HDF", "_B03_"))


def test_any_damage_to_a_file_is_explained(tmp_path):
    rng = np.random.default_rng(0)
    files = (
        write_agri(tmp_path, TIME, "B", CENTRE, without=range(7, 13)),
        write_gridded(tmp_path, TIME, gridded(CENTRE)),
    )
    for path in files:
        whole = path.read_bytes()
        for cut in rng.integers(0, len(whole), 10):
            path.write_bytes(whole[:cut])
            with pytest.raises(InputError, match="Copy it again"):
                cropped(path)
