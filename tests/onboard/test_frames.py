"""Tables of frames as people fill them in."""

import numpy as np
import pytest

from kanfif_edge import InputError
from kanfif_edge.tasks.onboard.frames import list_frames, resampled
from kanfif_edge.tasks.onboard.task import OnboardSettings, OnboardTask
from tests.frames import storm_rows, write_rows


def lats_of(table, bulletins=None):
    return [item.read()["lat"][0] for item in OnboardTask(OnboardSettings()).scan(table, bulletins).entries]


def test_a_storm_keeps_its_hemisphere_from_when_it_is_known(tmp_path, caplog):
    rows = storm_rows(tmp_path, winds=[50] * 3, hours=100) + storm_rows(tmp_path, "BETA", [50])
    said = write_rows(tmp_path / "b.csv", [{"storm": "ALPHA", "time": rows[0]["time"], "lat": -12}])
    assert lats_of(write_rows(tmp_path / "f.csv", rows), said) == [-12, -12, -12, 0]
    assert "gives no wind_kt" in caplog.text
    rows[1]["lat"] = -15
    assert lats_of(write_rows(tmp_path / "f.csv", rows)) == [0, -15, -15, 0]
    assert "2 frame(s) have no latitude" in caplog.text


def test_a_row_pasted_twice_counts_once_and_a_letter_is_no_sign(tmp_path):
    rows = storm_rows(tmp_path, winds=[50, 60])
    rows[1]["lat"] = "15S"
    frames, (fault,) = list_frames(write_rows(tmp_path / "f.csv", [rows[0], *rows]))
    assert [frame.source for frame in frames] == [rows[0]["file"]] and "-15" in fault.reason


def test_a_coarse_picture_is_refused():
    assert resampled(np.ones((1, 100, 100), np.float32), 10, 97, 0.06).shape == (1, 97, 97)
    with pytest.raises(InputError, match="too coarse"):
        resampled(np.ones((1, 64, 64), np.float32), 10, 97, 0.06)


def test_a_folder_of_pictures_needs_a_table(tmp_path):
    (tmp_path / "storm.png").touch()
    with pytest.raises(InputError, match="List it in a CSV"):
        list_frames(tmp_path)
