import shutil
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge.datasets.output import write_description
from kanfif_edge.datasets.splits import StormKey, assign_splits, read_splits
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.description import Description, read_description
from tests.support import write_storm


def storms_in(years):
    return [
        StormKey(datetime(year, 1, 1) + timedelta(days=rank), f"S{rank}") for rank, year in enumerate(years)
    ]


@pytest.mark.parametrize(
    ("years", "held_out"),
    [
        ([*range(2015, 2023)] * 5, {2021, 2022}),
        ([2007, *range(2015, 2025)] * 5, {2021, 2022, 2023, 2024}),
        ([*range(2000, 2008)] * 5, {2006, 2007}),
        ([*range(2020, 2024)] * 5, {2023}),
    ],
)
def test_the_latest_years_are_held_out(years, held_out):
    for storm, split in assign_splits(storms_in(years)).items():
        assert (split != "train") == (storm.start.year in held_out)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(2010, 2025), min_size=3, max_size=60))
def test_any_three_storms_fill_every_split_and_training_comes_first(years):
    splits = [split for _, split in sorted(assign_splits(storms_in(years)).items())]
    assert set(splits) == {"train", "val", "test"}
    assert "train" not in splits[splits.index("val") :]


def test_a_flat_folder_keeps_storms_whole_and_namesakes_apart(tmp_path):
    starts = [("GONI", datetime(2015, 8, 1)), ("EVE", datetime(2020, 12, 31, 15))]
    for name, start in [*starts, ("GONI", datetime(2021, 8, 1)), ("LAST", datetime(2022, 8, 1))]:
        for path in write_storm(tmp_path, name, 4, start):
            shutil.copy(path, path.with_stem(path.stem + "_rotate90"))
    splits = read_splits(tmp_path)
    seen = [sorted({(item.key[0], item.key[1][:4]) for item in items}) for items in splits[:3]]
    assert seen == [
        [("EVE", "2020"), ("EVE", "2021"), ("GONI", "2015")],
        [("GONI", "2021")],
        [("LAST", "2022")],
    ]
    assert [len(items) for items in splits[:3]] == [8, 2, 2]


def test_folders_are_kept_and_validation_comes_from_training(tmp_path):
    write_storm(tmp_path / "Test", "OLD", 3, datetime(2010, 1, 1))
    for year in (2015, 2016, 2017):
        write_storm(tmp_path / "train", f"Y{year}", 3, datetime(year, 1, 1))
    names = [[item.key[0] for item in items] for items in read_splits(tmp_path)[:3]]
    assert names == [["Y2015"], ["Y2016", "Y2017"], ["OLD"]]


def test_a_gap_is_no_fault_but_a_fill_value_is(tmp_path):
    paths = write_storm(tmp_path, count=8)
    paths[3].unlink()
    paths[7].rename(paths[7].with_name(paths[7].name.replace("_20.0_", "_-999.0_")))
    splits = read_splits(tmp_path)
    assert len(splits.train) == 2
    assert [entry.reason[:19] for entry in splits.skipped if entry.rejected] == ["Its rmw_nmi of -999"]


def test_a_description_covers_its_splits_and_nothing_else(tmp_path):
    root = tmp_path / "data"
    description = Description(task="cyclone", synthetic=True)
    write_description(root, description)
    assert read_description(root) == read_description(root / "valid/2021") == description
    assert read_description(root / "mine") is None
    with pytest.raises(InputError, match="is not a dataset, but"):
        read_splits(tmp_path)
    (root / "dataset.json").write_text('{"format_version": 2, "novel": 1}')
    with pytest.raises(InputError, match="upgrade kanfif-edge"):
        read_description(root)


def test_a_storm_in_two_splits_stays_only_in_the_later(tmp_path):
    for split, names in {"train": "ABC", "val": "BDE", "test": "CD"}.items():
        for name in names:
            write_storm(tmp_path / split, name, 3, datetime(2015, 8, len(split)))
    splits = read_splits(tmp_path)
    assert ["".join(item.key[0] for item in items) for items in splits[:3]] == ["A", "BE", "CD"]
    assert sorted(entry.source[0] for entry in splits.skipped if entry.rejected) == ["B", "C", "D"]
