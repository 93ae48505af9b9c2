"""Sample names, observation files and the windows that they form."""

import json
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge import InputError
from kanfif_edge.datasets.upgrade import upgrade_dataset
from kanfif_edge.tasks.base import Item
from kanfif_edge.tasks.cyclone.observation import (
    Observation,
    format_name,
    parse_name,
    read_image,
    read_observation,
)
from kanfif_edge.tasks.cyclone.ranges import read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from kanfif_edge.tasks.cyclone.windows import chosen_ranges, scan_windows
from tests.support import RANGES, pictures, write_storm

quick = settings(max_examples=200, derandomize=True, deadline=None)
numbers = st.integers(-(10**7), 10**7).map(lambda number: number / 10**4)


def outcomes(folder):
    """For each file, its window's times since naming, or whether it was rejected."""
    entries = list(scan_windows(folder).entries)
    return {
        entry.source: entry.read()["track"][0, :, 2].tolist() if isinstance(entry, Item) else entry.rejected
        for entry in entries
    }


def test_a_name_is_read_field_by_field():
    name = "-12.75_-161.3_42.0_-1_981.0_73.0_35.0_nan_1_NOT_NAMED 2_2024020309_rotate_90.npy"
    labels = {"wind_kt": 73, "rmw_nmi": 35, "category": 1}
    assert parse_name(name) == (
        "NOT_NAMED 2",
        datetime(2024, 2, 3, 9),
        (-12.75, -161.3, 42, -1, 981),
        labels,
        "rotate_90",
    )


@quick
@given(
    storm=st.text("AZaz09 _-.é台", min_size=1, max_size=20),
    time=st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
    track=st.tuples(*[numbers] * 5),
    labels=st.dictionaries(st.sampled_from(["wind_kt", "rmw_nmi", "r34_nmi", "category"]), numbers),
    rotation=st.sampled_from(["", "rotate90", "rotated_180"]),
)
def test_names_round_trip(storm, time, track, labels, rotation):
    observation = Observation(storm, time.replace(minute=0, second=0, microsecond=0), track, labels, rotation)
    assert parse_name(format_name(observation)) == observation


@quick
@given(st.lists(st.sampled_from(["1", "2.5", "", "x", "2021041609", "2021139909", "rotate"]), max_size=13))
def test_any_name_parses_or_is_explained(fields):
    try:
        assert len(parse_name("_".join(fields) + ".npy").track) == 5
    except InputError as error:
        assert "Rename" in str(error)


def test_windows_need_three_consecutive_observations(tmp_path):
    paths = write_storm(tmp_path, count=9)
    paths.pop(4).unlink()
    paths.pop(4).unlink()
    (tmp_path / f"._{paths[0].name}").write_bytes(b"resource fork")
    expected = [False, False, [0, 3, 6], [3, 6, 9], True, True, [18, 21, 24]]
    assert outcomes(tmp_path) == {path.name: outcome for path, outcome in zip(paths, expected)}
    assert outcomes(paths[3]) == {paths[3].name: [3, 6, 9]}


def test_recurring_names_and_rotations_are_separate_series(tmp_path):
    paths = [*write_storm(tmp_path, "GONI", 3, datetime(2015, 8, 1)), *write_storm(tmp_path, "GONI", 3)]
    for path in paths[:3]:
        shutil.copy(path, path.with_name(f"{path.stem}_rotate90.npy"))
    entries = list(scan_windows(tmp_path).entries)
    assert [(entry.key[1][:4], entry.flags) for entry in entries if isinstance(entry, Item)] == [
        ("2015", ()),
        ("2021", ()),
        ("2015", ("rotate90",)),
    ]
    assert not any(entry.rejected for entry in entries if not isinstance(entry, Item))


def test_a_bad_track_or_a_repeat_never_enters_a_window(tmp_path):
    paths = write_storm(tmp_path, count=7)
    in_pa = paths[0].rename(paths[0].with_name(paths[0].name.replace("990.0", "99000.0")))
    repeat = shutil.copy(paths[4], paths[4].with_name("2" + paths[4].name[1:]))
    result = outcomes(tmp_path)
    windows = {entry.source: entry for entry in scan_windows(tmp_path).entries if isinstance(entry, Item)}
    assert {name: item.flags for name, item in windows.items()} == {
        paths[3].name: (),
        paths[5].name: ("history_bridged",),
        paths[6].name: ("history_bridged",),
    }
    assert windows[paths[5].name].read()["track"][0, 1].tolist() == [11, 133, 12, 1, 982]
    assert result[in_pa.name] is result[repeat.name] is result[paths[4].name] is True


