"""Wakes an idle inbox when a file comes. Polling still finds what inotify cannot see, as on NFS."""

from __future__ import annotations

import ctypes
import os
import select
from pathlib import Path

_CLOSED_AFTER_WRITING, _MOVED_IN = 0x08, 0x80


class Bell:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)  # -1 if none is left

    def watch(self, folder: Path) -> None:
        """Call it again whenever the folder may have been made anew."""
        self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _CLOSED_AFTER_WRITING | _MOVED_IN)

    def wait(self, seconds: float) -> bool:
        """Whether a file has come since the last call, or comes within `seconds`."""
        rung, _, _ = select.select([self._descriptor] * (self._descriptor >= 0), [], [], seconds)
        return bool(rung and os.read(self._descriptor, 1 << 16))
