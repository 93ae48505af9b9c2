"""Clients' connections. A slow, silent or flooding one costs the others nothing."""

from __future__ import annotations

import asyncio
import logging
from contextlib import contextmanager
from typing import Any, Iterator

from aiohttp import web

from kanfif_edge.daemon.http.refusal import Refusal

log = logging.getLogger(__name__)
# aiohttp logs a traceback for each client that misbehaves. Our own failures go through `handle_error`.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL)

MAX_HEAD_BYTES = 1 << 16
MAX_PIPELINED = 64
_READ_BUFFER = 1 << 19  # aiohttp pauses a socket at twice this, which a sample of 0.8 MB stays under


class Connection(web.RequestHandler):
    """aiohttp's connection, with the limits that its release for Python 3.7 lacks."""

    def __init__(self, server: web.Server, everyone: set[Connection], limit: int, timeout: float) -> None:
        self._clock = loop = asyncio.get_running_loop()
        super().__init__(
            server,
            loop=loop,
            logger=_SILENT,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # it would inflate without a limit
            read_bufsize=_READ_BUFFER,
            keepalive_timeout=2 * timeout,
        )
        self._everyone, self._limit, self._timeout = everyone, limit, timeout
        self._deadline = self._clock.time() + timeout
        self._head_bytes, self._is_paused = 0, False
        self._latest_body: Any = None
        self.request: web.BaseRequest | None = None  # the one being handled

    def begin(self, request: web.BaseRequest | None) -> None:
        """Starts the client's time afresh: to send this request's body or, with None, its next request."""
        self.request = request
        self._deadline = self._clock.time() + self._timeout

    @property
    def waits_for_client(self) -> bool:
        return self.request is None or not (self._is_paused or self.request.content.is_eof())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Reads nothing from the client, and stops its time."""
        was_reading, left = self._socket.is_reading(), self._deadline - self._clock.time()
        self._is_paused = True
        self._socket.pause_reading()
        try:
            yield
        finally:
            self._is_paused, self._deadline = False, self._clock.time() + left
            if was_reading:
                self._socket.resume_reading()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket = transport
        self._timer = self._clock.call_at(self._deadline, self._check_deadline)
        self._everyone.add(self)
        if len(self._everyone) > self._limit:
            # Dropping the stalest, not the newest, keeps idle clients from locking out a health check.
            min((each for each in self._everyone if each.waits_for_client), key=lambda c: c._deadline).drop()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._timer.cancel()
        self._everyone.discard(self)
        super().connection_lost(exc)

    def drop(self) -> None:
        self._everyone.discard(self)
        self._socket.abort()

    def data_received(self, data: bytes) -> None:
        # aiohttp has no public view of its parsed requests, so pyproject.toml bounds its version.
        in_head = self._latest_body is None or self._latest_body.is_eof()
        queued = len(self._messages)
        super().data_received(data)
        if len(self._messages) > queued:
            self._latest_body, self._head_bytes = self._messages[-1][1], 0
        elif in_head:
            self._head_bytes += len(data)
        if self._head_bytes > MAX_HEAD_BYTES or len(self._messages) > MAX_PIPELINED:
            self.drop()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        # aiohttp would log and echo a malformed header, which may hold the token.
        if status < 500:
            refusal = Refusal(
                status, "The request is not valid HTTP, or a header is too long. Check the client."
            )
        else:
            log.error("An HTTP request failed: %r", exc)
            refusal = Refusal(status, "The daemon could not handle this request. See its log.")
        response = refusal.response()
        response.force_close()
        return response

    def _check_deadline(self) -> None:
        now = self._clock.time()
        if now >= self._deadline:
            if self.request is None:
                self.drop()
                return
            if self.waits_for_client:
                late = f"The body took over {self._timeout:g} s. Send it faster, or raise client_seconds."
                self.request.content.set_exception(Refusal(408, late))
            self._deadline = now + self._timeout
        self._timer = self._clock.call_at(self._deadline, self._check_deadline)
