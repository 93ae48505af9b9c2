"""Runs the daemon on the chip through two kills, by its documented command line and HTTP alone."""

from __future__ import annotations

import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError
from kanfif_edge.measure.samples import acceptable_reference
from kanfif_edge.qualify.children import KANFIF_EDGE, Children, TimedOut
from kanfif_edge.tasks.agreement import compare, misses

_POLL_SECONDS = 0.1


def drill_daemon(bundle: Bundle, device: str, children: Children, seconds: float) -> str:
    """Returns what happened. Raises DeviceError unless it answers rightly before and after each kill."""
    state = Path(tempfile.mkdtemp(prefix="state-", dir=children.folder))
    command = [*KANFIF_EDGE, "serve", bundle.path, "--state", state, "--device", device, "--port", 0]
    client = _Client(bundle, state, children, time.monotonic() + seconds)
    with children.started(command) as daemon:
        first = client.await_answer(daemon, "at its start")
        for worker in _children_of(daemon.pid):
            children.pids.append(worker)
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
        healed = client.await_answer(daemon, "after its worker was killed")
    with children.started(command) as daemon:  # the first ended with SIGKILL
        restarted = client.await_answer(daemon, "after it was killed and started again")
        daemon.terminate()
        try:
            status = daemon.wait(max(0, client.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise TimedOut("The daemon did not stop on SIGTERM.") from None
    if status:
        raise DeviceError(f"The daemon did not stop cleanly. {children.last_words(status)}")
    return (
        f"Right answers {first:.1f} s after its start, {healed:.1f} s after its worker was killed, "
        f"and {restarted:.1f} s after it was killed itself."
    )


class _Client:
    """Asks for the bundle's first known answer."""

    def __init__(self, bundle: Bundle, state: Path, children: Children, deadline: float) -> None:
        self._bundle, self._state, self._children, self.deadline = bundle, state, children, deadline
        inputs, self._expected, _ = acceptable_reference(bundle, 1)
        arrays = {name: array.astype("<f4") for name, array in inputs.items()}
        tensors = [
            {"name": name, "shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
            for name, x in arrays.items()
        ]
        head = json.dumps({"inputs": tensors}).encode()
        self._headers = {"Inference-Header-Content-Length": str(len(head))}
        self._body = b"".join([head, *(array.tobytes() for array in arrays.values())])

    def await_answer(self, daemon: subprocess.Popen, when: str) -> float:
        """Returns the seconds that it took."""
        start, obstacle = time.monotonic(), "it never listened"
        while time.monotonic() < self.deadline:
            if daemon.poll() is not None:
                raise DeviceError(f"The daemon ended {when}. {self._children.last_words(daemon.returncode)}")
            with suppress(OSError, http.client.HTTPException):
                status, answer = self._ask(daemon.pid)
                if status == http.client.OK:
                    self._check(json.loads(answer), when)
                    return time.monotonic() - start
                obstacle = answer.decode(errors="replace")
                if status != http.client.SERVICE_UNAVAILABLE:
                    raise DeviceError(f"The daemon refused a known answer's inputs {when}: {obstacle}")
            time.sleep(_POLL_SECONDS)
        raise TimedOut(f"The daemon gave no answer {when}: {obstacle}")

    def _ask(self, pid: int) -> tuple[int, bytes]:
        address = json.loads((self._state / "daemon.json").read_bytes())
        if address["pid"] != pid:
            raise ConnectionError("that port was the killed daemon's")
        patience = max(_POLL_SECONDS, self.deadline - time.monotonic())
        with closing(
            http.client.HTTPConnection("127.0.0.1", address["port"], timeout=patience)
        ) as connection:
            path = f"/v2/models/{self._bundle.task.served_name}/infer"
            connection.request("POST", path, self._body, self._headers)
            response = connection.getresponse()
            return response.status, response.read()

    def _check(self, answer: dict, when: str) -> None:
        actual = {
            each["name"]: np.array(each["data"], float).reshape(each["shape"]) for each in answer["outputs"]
        }
        missed = misses(compare(actual, self._expected, self._bundle.manifest.tolerances("fp16")))
        if missed:
            raise DeviceError(f"The daemon answered wrongly {when}: {missed[0]}.")


def _children_of(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found
