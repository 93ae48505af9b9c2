"""dataset.json: what a dataset's files cannot say about themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import model_validator

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file, atomic_folder
from kanfif_edge.files.settings import Settings, read_json
from kanfif_edge.tasks.cyclone.ranges import Range

FORMAT_VERSION = 1
DESCRIPTION = "dataset.json"
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Description(Settings):
    format_version: int = FORMAT_VERSION
    task: str
    synthetic: bool
    kelvin: list[Range] | None = None  # the temperatures that 0 and 1 stand for, in each band

    @model_validator(mode="before")
    @classmethod
    def _is_not_newer(cls, content: Any) -> Any:
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"format version {version} is newer than {FORMAT_VERSION}; upgrade kanfif-edge")
        return content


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


def write_description(folder: Path, description: Description) -> None:
    with atomic_file(folder / DESCRIPTION) as draft:
        draft.write_text(description.model_dump_json(indent=1) + "\n", encoding="utf-8")


def require_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is not empty. Choose a new output folder, or remove it.")


@contextmanager
def new_dataset(out: Path, description: Description) -> Iterator[Path]:
    """Yields a folder to fill, which appears as `out` if the block succeeds."""
    require_unused(out)
    with atomic_folder(out) as draft:
        yield draft
        write_description(draft, description)
        require_unused(out)
