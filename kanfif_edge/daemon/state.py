"""The state folder's layout, and the locks that keep it to one daemon and one update."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from kanfif_edge.errors import InputError

INBOX = "inbox"
WAITING = "waiting"
QUARANTINE = "quarantine"
RECENT = "recent"
MODELS = "models"
CHOICE = "choice"
ADDRESS = "daemon.json"
DAEMON_LOCK = "daemon.lock"
UPDATE_LOCK = "update.lock"

_PRUNED = (WAITING, QUARANTINE, RECENT, MODELS)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """A POSIX lock: the kernel frees it when this process dies, and workers do not inherit it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        try:
            os.lockf(descriptor, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise InputError(refusal) from None
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Never ask about a lock that this process holds: closing the file would free it."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True
    finally:
        os.close(descriptor)
    return False


def create_state(state: Path, inbox: Path | None, bundle: Path) -> Path:
    """Makes the folders, and returns the inbox."""
    inbox = inbox or state / INBOX
    whole, part = state.resolve(), inbox.resolve()
    if part in (whole, bundle.resolve()) or {part, *part.parents} & {whole / name for name in _PRUNED}:
        raise InputError(f"The daemon needs the files in {inbox}. Give the inbox a folder of its own.")
    # The daemon prunes these folders, so it must not adopt someone else's.
    foreign = [name for name in _PRUNED if (state / name).exists()]
    if foreign and not (state / DAEMON_LOCK).exists() and not (state / MODELS / CHOICE).exists():
        raise InputError(f"{state} already holds {foreign[0]}, and is not a state folder. Name an empty one.")
    for folder in (state, inbox):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(inbox, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"This user cannot take files out of {inbox}. Change its permissions.")
    return inbox


def is_in_state(path: Path, state: Path) -> bool:
    """Whether a file there would be among the daemon's own, which it moves and removes."""
    whole, place = state.resolve(), path.resolve()
    own = {whole / name for name in (INBOX, *_PRUNED)}
    return place.parent == whole or not own.isdisjoint(place.parents)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_blocks * 512
    except OSError:
        return 0


def require_owner(state: Path) -> None:
    """Files that another user left in the state folder would be beyond the daemon's power to repair."""
    with suppress(FileNotFoundError):
        owner = (state / DAEMON_LOCK).stat().st_uid
        if owner != os.geteuid():
            raise InputError(f"The daemon of {state} runs as another user. Use `sudo -u '#{owner}'`.")
