import asyncio
import http.client
import json
import socket
import threading
from concurrent.futures import Future

import pytest

from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.http.server import serving
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.service import Answer, Service
from kanfif_edge.daemon.status import Status
from kanfif_edge.tasks.tensor.task import TensorTask
from tests.journals import MODEL_HASH, record

DOUBLING = TensorTask({"x": (2,)}, {"output": (2,)})
HEALTHY = Status(True, [], MODEL_HASH, False, "cpu", False, True, 60, 5, 0, 0, 0, 9, 99, None, None, {})


class StagedService(Service):
    """The real HTTP server, in a thread, over a model that doubles its input when `released` is set."""

    def __init__(self, state, task, results, http):
        self.config, self.task = Config(http={"port": 0, **http}), task
        self.journal = Journal(record(state, results, task))
        self.health, self.failure, self.calls = HEALTHY, None, 0
        self.released, self.stopping, started = threading.Event(), threading.Event(), Future()
        self.released.set()
        self.thread = threading.Thread(target=asyncio.run, args=(self._serve(started),))
        self.thread.start()
        self.port = started.result(60)

    async def _serve(self, started):
        async with serving(self) as port:
            started.set_result(port)
            await asyncio.to_thread(self.stopping.wait)

    async def infer(self, inputs):
        self.calls += 1
        while not self.released.is_set():
            await asyncio.sleep(0.01)
        if self.failure:
            raise self.failure
        (x,), flags = self.task.encode(inputs)
        return Answer(self.task.decode([2 * x], flags), MODEL_HASH, "cpu")

    def status(self):
        return self.health

    def connect(self, first_bytes=b""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        client.sendall(first_bytes)
        return client

    def ask(self, path="/v2/models/kan/infer", body=None, headers=None):
        """The response, with its `content` read and, if that is JSON, parsed."""
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        client.request("GET" if body is None else "POST", path, body, headers or {})
        response = client.getresponse()
        response.content = response.read()
        client.close()
        if response.headers["Content-Type"] == "application/json":
            response.content = json.loads(response.content)
        return response


@pytest.fixture
def stage(tmp_path_factory):
    """Starts StagedServices, with options from the `[http]` table."""
    services = []

    def start(task=DOUBLING, results=(), **http):
        services.append(StagedService(tmp_path_factory.mktemp("staged"), task, results, http))
        return services[-1]

    yield start
    for service in services:
        service.released.set()
        service.stopping.set()
        service.thread.join()
