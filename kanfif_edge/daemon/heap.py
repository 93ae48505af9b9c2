"""Keeps the daemon's resident memory near what it uses. Without glibc, these do nothing."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def steady_heap() -> None:
    """Reuses blocks of an image's size, whichever thread freed them, and returns larger ones at once."""
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Returns freed pages to the system, such as those that proving a model leaves."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
