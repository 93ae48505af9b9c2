"""Moves or removes a file once its effects are durable. One that cannot be moved holds up no other."""

from __future__ import annotations

import errno
from contextlib import suppress
from typing import Mapping

from kanfif_edge.daemon.inbox.quota import Quota
from kanfif_edge.daemon.inbox.watch import Arrival, Fate
from kanfif_edge.daemon.state import remove
from kanfif_edge.daemon.status import Health

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Filing:
    def __init__(self, quota: Quota, health: Health) -> None:
        self._quota, self._health = quota, health

    def is_waiting(self, arrival: Arrival) -> bool:
        return arrival.path.parent == self._quota.waiting.folder

    def make_room(self, fates: Mapping[Arrival, Fate]) -> None:
        """Trims recent/ for the files bound there. Removals are slow, so best while the worker is busy."""
        recent, limit = self._quota.recent, self._quota.recent_limit
        coming = {fate.kept: arrival.size for arrival, fate in fates.items() if fate.kept and not fate.held}
        size = sum(size for name, size in coming.items() if name not in recent.sizes and size <= limit)
        with suppress(OSError):
            recent.trim(limit - size)

    def carry_out(self, arrival: Arrival, fate: Fate) -> bool:
        """Moves or removes the file as `fate` says, and tells whether it has left its folder."""
        quota, is_waiting = self._quota, self.is_waiting(arrival)
        if not arrival.is_unchanged() or (is_waiting and fate.held == arrival.name):
            return False
        if not is_waiting and (fate.held or (fate.reason and not arrival.is_link)):
            if arrival.size_on_disk > quota.waiting_limit:
                cause = fate.reason or "It lacks its history."
                arrival.leave(f"The quota has no room to keep it. {cause}", "Remove it from the inbox.", fate)
                return False
            quota.require(arrival.size_on_disk)
        try:
            self._move(arrival, fate)
        except OSError as error:
            if error.errno in _DISK_FAULTS:
                raise
            remedy = "Check its permissions and the folders'; the daemon keeps trying."
            arrival.leave(f"It cannot be moved: {error.strerror}.", remedy, fate)
            return False
        arrival.obstacle = None
        if is_waiting:
            quota.waiting.discard(arrival.name)
        else:
            self._health.count("inbox_files")
        return True

    def _move(self, arrival: Arrival, fate: Fate) -> None:
        quota = self._quota
        if fate.reason:
            quota.quarantine.admit(arrival.path, fate.reason)
            self._health.count("quarantined_files")
        elif fate.held:
            quota.waiting.move_in(arrival.path, fate.held)
        else:
            if fate.kept and arrival.size <= quota.recent_limit:
                self.make_room({arrival: fate})
                with suppress(OSError):
                    return quota.recent.move_in(arrival.path, fate.kept)
            remove(arrival.path)
        return None
