"""The last few inputs of each route, on which `update` compares a new model with the current one."""

from __future__ import annotations

import shutil
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, Mapping

import numpy as np

from kanfif_edge.daemon.config import MB, StorageConfig
from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npz
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.tasks.base import Arrays

ROUTES = ("inbox", "http")

# For each route. A sample that is over the usual bytes is kept alone.
_MOST_SAMPLES, _USUAL_BYTES, _LARGEST_SAMPLE, _QUOTA_SHARE = 64, 4 * MB, 16 * MB, 0.01


class _Allowance:
    """Lets `burst` things happen at once, and after that one every `seconds`."""

    def __init__(self, burst: int, seconds: float) -> None:
        self._slack, self._seconds, self._spent_until = (burst - 1) * seconds, seconds, 0.0

    def take(self) -> bool:
        now = monotonic()
        if self._spent_until - now > self._slack:
            return False
        self._spent_until = max(self._spent_until, now) + self._seconds
        return True


class RecentInputs:
    """Keeps inputs as they came, since each model scales them in its own way. Any thread may use it."""

    def __init__(self, folder: Path, storage: StorageConfig) -> None:
        self._folder, self._reserve = folder, storage.reserve_mb * MB
        self._most_bytes = min(_LARGEST_SAMPLE, int(storage.quota_mb * MB * _QUOTA_SHARE))
        self._unsaved: dict[str, list[Arrays]] = {}  # single samples, oldest first
        self._lock = threading.Lock()
        # Under load, copies would cost time and writes would wear the flash.
        self._copies = {route: _Allowance(_MOST_SAMPLES, 0.2) for route in ROUTES}
        self._writes = {route: _Allowance(12, 600) for route in ROUTES}

    def note(self, route: str, inputs: Mapping[str, Any]) -> None:
        """Copies some of a batch that the model has accepted, evenly spread over it."""
        if not self._copies[route].take():
            return
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        count = len(next(iter(arrays.values())))
        room = self._room(arrays) if count else 0
        rows = np.linspace(count - 1, 0, min(count, room)).round().astype(int)[::-1]
        samples = [{name: array[[row]] for name, array in arrays.items()} for row in rows]
        if samples:
            with self._lock:
                self._unsaved[route] = [*self._unsaved.get(route, ()), *samples][-room:]

    def save(self, at_once: bool = False) -> None:
        """Adds new samples to each route's file, if that is due and the disk has room. Call it often."""
        for route in list(self._unsaved):
            if not (at_once or self._writes[route].take()):
                continue
            with self._lock:
                new = self._unsaved.pop(route)
            old = [
                sample for sample in read_recent(self._folder, route) if _layout(sample) == _layout(new[-1])
            ]
            samples = [*old, *(each for each in new if _layout(each) == _layout(new[-1]))]
            samples = samples[-max(self._room(new[-1]), 1) :]
            arrays: dict[str, Any] = {
                f"input.{name}": np.concatenate([each[name] for each in samples]) for name in new[-1]
            }
            with suppress(OSError):
                if shutil.disk_usage(self._folder).free > self._reserve + 2 * self._most_bytes:
                    with atomic_file(_path(self._folder, route)) as draft, draft.open("wb") as stream:
                        np.savez(stream, **arrays)

    def _room(self, arrays: Arrays) -> int:
        """How many such samples a route keeps."""
        size = sum(array[:1].size * max(array.itemsize, 4) for array in arrays.values())
        return min(_MOST_SAMPLES, min(self._most_bytes, max(size, _USUAL_BYTES)) // max(size, 1))


def read_recent(folder: Path, route: str) -> list[Arrays]:
    """A route's saved samples, oldest first, each as a batch of one. A damaged file holds none."""
    try:
        arrays = read_npz(_path(folder, route), 4 * _LARGEST_SAMPLE)
    except (InputError, OSError):
        return []
    count = min(map(len, arrays.values()), default=0)
    return [
        {name.partition(".")[2]: array[row : row + 1] for name, array in arrays.items()}
        for row in range(count)
    ]


def _layout(sample: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in sample.items()}


def _path(folder: Path, route: str) -> Path:
    return folder / f"recent.{route}.npz"
