"""Runs the programs that touch the chip, any of which may crash or hang, and keeps their logs."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from kanfif_edge.ascend.cann import log_folder
from kanfif_edge.errors import DeviceError
from kanfif_edge.qualify.archive import log_tail

KANFIF_EDGE = (sys.executable, "-m", "kanfif_edge")
_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 3
_WATCH_SECONDS = 1


class TimedOut(DeviceError):
    """A program was stopped at its time limit."""


class Children:
    def __init__(self, folder: Path, environment: Mapping[str, str], watch: Callable[[], None]) -> None:
        """`watch` is called every second while a program is waited for."""
        self.folder, self.environment, self._watch = folder, environment, watch
        self.log = folder / "step.log"
        self.pids: list[int] = []

    @contextmanager
    def started(self, command: Sequence[object], output: Path | None = None) -> Iterator[subprocess.Popen]:
        """It and its own children end with the block. It prints to `log`, and its results to `output`."""
        prctl = ctypes.CDLL(None).prctl
        with self.log.open("ab") as log, (output or self.log).open("ab") as results:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=results,
                stderr=log,
                env=self.environment,
                start_new_session=True,
                # Or a daemon would hold the chip for ever after this process was killed.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self.pids.append(process.pid)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver outlasts SIGKILL
                process.wait(_STOP_SECONDS)

    def run(self, command: Sequence[object], seconds: float, output: Path | None = None) -> int:
        """Returns the exit status. Raises TimedOut."""
        deadline = time.monotonic() + seconds
        with self.started(command, output) as process:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(min(_WATCH_SECONDS, deadline - time.monotonic()))
                self._watch()
            process.terminate()  # on which a trial prints where it is
            with suppress(subprocess.TimeoutExpired):
                process.wait(_WATCH_SECONDS)
        raise TimedOut(f"It gave no answer in {seconds:.0f} s, and was stopped.")

    def last_words(self, status: int) -> str:
        """Why a program ended with `status`."""
        if status < 0:
            return f"It crashed, with signal {-status}."
        lines = log_tail(self.log).decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"It ended with status {status}."

    def take_logs(self) -> tuple[bytes, dict[str, bytes]]:
        """What was printed since the last call, and CANN's logs of those processes only, by file name."""
        root, printed = log_folder(), log_tail(self.log)
        patterns = [form.format(pid) for pid in self.pids for form in ("**/*-{}/*.log", "**/*-{}_*.log")]
        found: dict[str, bytes] = {}
        with suppress(OSError):
            for pattern in patterns:
                found.update({str(path.relative_to(root)): log_tail(path) for path in root.glob(pattern)})
        self.log.write_bytes(b"")
        self.pids.clear()
        return printed, found
