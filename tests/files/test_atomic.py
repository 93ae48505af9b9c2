import os
import subprocess
import sys

import pytest

from kanfif_edge.files.atomic import atomic_file, atomic_folder

KILLED = """
import os, pathlib
from kanfif_edge.files.atomic import atomic_file, atomic_folder
with atomic_file(pathlib.Path("a")) as file, atomic_folder(pathlib.Path("b")) as folder:
    file.touch(), (folder / "half").touch()
    os._exit(9)
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("name", ["台" * 85, "x" * 255, os.fsdecode(b"\xff" * 200)])
def test_any_name_that_the_disk_takes_can_be_written(tmp_path, name):
    with atomic_file(tmp_path / name) as draft:
        draft.write_text("whole")
    assert names(tmp_path) == [name]


def test_a_killed_writers_drafts_go_and_a_live_ones_stay(tmp_path):
    with atomic_file(tmp_path / "live") as live:
        live.write_text("kept")
        assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == 9
        assert len(list(tmp_path.glob(".*.draft"))) == 3
        with atomic_folder(tmp_path / "next"):
            pass
    assert names(tmp_path) == ["live", "next"] and (tmp_path / "live").read_text() == "kept"


def test_a_folder_that_a_kill_left_aside_comes_back_unless_it_was_replaced(tmp_path):
    for name in (".lost.0123abcd.previous/old", ".done.0123abcd.previous/old", "done/new"):
        (tmp_path / name).mkdir(parents=True)
    with atomic_folder(tmp_path / "next"):
        pass
    assert names(tmp_path) == ["done", "lost", "next"]
    assert (names(tmp_path / "done"), names(tmp_path / "lost")) == (["new"], ["old"])
