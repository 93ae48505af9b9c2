"""The reader and the synthetic writer, against the netCDF4 library."""

import gzip
import shutil
import zlib
from datetime import datetime

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from kanfif_edge.datasets.tornado import write_scene
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Item, Skipped
from kanfif_edge.tasks.tornado.netcdf import read_header
from kanfif_edge.tasks.tornado.task import TornadoTask

TASK = TornadoTask()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "a.nc", True, 3, datetime(2019, 2, 23, 23, 5))


@pytest.fixture
def scene(original, tmp_path):
    return shutil.copyfile(original, tmp_path / "a.nc")


def entry(path):
    (only,) = TASK.scan(path).entries
    return only


def reason_against(path):
    found = entry(path)
    if isinstance(found, Skipped):
        return found.reason
    with pytest.raises(InputError) as refusal:
        found.read()
    return str(refusal.value)


def encoded(inputs):
    return TASK.encode(inputs)[0][0]


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        assert file["VEL"].dimensions == ("time", "azimuth", "range", "sweep")
        return {name: file[name][-1:] if file[name].ndim > 1 else file[name][:][None] for name in TASK.inputs}


def test_the_real_file(shared):
    path = shared / "tornet/retagged.nc"
    item = entry(path)
    assert item.key == ("retagged.nc", "KOAX", "2013-10-04T22:02:00Z")
    assert item.labels == {"alert": 1}  # an EF2, though this copy's frame labels are 0
    expected = by_netcdf4(path)
    for name, values in item.read().items():
        np.testing.assert_array_equal(values, np.ma.filled(expected[name].astype(float), -999))
    (radar,), flags = TASK.encode(item.read())
    assert flags == [()]
    no_echo = expected["DBZ"].mask[0, ..., 0]
    assert (expected["ZDR"][0, ..., 0][no_echo] == -8).all()
    assert (radar[0, 8][no_echo] == 0).all()
    np.testing.assert_array_equal(radar[0, 12], expected["range_folded_mask"][0].max(-1))


def test_a_synthetic_file_is_netcdf_and_its_masked_arrays_are_inputs(scene):
    item = entry(scene)
    assert (item.key, item.labels) == (("a.nc", "SYNT", "2019-02-23T23:05:00Z"), {"alert": 1})
    np.testing.assert_array_equal(encoded(item.read()), encoded(by_netcdf4(scene)))


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0},
        {"dtype": "float64", "_FillValue": np.nan},
        {"dtype": "int16", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -32768},
        {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -32768, "zlib": True},
        {"zlib": True, "shuffle": False},
        {"zlib": True, "chunksizes": (2, 60, 240, 1)},
        {"zlib": True, "fletcher32": True},
    ],
)
def test_a_file_saved_again_by_xarray_reads_the_same(scene, tmp_path, encoding):
    with xarray.open_dataset(scene) as dataset:
        newest = dataset.isel(time=[-2, -1]).drop_encoding()
        newest.to_netcdf(tmp_path / "b.NC", encoding={"VEL": encoding, "DBZ": encoding})
    again = entry(tmp_path / "b.NC")
    assert again.key[1:] == entry(scene).key[1:]
    np.testing.assert_array_equal(encoded(again.read()), encoded(entry(scene).read()))