def write_live(folder, sightings):
    """Writes an observation at each (hours, longitude); returns their names."""
    for hours, lon in sightings:
        time = str(datetime(2021, 4, 16) + timedelta(hours=hours))
        track = [15, lon, hours, 1, 990 - hours]
        np.savez(folder / f"{hours}.npz", storm="A", time=time, track=track, image=pictures()[0])
    return [f"{hours}.npz" for hours, _ in sightings]


def test_history_is_the_nearest_observation_within_the_tolerance(tmp_path):
    hours = [0, 2.75, 3.125, 5.875, 9.0625]
    names = write_live(tmp_path, [(each, 130) for each in hours])
    expected = [False, False, False, [0, 2.75, 5.875], [3.125, 5.875, 9.0625]]
    assert outcomes(tmp_path) == dict(zip(names, expected))


def test_one_missed_slot_is_bridged_across_the_date_line(tmp_path):
    write_live(tmp_path, [(0, 179), (3.5, -179.25), (6, -178)])
    *_, item = scan_windows(tmp_path).entries
    assert item.flags == ("history_bridged",)
    assert item.read()["track"][0, 1].tolist() == [15, 180.5, 3, 1, 987]


def test_namesakes_share_no_history(tmp_path):
    write_live(tmp_path, [(0, 130), (3, 130), (6, 172), (9, 172), (12, 172)])
    entries = {entry.source: entry for entry in scan_windows(tmp_path).entries}
    assert [name for name, entry in entries.items() if isinstance(entry, Item)] == ["12.npz"]
    assert entries["6.npz"].rejected and "4,504 km away" in entries["6.npz"].reason


def test_other_files_in_a_folder_are_named(tmp_path, caplog):
    write_storm(tmp_path / "inner", count=1)
    (path,) = write_storm(tmp_path, count=1)
    path.with_name("late.npy.gz").touch()
    assert scan_windows(tmp_path).total == 1
    assert "'inner', 'late.npy.gz'" in caplog.text


@pytest.mark.parametrize(
    "time",
    [
        "2021-04-16T06:00:00Z",
        "2021-04-16 14:00+08:00",
        "2021041606",
        2021041606,
        np.datetime64("2021-04-16T06", "ns"),
    ],
)
def test_an_unlabelled_archive_is_an_observation(time, tmp_path):
    write_storm(tmp_path, "台风 A", count=2)
    np.savez(
        tmp_path / "new.npz",
        storm="台风 A",
        time=time,
        track=[11, 134, 6, 1, 980],
        image=np.zeros((8, 156, 156)),
    )
    assert read_observation(tmp_path / "new.npz").time == datetime(2021, 4, 16, 6)
    assert outcomes(tmp_path)["new.npz"] == [0, 3, 6]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:9999]), "cut short"),
        (lambda path: np.save(path, np.array([{}]), allow_pickle=True), "not a plain NumPy file"),
        (lambda path: np.save(path, np.zeros((156, 156, 8))), "channels first"),
        (lambda path: np.save(path, np.zeros(1 << 20)), "over the limit"),
    ],
)
def test_a_bad_image_file_is_explained(write, message, tmp_path):
    (path,) = write_storm(tmp_path, count=1)
    write(path)
    with pytest.raises(InputError, match=message):
        read_image(path)


def test_ranges_from_a_folder_follow_the_authors_rule(tmp_path):
    write_storm(tmp_path, count=4)
    ranges = chosen_ranges(None, tmp_path)
    assert [(span.min, span.max) for span in (ranges.t, ranges.pressure, ranges.lon)] == [
        (0, 9),
        (984, 990),
        (86.27, 193.7),
    ]


def test_a_file_scaled_by_other_limits_is_refused_until_its_dataset_is_upgraded(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    *_, last = write_storm(old / "test", count=3)
    description = {"task": "cyclone", "synthetic": True, "kelvin": [[200, 300]] * 4}
    (old / "dataset.json").write_text(json.dumps(description))
    same, other, unknown = (
        CycloneTask(read_ranges({**RANGES, "kelvin": limits}))
        for limits in (description["kelvin"], [[150, 350]] * 4, None)
    )

    def fed(task, path):
        *_, item = task.scan(path).entries
        return task.encode(item.read())[0][1][0]

    for path in (old, old / "test", last):
        with pytest.raises(InputError, match="dataset upgrade"):
            fed(other, path)
    assert upgrade_dataset(old, new) == 3
    loose = shutil.copytree(new / "test", tmp_path / "loose")
    for path in (new, loose):
        np.testing.assert_allclose(fed(other, path), (200 + 100 * np.load(last) - 150) / 200, atol=1e-6)
    for task, path in ((same, old), (same, new), (same, loose), (unknown, old), (unknown, new)):
        np.testing.assert_allclose(fed(task, path), np.load(last), atol=1e-6)
    assert list(unknown.scan(new).entries)[-1].flags == ("kelvin_limits_assumed",)
