"""A new dataset's folder, which appears whole and never replaces anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file, atomic_folder
from kanfif_edge.tasks.description import DESCRIPTION, Description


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
