"""dataset.json: what a dataset's files cannot say about themselves."""

from __future__ import annotations

from pathlib import Path
from typing import List, Optional

from kanfif_edge.files.settings import Versioned, read_json
from kanfif_edge.tasks.cyclone.ranges import Range

DESCRIPTION = "dataset.json"
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Description(Versioned):
    task: str
    synthetic: bool
    kelvin: Optional[List[Range]] = None  # the temperatures that 0 and 1 stand for, in each band


def split_named(folder_name: str) -> str | None:
    return _SPLIT_FOLDERS.get(folder_name.lower())


def read_description(folder: Path) -> Description | None:
    """The description of the dataset that `folder` is, or in one of whose splits it lies."""
    folder = folder.resolve()
    roots = [level.parent for level in [folder, *folder.parents][:3] if split_named(level.name)]
    for level in [folder, *roots]:
        if (level / DESCRIPTION).is_file():
            return read_json(level / DESCRIPTION, Description)
    return None
