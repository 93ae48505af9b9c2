"""Splits, the catalog, and `dataset synth` and `check`."""

import json
import shutil
from datetime import datetime, timedelta

import h5py
import pytest

from kanfif_edge.datasets.tornado import synthesize
from kanfif_edge.datasets.tornado.folder import Sample, hold_out, list_files
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.tornado.netcdf import Header
from tests.commands import invoke


@pytest.fixture
def folder(tmp_path):
    for name in ("train/2013/a.nc", "train/2022/b.nc", "test/2013/c.nc"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    return tmp_path


def test_without_a_catalog_the_folders_give_the_split(folder):
    assert list_files(folder).splits == {
        "train": ["train/2013/a.nc", "train/2022/b.nc"],
        "test": ["test/2013/c.nc"],
    }


@pytest.mark.parametrize(
    "catalog",
    [
        "filename,type\ntrain/2013/a.nc,train\ntrain/2022/b.nc,test\ntrain/2014/gone.nc,train\n",
        "filename;type\na.nc;train\nb.nc;test\ngone.nc;test",
        "\ufeffTorNet\r\n\r\n, Type ,FILENAME\r\n0,Train,a.nc\r\n"
        ',,\r\n1,TEST ,"train\\2022\\b.nc"\r\n2,train,gone.nc',
    ],
)
def test_the_catalog_comes_before_the_folders(folder, catalog):
    (folder / "catalog.csv").write_bytes(catalog.encode())
    listing = list_files(folder)
    assert listing.splits == {"train": ["train/2013/a.nc"], "test": ["test/2013/c.nc", "train/2022/b.nc"]}
    assert listing.absent == 1


@pytest.mark.parametrize(
    ("catalog", "message"),
    [
        (b"file,split\na.nc,train", "no column called filename, type"),
        (b"filename,type\na.nc,trian", "line 2, column type: it is 'trian'"),
        (b"filename,type\na.nc,train\nx/a.nc,test", "both train and test"),
        ("filename,type".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_catalog_is_refused(folder, catalog, message):
    (folder / "catalog.csv").write_bytes(catalog)
    with pytest.raises(InputError, match=message):
        list_files(folder)


def test_an_evenings_storms_stay_on_one_side_of_the_validation_split():
    samples = [
        Sample(
            str(day), Header("KOAX", datetime(2020, 4, 1, 22) + timedelta(day, hours=hour), hour == 0, None)
        )
        for day in range(40)
        for hour in range(5)
    ]
    train, valid = hold_out(samples, 0.2)
    assert (len(train), len(valid)) == (160, 40)
    assert not {sample.source for sample in train} & {sample.source for sample in valid}
    with pytest.raises(InputError, match="two days or more"):
        hold_out(samples[:5], 0.2)


def test_synth_repeats_with_its_seed_and_overwrites_nothing(tmp_path):
    def content(name, seed):
        synthesize(tmp_path / name, 1, seed)
        return next((tmp_path / name).rglob("*.nc")).read_bytes()

    assert content("a", 0) == content("b", 0) != content("c", 1)
    with pytest.raises(InputError, match="already exists"):
        content("a", 1)


def test_check_counts_the_splits_and_names_each_fault(radar_scenes, tmp_path):
    data = shutil.copytree(radar_scenes, tmp_path / "data")
    relabelled, damaged, leaked, gone = sorted(data.glob("train/*/NUL*"))[:4]
    with h5py.File(relabelled, "a") as file:
        file.attrs["ef_number"] = 0.0
    damaged.write_text("not netCDF")
    shutil.copy(leaked, data / "test/2013")
    gone.unlink()
    result = invoke("dataset", "check", data, "--json")
    found = json.loads(result.stdout)
    assert result.returncode == 1
    assert found["splits"] == {"test": {"samples": 6, "tornadic": 2}, "train": {"samples": 22, "tornadic": 9}}
    assert (found["relabelled"], found["absent"], found["synthetic"]) == (1, 1, True)
    assert damaged.name in found["problems"][0]
    assert leaked.name in found["problems"][1]
