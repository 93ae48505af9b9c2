"""Real daemon processes, for tests and benchmarks."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.journal import Journal
from tests.support import ROOT


def wait_for(condition, what="the condition", seconds=120):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value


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
        return self._log.read_text()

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

    def results(self):
        with Journal(self.state) as journal:
            return list(journal.results_by_key())

    def wait_for_results(self, count):
        self.wait_for(lambda: len(self.results()) >= count)
        return self.results()

    def wait_for_empty_inbox(self):
        self.wait_for(lambda: not any(self.inbox.iterdir()))

    def children(self):
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return [int(pid) for thread in threads for pid in (thread / "children").read_text().split()]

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
