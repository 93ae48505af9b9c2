"""Requests that are turned away."""

from __future__ import annotations

import json
from http import HTTPStatus
from typing import Mapping

from aiohttp import web

from kanfif_edge.daemon.http.markup import HEADERS, document, escaped


class Refusal(Exception):
    """The message names the cause and the remedy."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    def response(self) -> web.Response:
        return json_response({"error": str(self)}, self.status, self.headers)

    def page(self) -> web.Response:
        title = f"kanfif-edge: {self.status} {HTTPStatus(self.status).phrase}"
        body = document(title, f"<h1>{title}</h1><p>{escaped(self)}</p>")
        return web.Response(body=body, status=self.status, headers={**HEADERS, **(self.headers or {})})


def busy(message: str) -> Refusal:
    return Refusal(503, message, {"Retry-After": "1"})


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = json.dumps(content).encode()
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
