"""Real daemon processes, for tests and benchmarks."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

from kanfif_edge.daemon.journal import Journal
from kanfif_edge.tasks.cyclone.observation import parse_name
from tests.support import ROOT, run_cli

_DIRECT = build_opener(ProxyHandler({}))


def wait_for(condition, what="the condition", seconds=120):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def predicted(bundle, folder, device="cpu"):
    """What `kanfif-edge predict` gives for a folder of observations: wind and RMW, by storm and time."""
    rows = csv.DictReader(run_cli("predict", bundle, folder, "--device", device).stdout.splitlines())
    return {(row["storm"], row["time"]): (float(row["wind_kt"]), float(row["rmw_nmi"])) for row in rows}


def assert_same(results, expected, tolerance=1e-3):
    """One result for each of `predicted`'s, with its numbers, and nearer to them than to another's."""
    assert expected
    assert sorted(result.key for result in results) == sorted(expected)
    every = np.array(list(expected.values()))
    for result in results:
        actual = result.outputs["wind_kt"], result.outputs["rmw_nmi"]
        np.testing.assert_allclose(actual, expected[result.key], 0, tolerance, err_msg=str(result))
        own, nearest = np.abs(np.subtract(actual, expected[result.key])), np.abs(every - actual).max(axis=1)
        assert own.max() <= nearest.min() + 1e-3, result


def as_archive(path, target, **changes):
    """An observation in the authors' naming, saved as an .npz."""
    seen = parse_name(path.name)
    arrays = {"storm": seen.storm, "time": seen.time.isoformat(), "track": seen.track, "image": np.load(path)}
    np.savez(target, **{**arrays, **changes})
    return target


class Daemon:
    """`kanfif-edge serve` on a free port. `config` has keys such as "http.max_batch"."""

    def __init__(self, bundle, state, config=None, device="cpu", arguments=(), env=None, launcher=None):
        self.state, self.inbox = Path(state), Path(state) / "inbox"
        self.state.parent.mkdir(parents=True, exist_ok=True)
        self._log = Path(tempfile.mkstemp(".log", "serve-", self.state.parent)[1])
        command = ["serve", bundle, "--state", state, "--port", 0, "--device", device, *arguments]
        if config:
            settings = self._log.with_suffix(".toml")
            settings.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items()))
            command += ["--config", settings]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, launcher or (sys.executable, "-m", "kanfif_edge")), *map(str, command)],
                stderr=log,
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def wait_for(self, condition):
        """Polls while the daemon lives."""

        def met():
            running = self.process.poll() is None
            value = condition()
            assert value or running, f"The daemon ended with {self.process.returncode}:\n{self.log}"
            return value

        return wait_for(met, lambda: f"the daemon, which said:\n{self.log}")

    def wait_for_log(self, text, times=1):
        self.wait_for(lambda: self.log.count(text) >= times)

    def wait_until_ready(self):
        self.wait_for_log("Ready on ")
        self.port = json.loads((self.state / "daemon.json").read_text())["port"]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        return self

    def results(self, *storms):
        """All, or those of these storms."""
        with Journal(self.state) as journal:
            return [result for result in journal.results_by_key() if not storms or result.key[0] in storms]

    def wait_for_results(self, count):
        self.wait_for(lambda: len(self.results()) >= count)
        return self.results()

    def wait_for_empty_inbox(self):
        self.wait_for(lambda: not any(self.inbox.iterdir()))

    def metric(self, name):
        """The value of kanfif_NAME, or NaN while there is none."""
        with _DIRECT.open(f"{self.url}/metrics", timeout=120) as response:
            values = dict(line.rsplit(" ", 1) for line in response.read().decode().splitlines())
        return float(values.get(f"kanfif_{name}", "nan"))

    def ask(self, **inputs):
        """The outputs of one binary inference request."""
        arrays = {name: np.asarray(array, np.float32) for name, array in inputs.items()}
        tensors = [
            {
                "name": name,
                "shape": array.shape,
                "datatype": "FP32",
                "parameters": {"binary_data_size": array.nbytes},
            }
            for name, array in arrays.items()
        ]
        head = json.dumps({"inputs": tensors}).encode()
        body = head + b"".join(array.tobytes() for array in arrays.values())
        request = Request(
            f"{self.url}/v2/models/kanfif/infer", body, {"Inference-Header-Content-Length": len(head)}
        )
        with _DIRECT.open(request, timeout=120) as response:
            return {output["name"]: output["data"] for output in json.load(response)["outputs"]}

    def deliver(self, paths):
        """Copies files into the inbox, as `cp` would."""
        for path in paths:
            shutil.copyfile(path, self.inbox / path.name)

    def quarantined(self):
        """Each quarantined file's reason, by its name."""
        files = [path for path in (self.state / "quarantine").glob("[!.]*") if path.suffix != ".txt"]
        return {path.name: Path(f"{path}.reason.txt").read_text() for path in files}

    def problems(self, kind):
        """The sentences of the standing problems of one kind, by their subjects."""
        from kanfif_edge.daemon.report import read_report

        return {each.subject: str(each) for each in read_report(self.state).problems if each.kind == kind}

    def children(self):
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return [int(pid) for thread in threads for pid in (thread / "children").read_text().split()]

    def workers(self):
        """The children that run models, as opposed to a passing npu-smi."""
        found = []
        for pid in self.children():
            with suppress(OSError):
                found += [pid] * (b"runtime.worker" in Path(f"/proc/{pid}/cmdline").read_bytes())
        return found

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        return self.process.wait(120)

    def kill(self):
        """Kills the daemon and its workers."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def assert_floods_are_dropped(port, pipelined=False):
    """Connection sees these through aiohttp's private queue. Recent releases pace `pipelined` requests."""
    line = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n"
    padding = b"".join(b"X-%d: %b\r\n" % (number, b"x" * 4000) for number in range(100))
    for flood, requests in ((line + padding, 1), ((line + b"\r\n") * 500, 500))[: 1 + pipelined]:
        received = b""
        with socket.create_connection(("127.0.0.1", port), timeout=20) as client, suppress(ConnectionError):
            client.sendall(flood)
            while received.count(b"200 OK") < requests and (chunk := client.recv(1 << 16)):
                received += chunk
        assert received.count(b"200 OK") < requests
