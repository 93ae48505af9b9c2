"""The daemon and the operating system: sleep that a stop interrupts, systemd's notifications, the heap."""

from __future__ import annotations

import ctypes
import logging
import os
import select
import socket
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's; without it, the heap is left alone

_log = logging.getLogger(__name__)


class StopSignal:
    def __init__(self) -> None:
        self.is_set = False
        self._heard, self._sent = os.pipe()

    def set(self) -> None:
        self.is_set = True
        os.write(self._sent, b".")

    def sleep(self, seconds: float) -> None:
        """Ends early on `set`. Event.wait would not do: before Python 3.11 it follows the wall clock."""
        select.select([self._heard], [], [], seconds)


class Notifier:
    """systemd's notification protocol: one datagram for each message. Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no worker can speak for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6

    def send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            _log.warning("Cannot notify systemd: %s.", error.strerror)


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
