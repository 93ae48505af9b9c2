"""Listening, and the course of one request."""

from __future__ import annotations

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Any, AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kanfif_edge.daemon.http.access import Gate, is_browser
from kanfif_edge.daemon.http.connection import Connection
from kanfif_edge.daemon.http.metrics import Metrics
from kanfif_edge.daemon.http.refusal import Refusal, busy
from kanfif_edge.daemon.http.routes import Routes
from kanfif_edge.daemon.service import Service
from kanfif_edge.errors import InputError, KanfifError

_UPLOAD_GRACE_SECONDS = 5  # at a stop, for bodies that are still arriving


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[int]:
    """Yields the port. On leaving, it stops listening and answers the requests under way."""
    server = _Server(service)
    host, port = service.config.http.host, service.config.http.port
    try:
        listener = await asyncio.get_running_loop().create_server(server.connect, host, port)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such address"
        raise InputError(f"Cannot listen on {host}:{port}: {reason}. Choose another port or host.") from None
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        listener.close()
        await server.drain()


class _Server:
    def __init__(self, service: Service) -> None:
        self._config = service.config.http
        self._gate = Gate(self._config.token)
        self._metrics = Metrics()
        self._routes = Routes(service, self._metrics)
        self._aiohttp = web.Server(self._handle)
        self._connections: set[Connection] = set()
        self._draining = False

    def connect(self) -> Connection:
        limit, seconds = self._config.max_connections, self._config.client_seconds
        return Connection(self._aiohttp, self._connections, limit, seconds)

    async def drain(self) -> None:
        self._draining = True
        clock = asyncio.get_running_loop().time
        deadline = clock() + _UPLOAD_GRACE_SECONDS
        while self._connections:
            await asyncio.sleep(0.02)  # first, so that requests already in a socket are read
            for connection in list(self._connections):
                if connection.waits_for_client and clock() > deadline:
                    connection.drop()
                elif connection.request is None:
                    connection.force_close()  # once its last answer has been sent
        self._routes.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection: Any = request.protocol
        connection.begin(request)
        try:
            self._gate.check(request)
            response = await self._routes.answer(request)
        except Refusal as refusal:
            response = refusal.page() if is_browser(request) else refusal.response()
        except InputError as error:
            response = Refusal(400, str(error)).response()
        except KanfifError as error:
            response = busy(str(error)).response()
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
            response = Refusal(400, "The body is cut short or wrongly framed. Send it again.").response()
        finally:
            connection.begin(None)
        if self._draining or not request.content.is_eof():
            response.force_close()
        self._metrics.count_response(response.status)
        return response
