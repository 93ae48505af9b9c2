"""Files and folders that appear whole or not at all, and survive a power cut once they have."""

from __future__ import annotations

import os
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from kanfif_edge.errors import InputError


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _hidden_sibling(path: Path, role: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.{role}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    path = path.resolve()
    draft = _hidden_sibling(path, "draft")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        if draft.exists():
            draft.unlink()


def require_swappable(path: Path) -> None:
    """A mount point cannot be renamed, and the user's shell would be left in a replaced current folder."""
    if path.exists() and (path.samefile(".") or path.resolve().is_mount()):
        raise InputError(
            f"{path} is the current folder or a mount point, which cannot be replaced. "
            "Name a new folder inside it."
        )


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which replaces `path` if the block succeeds."""
    path = path.resolve()
    require_swappable(path)
    draft, previous = _hidden_sibling(path, "draft"), _hidden_sibling(path, "previous")
    draft.mkdir()
    try:
        yield draft
        for entry in [*draft.rglob("*"), draft]:
            sync(entry)
        if path.exists():
            path.rename(previous)
        draft.rename(path)
        sync(path.parent)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