@pytest.mark.parametrize("frames_a_chunk", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_the_last_frame_is_found_in_any_chunk(scene, frames_a_chunk, dtype):
    values = np.random.default_rng(0).normal(size=(4, 120, 240, 2)).astype(dtype)
    with h5py.File(scene, "a") as file:
        del file["KDP"]
        chunks = (frames_a_chunk, 120, 240, 2)
        file.create_dataset("KDP", data=values, chunks=chunks, shuffle=True, compression=1)
    np.testing.assert_array_equal(entry(scene).read()["KDP"], values[-1:].astype(np.float32))


@pytest.mark.parametrize(
    "change", [lambda whole: whole[:-4], lambda whole: whole * 100], ids=["short", "long"]
)
@pytest.mark.parametrize("cut", [None, -2])
def test_a_chunk_of_another_size_is_refused(scene, change, cut):
    with h5py.File(scene, "a") as file:
        file["KDP"].id.write_direct_chunk((3, 0, 0, 0), zlib.compress(change(bytes(230_400)), 1)[:cut])
    assert "KDP does not end where it should" in reason_against(scene)


@pytest.mark.parametrize("written", [None, 9.969209968386869e36], ids=["unwritten", "netCDF's own fill"])
def test_gates_with_no_value_are_missing(scene, written):
    with h5py.File(scene, "a") as file:
        del file["VEL"]
        packing = {"chunks": (1, 120, 240, 2), "shuffle": True, "compression": 1, "fillvalue": -999}
        file.create_dataset("VEL", (4, 120, 240, 2), "f4", **packing).attrs["_FillValue"] = np.float32(-999)
        if written:
            file["VEL"][3] = written
    assert TASK.encode(entry(scene).read())[1] == [("no_VEL",)]


def test_without_an_ef_number_the_last_frame_gives_the_label(scene):
    with h5py.File(scene, "a") as file:
        del file.attrs["ef_number"]
        file["frame_labels"][:] = [1, 1, 1, 0]
    assert entry(scene).labels == {"alert": 0}
    with h5py.File(scene, "a") as file:
        del file["frame_labels"]
    assert entry(scene).labels == {}


@pytest.mark.parametrize(
    ("name", "replacement", "reason"),
    [
        ("KDP", None, "does not hold the variable KDP"),
        ("KDP", np.zeros((4, 240, 120, 2)), "must be (4, 120, 240, 2)"),
        ("time", np.arange(65.0), "between 1 and 64"),
        ("time", np.arange(4.0)[::-1], "oldest first"),
        ("time", np.arange(4) * 1e30, "not a date"),
        ("time", np.array([b"a"] * 4), "as numbers"),
    ],
)
def test_a_file_in_another_layout_is_refused_with_the_reason(scene, name, replacement, reason):
    with h5py.File(scene, "a") as file:
        del file[name]
        if replacement is not None:
            file[name] = replacement
    assert reason in reason_against(scene)


def test_a_variable_kept_in_another_file_is_not_followed(scene, original):
    with h5py.File(scene, "a") as file:
        del file["VEL"]
        file["VEL"] = h5py.ExternalLink(original, "VEL")
    assert "does not hold the variable VEL" in reason_against(scene)


def test_damage_is_reported_file_by_file(scene, tmp_path):
    content = scene.read_bytes()
    (tmp_path / "cut.nc").write_bytes(content[:-5000])
    (tmp_path / "empty.nc").touch()
    with h5py.File(scene) as file:
        start = file["VEL"].id.get_chunk_info(3).byte_offset
    (tmp_path / "inside.nc").write_bytes(content[:start] + bytes(500) + content[start + 500 :])
    good, cut, empty, inside = TASK.scan(tmp_path).entries
    assert isinstance(good, Item)
    assert all(isinstance(each, Skipped) and "damaged" in each.reason for each in (cut, empty))
    with pytest.raises(InputError, match=r"inside\.nc is cut short, damaged"):
        inside.read()


def test_other_radar_formats_are_told_what_they_are(tmp_path):
    (tmp_path / "level2").write_bytes(b"AR2V0006.123" + bytes(100))
    (tmp_path / "classic.nc").write_bytes(b"CDF\x01 Conventions CF/Radial")
    with h5py.File(tmp_path / "radial.nc", "w") as file:
        file["time"], file["sweep_start_ray_index"], file["DBZ"] = np.arange(720), [0], np.zeros((720, 9))
    (tmp_path / "old.gz").write_bytes(gzip.compress((tmp_path / "level2").read_bytes()))
    kinds = {"level2": "NEXRAD", "old.gz": "NEXRAD", "classic.nc": "CfRadial", "radial.nc": "CfRadial"}
    for name, kind in kinds.items():
        with pytest.raises(InputError, match=f"{kind}.*not a TorNet sample"):
            read_header(tmp_path / name)
