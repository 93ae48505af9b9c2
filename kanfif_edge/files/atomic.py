"""Files and folders that appear whole or not at all, and survive a power cut once they have."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from kanfif_edge.errors import InputError

_STEM_BYTES = 100  # of the 255 that a name may have
_LEFTOVER = re.compile(r"(\..*\.[0-9a-f]{8})\.(?:draft|lock|previous)", re.DOTALL)
_CROWD = 1000
_crowded: set[Path] = set()  # folders that are too long to list at every write, and were swept once


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(path: Path) -> Iterator[str]:
    """Yields the stem of a writer's hidden files beside `path`, whose lock lasts until it ends or dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent not in _crowded:
        remove_drafts(path.parent)
    name = os.fsdecode(os.fsencode(path.name)[:_STEM_BYTES].decode(errors="ignore").encode())
    while True:
        stem = str(path.with_name(f".{name}.{uuid.uuid4().hex[:8]}"))
        lock = Path(f"{stem}.lock")
        with lock.open("xb") as held:
            with suppress(OSError):  # where there are no locks, nothing is swept either
                fcntl.flock(held, fcntl.LOCK_EX)
            if not lock.exists():  # swept before it was locked
                continue
            try:
                yield stem
            finally:
                with suppress(OSError):
                    lock.unlink()
            return


def remove_drafts(folder: Path) -> None:
    """Clears up after writers that were killed in `folder`. Those still at work are left alone."""
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (paths are slow to make)
        if len(names) > _CROWD:
            _crowded.add(folder)
        for stem in {match[1] for match in map(_LEFTOVER.fullmatch, names) if match}:
            with suppress(OSError), (folder / f"{stem}.lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _clear(folder, stem)


def _clear(folder: Path, stem: str) -> None:
    draft, previous, target = folder / f"{stem}.draft", folder / f"{stem}.previous", folder / stem[1:-9]
    if previous.exists() and not target.exists():  # killed between two renames, so this is the only copy
        previous.rename(target)
    for leftover in (previous, draft):
        shutil.rmtree(leftover, ignore_errors=True)
    for file in (draft, folder / f"{stem}.lock"):
        with suppress(FileNotFoundError):
            file.unlink()


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    path = path.resolve()
    with _claimed(path) as stem:
        draft = Path(f"{stem}.draft")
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
    with _claimed(path) as stem:
        draft, previous = Path(f"{stem}.draft"), Path(f"{stem}.previous")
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
