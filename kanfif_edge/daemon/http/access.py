"""Who may ask: holders of the token or, without one, programs on this machine but not the web's pages."""

from __future__ import annotations

import base64
import hmac
import re

from aiohttp import web

from kanfif_edge.daemon.http.refusal import Refusal

# A page can point its own domain at 127.0.0.1, but cannot own an address or `localhost`.
_LOCAL_HOST = re.compile(
    r"(\d+\.\d+\.\d+\.\d+|\[[0-9a-f:.]+\]|([\w-]+\.)*localhost\.?)(:\d*)?", re.IGNORECASE
)


class Gate:
    def __init__(self, token: str | None) -> None:
        self._token = token.encode() if token else None

    def check(self, request: web.BaseRequest) -> None:
        headers = request.headers
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise Refusal(403, "Pages from other sites may not call this daemon. Call it from a program.")
        if self._token is None:
            if host and not _LOCAL_HOST.fullmatch(host):
                raise Refusal(403, "Without a token, Host must be localhost or an IP address. Use one.")
        elif not hmac.compare_digest(_offered_token(headers.get("Authorization", "")), self._token):
            # Browsers cannot send a bearer token, but on this challenge they ask for a password.
            raise Refusal(
                401,
                "The token is missing or wrong. Send `Authorization: Bearer TOKEN`; in a browser, "
                "reload, and give it as the password with any name. It is KANFIF_EDGE_TOKEN, or `token` "
                "under [http] in the daemon's configuration.",
                {"WWW-Authenticate": f'{"Basic" if _takes_html(request) else "Bearer"} realm="kanfif-edge"'},
            )


def is_browser(request: web.BaseRequest) -> bool:
    """Whether a person is opening a page. Some libraries accept HTML too, but not on the protocol's paths."""
    return _takes_html(request) and not request.path.startswith("/v2")


def _takes_html(request: web.BaseRequest) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _offered_token(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode(errors="replace").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
