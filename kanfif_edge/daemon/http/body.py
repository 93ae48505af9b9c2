"""Request bodies, received and decompressed within their limits."""

from __future__ import annotations

import asyncio
import traceback
import zlib
from types import TracebackType
from typing import Any

import numpy as np
from aiohttp import HttpVersion11, web

from kanfif_edge.daemon.http.protocol import HEADER_LENGTH
from kanfif_edge.daemon.http.refusal import Refusal, busy

_INFLATED_SLICE = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Budget:
    """Memory for the bodies in hand. Bytes count once they arrive, so a promised length takes nothing."""

    def __init__(self, max_body_bytes: int) -> None:
        self.max_body_bytes = self.free = max_body_bytes


class Body:
    """One request's JSON and the binary tensors after it. Each byte is copied once, to where it stays."""

    def __init__(self, budget: Budget) -> None:
        self.text = bytearray()
        self._budget = budget
        self._size = self._claimed = 0

    def __enter__(self) -> Body:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._budget.free += self._claimed
        if trace:  # its frames would keep the body in a cycle, and the collector does not count bytes
            traceback.clear_frames(trace)
            self.text, self._binary = bytearray(), np.empty(0, np.uint8)

    def claim(self, size: int) -> None:
        """Takes memory from the budget, for the body's bytes or for what they are decoded into."""
        self._check_size(self._claimed + size)
        if size > self._budget.free:
            raise busy(
                "The memory for request bodies is at its limit. Try again, with fewer requests at once."
            )
        self._budget.free -= size
        self._claimed += size

    @property
    def binary(self) -> np.ndarray:
        return self._binary[: self._size - len(self.text)]

    async def receive(self, request: web.BaseRequest) -> None:
        limit, promised = self._budget.max_body_bytes, request.content_length
        self._check_size(promised or 0)
        inflater = _inflater(request.headers.get("Content-Encoding", "identity").lower())
        capacity = limit if inflater or promised is None else promised
        text_length = _text_length(request.headers.get(HEADER_LENGTH))
        self._text_length = text_length or capacity
        # Pages are taken when written.
        self._binary = np.empty(max(capacity - self._text_length, 0), np.uint8)
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        received = 0
        while not request.content.at_eof():
            chunk, _ = await request.content.readchunk()  # readany would join the chunks
            received += len(chunk)
            self._check_size(received)
            if inflater:
                await self._inflate(inflater, chunk)
            else:
                self._append(chunk)
        if inflater and not inflater.eof:
            raise Refusal(400, "The compressed body is cut short. Send all of it.")
        if text_length > self._size:
            raise Refusal(
                400, f"{HEADER_LENGTH} is past the body's {self._size:,} bytes. Give the JSON's length."
            )

    async def _inflate(self, inflater: Any, chunk: bytes) -> None:
        while True:
            try:
                piece = inflater.decompress(chunk, _INFLATED_SLICE)
            except zlib.error as error:
                raise Refusal(
                    400, f"The body cannot be decompressed ({error}). Check Content-Encoding."
                ) from None
            if inflater.unused_data:
                raise Refusal(400, "Bytes follow the compressed body. Compress all of it as one stream.")
            self._append(piece)
            if len(piece) < _INFLATED_SLICE:
                return
            chunk = inflater.unconsumed_tail
            await asyncio.sleep(0)

    def _append(self, chunk: bytes) -> None:
        self.claim(len(chunk))
        view = memoryview(chunk)
        for_text = self._text_length - len(self.text)
        if for_text:
            self.text += view[:for_text]
            view = view[for_text:]
        self._size += len(chunk)
        if view:
            end = self._size - self._text_length
            self._binary.data[end - len(view) : end] = view

    def _check_size(self, size: int) -> None:
        if size > self._budget.max_body_bytes:
            raise Refusal(
                413,
                f"The body is over the limit of {self._budget.max_body_bytes:,} bytes, "
                "as sent or decoded. Send fewer samples or binary tensors, or raise max_body_mb.",
            )


def _inflater(encoding: str) -> Any:
    if encoding == "identity":
        return None
    if encoding not in ("gzip", "deflate"):
        raise Refusal(415, f"Content-Encoding is {encoding!r:.60}. Use gzip, deflate or none.")
    return zlib.decompressobj(_GZIP_OR_ZLIB)


def _text_length(header: str | None) -> int:
    """0 if the whole body is JSON."""
    if header is None:
        return 0
    if not (header.isascii() and header.isdigit() and len(header) < 19 and int(header)):
        raise Refusal(400, f"{HEADER_LENGTH} is {header!r:.60}. Give the JSON's length in bytes.")
    return int(header)
