"""Request bodies, received and decompressed within their limits."""

from __future__ import annotations

import asyncio
import traceback
import zlib
from types import TracebackType
from typing import Any

import numpy as np
from aiohttp import HttpVersion11, web

from kanfif_edge.daemon.http.budget import Budget, Share
from kanfif_edge.daemon.http.json_tensors import BYTES_PER_NUMBER
from kanfif_edge.daemon.http.protocol import HEADER_LENGTH
from kanfif_edge.daemon.http.refusal import Refusal

_INFLATED_SLICE = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_DECODED_PER_BYTE = BYTES_PER_NUMBER // 2  # a number in JSON takes a digit and a comma at least


class Body(Share):
    """One request's JSON and the binary tensors after it. Each byte is copied once, to where it stays."""

    def __init__(self, request: web.BaseRequest, budget: Budget) -> None:
        self.request, self._budget = request, budget
        self.text = bytearray()
        self._size = 0

    def __enter__(self) -> Body:
        self._budget.join(self)
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._budget.leave(self)
        if trace:  # its frames would keep the body in a cycle, and the collector does not count bytes
            traceback.clear_frames(trace)
            self.text, self._binary = bytearray(), np.empty(0, np.uint8)

    async def claim(self, size: int) -> None:
        """Takes memory for what the received JSON is decoded into."""
        self._check_size(self.held + size)
        self.need = min(self.need, self._size + _DECODED_PER_BYTE * len(self.text))
        size = min(size, self.need - self.held)  # JSON that asks for more is refused before it is decoded
        if not self._budget.take(self, size):
            await self._budget.wait(self, size)

    @property
    def binary(self) -> np.ndarray:
        return self._binary[: self._size - len(self.text)]

    async def receive(self) -> None:
        request, budget = self.request, self._budget
        limit, promised = budget.max_body_bytes, request.content_length
        self._check_size(promised or 0)
        inflater = _inflater(request.headers.get("Content-Encoding", "identity").lower())
        capacity = limit if inflater or promised is None else promised
        text_length = _text_length(request.headers.get(HEADER_LENGTH))
        self._text_length = text_length or capacity
        self.need = min(capacity + _DECODED_PER_BYTE * self._text_length, limit)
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
                continue
            if not budget.take(self, len(chunk)):
                await budget.wait(self, len(chunk))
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
            self._check_size(self._size + len(piece))
            if not self._budget.take(self, len(piece)):
                await self._budget.wait(self, len(piece))
            self._append(piece)
            if len(piece) < _INFLATED_SLICE:
                return
            chunk = inflater.unconsumed_tail
            await asyncio.sleep(0)

    def _append(self, chunk: bytes) -> None:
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
