"""What each path answers. None of them loads a model or reads a file that the client names."""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Awaitable, Callable

from aiohttp import web

from kanfif_edge import __version__
from kanfif_edge.daemon.config import MB
from kanfif_edge.daemon.http import markup, page
from kanfif_edge.daemon.http.body import Body
from kanfif_edge.daemon.http.budget import Budget
from kanfif_edge.daemon.http.metrics import CONTENT_TYPE, Metrics
from kanfif_edge.daemon.http.protocol import HEADER_LENGTH, RequestParser, describe_tensors, format_answer
from kanfif_edge.daemon.http.refusal import Refusal, busy, json_response
from kanfif_edge.daemon.service import Service

MODEL_VERSION = "1"  # an update keeps it, so that clients need not change; answers carry the model's hash

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]


class Routes:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics, self._config = service, metrics, service.config.http
        self._name = service.task.served_name
        self._parser = RequestParser(service.task, self._config.max_batch)
        self._budget = Budget(round(self._config.max_body_mb * MB), self._config.max_queue)
        self._journal_reader = ThreadPoolExecutor(1)
        self._table: dict[str, tuple[str, Handler]] = {
            "": ("GET", self._page),
            "/metrics": ("GET", self._prometheus),
            "/v2": ("GET", self._server),
            "/v2/health/live": ("GET", self._live),
            "/v2/health/ready": ("GET", self._ready),
        }
        for model in (f"/v2/models/{self._name}", f"/v2/models/{self._name}/versions/{MODEL_VERSION}"):
            self._table[model] = ("GET", self._model)
            self._table[f"{model}/ready"] = ("GET", self._ready)
            self._table[f"{model}/infer"] = ("POST", self._infer)

    def close(self) -> None:
        self._journal_reader.shutdown()

    def answer(self, request: web.BaseRequest) -> Awaitable[web.Response]:
        path = request.path.rstrip("/")
        if path not in self._table:
            raise Refusal(
                404,
                f"There is no {path!r:.100}. The model is {self._name}, version {MODEL_VERSION}; "
                f"see / for the status, /metrics, /v2 and /v2/models/{self._name}.",
            )
        method, handler = self._table[path]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise Refusal(405, f"{path or '/'} takes {method}, not {request.method:.20}.", {"Allow": method})
        return handler(request)

    async def _infer(self, request: web.BaseRequest) -> web.Response:
        started, metrics = time.perf_counter(), self._metrics
        self._check_queue()
        with Body(request, self._budget) as body:
            await body.receive()
            # Only a whole request takes a place, so that slow clients cannot fill the queue.
            self._check_queue()
            metrics.queued += 1
            try:
                asked = await self._parser.parse(body.text, body.binary, body.claim)
                prediction, model_hash, device = await self._service.infer(asked.inputs)
            finally:
                metrics.queued -= 1
        # A parameter cannot be a list.
        flags = ",".join(map(";".join, prediction.flags))
        members = {
            "model_name": self._name,
            "model_version": MODEL_VERSION,
            "parameters": {"flags": flags, "model_hash": model_hash, "device": device},
        }
        content, json_length = format_answer(asked, prediction, members)
        headers = {"Content-Type": "application/json"}
        if json_length:
            headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(json_length)}
        metrics.count_inference(len(prediction.flags), time.perf_counter() - started)
        return web.Response(body=content, headers=headers)

    def _check_queue(self) -> None:
        if self._metrics.queued >= self._config.max_queue:
            raise busy(f"The queue is at its limit of {self._config.max_queue} requests. Try again shortly.")

    async def _server(self, request: web.BaseRequest) -> web.Response:
        return json_response(
            {"name": "kanfif-edge", "version": __version__, "extensions": ["binary_tensor_data"]}
        )

    async def _model(self, request: web.BaseRequest) -> web.Response:
        return json_response(
            {
                "name": self._name,
                "versions": [MODEL_VERSION],
                "platform": "kanfif_edge_bundle",
                "inputs": describe_tensors(self._service.task, self._service.task.inputs),
                "outputs": describe_tensors(self._service.task, self._service.task.outputs),
            }
        )

    async def _live(self, request: web.BaseRequest) -> web.Response:
        return json_response({"live": True})

    async def _ready(self, request: web.BaseRequest) -> web.Response:
        status = self._service.status()
        if not status.ready:
            return json_response(
                {"ready": False, "error": " ".join(["Not ready.", *map(str, status.problems)])}, 503
            )
        return json_response({"name": self._name, "ready": True})

    async def _page(self, request: web.BaseRequest) -> web.Response:
        host = request.headers.get("Host", "HOST:PORT")
        html = await self._from_journal(page.render, f"http://{host}/v2/models/{self._name}/infer")
        return web.Response(body=html, headers=markup.HEADERS)

    async def _prometheus(self, request: web.BaseRequest) -> web.Response:
        text = await self._from_journal(self._metrics.render, self._budget.waiting)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    def _from_journal(self, render: Callable[..., bytes], *arguments: object) -> Awaitable[bytes]:
        view = page.View(self._service.status(), self._service.task, self._service.journal)
        return asyncio.get_running_loop().run_in_executor(self._journal_reader, render, view, *arguments)
