"""The memory that request bodies share, and the line in which they wait for it.

Bytes count once they arrive, so a promised length takes nothing. A body may take more only while all that it
could still need is free. The last one to take any can therefore always finish, and none wait on each other.
"""

from __future__ import annotations

import asyncio
from typing import Any

from aiohttp import web

from kanfif_edge.daemon.http.refusal import Refusal, busy

_SPARE = 0.1  # of the largest body, so that small requests pass one
_TICK_SECONDS = 0.2
_STALL_TICKS, _STALL_BYTES = 10, 1 << 14  # an upload has stalled if it brings less in that time


class Share:
    """One request's part of the budget."""

    request: web.BaseRequest
    need = held = 0  # the most that it may come to hold, and what it holds
    asked = 0  # while it waits
    turn: asyncio.Future[None] | None = None  # while it waits
    quiet_ticks = mark = 0  # how long its upload has stood near the `mark`-th byte


class Budget:
    def __init__(self, max_body_bytes: int, max_waiting: int) -> None:
        self.max_body_bytes, self._max_waiting = max_body_bytes, max_waiting
        self._total = self._free = max_body_bytes + round(max_body_bytes * _SPARE)
        self._shares: list[Share] = []  # oldest first
        self._timer: asyncio.TimerHandle | None = None
        self.waiting = 0

    def join(self, share: Share) -> None:
        self._shares.append(share)

    def leave(self, share: Share) -> None:
        self._shares.remove(share)
        self._free += share.held
        if self.waiting:
            self._give_turns()

    def take(self, share: Share, size: int) -> bool:
        """False if the share must `wait` for these bytes."""
        if share.need - share.held > self._free:
            return False
        if self.waiting and not share.held and self._would_delay_another(share):
            return False
        self._free -= size
        share.held += size
        return True

    async def wait(self, share: Share, size: int) -> None:
        """Returns once the bytes are taken. Meanwhile the rest of the body stays with its client."""
        if self.waiting >= self._max_waiting:
            raise busy(f"The queue is at its limit of {self._max_waiting} requests. Try again shortly.")
        loop = asyncio.get_running_loop()
        share.asked, share.turn = size, loop.create_future()
        self.waiting += 1
        self._timer = self._timer or loop.call_later(_TICK_SECONDS, self._tick)
        connection: Any = share.request.protocol
        try:
            with connection.paused():
                await share.turn
        finally:
            self.waiting -= 1
            share.turn, share.quiet_ticks = None, 0

    def _line(self) -> list[Share]:
        return [share for share in self._shares if share.turn and not share.turn.done()]

    def _would_delay_another(self, newcomer: Share) -> bool:
        """Whether the first in line would lack room beside it and the others that came later."""
        for first in self._line()[:1]:
            later = self._shares[self._shares.index(first) + 1 :]
            if newcomer in later:
                return first.need + newcomer.need + sum(share.held for share in later) > self._total
        return False

    def _give_turns(self) -> None:
        """Only to as many as can finish together, or the last of them would crowd out the first."""
        room = self._free
        for share in self._line():
            rest = share.need - share.held
            if share.turn and rest <= room and self.take(share, share.asked):
                room -= rest
                share.turn.set_result(None)

    def _tick(self) -> None:
        """Runs only while some request waits."""
        self._timer = None
        if self.waiting:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
            self._give_turns()  # one that was given its turn may not be using it
            self._end_stalled()

    def _end_stalled(self) -> None:
        """Refuses the stalled uploads that are in another request's way, largest first."""
        stalled = []
        for share in self._shares:
            content = share.request.content
            if share.turn or content.is_eof() or content.total_bytes - share.mark >= _STALL_BYTES:
                share.quiet_ticks, share.mark = 0, content.total_bytes
            else:
                share.quiet_ticks += 1
                stalled += [share] * (share.quiet_ticks >= _STALL_TICKS)
        line = self._line()
        wanted = max((share.need - share.held for share in line), default=0)
        room = self._total - sum(share.held for share in [*line, *stalled])
        for share in sorted(stalled, key=lambda share: -share.held):
            if wanted > room and share.held:
                room += share.held
                reason = (
                    "The body stalled while other requests waited for its memory. Send it without a pause."
                )
                share.request.content.set_exception(Refusal(408, reason))
