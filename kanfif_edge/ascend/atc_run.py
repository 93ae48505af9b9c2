"""Runs one ATC command: in a scratch folder, in its own environment, under a time limit."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, Mapping

from kanfif_edge.ascend.atc_errors import AtcError, explain
from kanfif_edge.ascend.cann import Cann

_LOG_READ_BYTES = 1 << 20


def run_atc(cann: Cann, flags: Mapping[str, str], folder: Path, log: Path, timeout: float) -> str:
    """Appends the command and its output to `log` as it runs, and returns the output. Raises AtcError."""
    command = [str(cann.atc), *(f"--{name}={value}" for name, value in flags.items())]
    with log.open("ab") as stream, exiting_on_signals():
        start = stream.tell()
        stream.write(os.fsencode(f"$ {' '.join(map(shlex.quote, command))}\n"))
        stream.flush()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=cann.compiler_environment(),
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AtcError(
                f"ATC timed out after {timeout:.0f} s and was stopped. "
                "Raise `build --timeout`, or build on a PC, which needs no NPU."
            ) from None
        finally:
            with suppress(ProcessLookupError):  # `atc` is a script; its compilers would outlive it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    with log.open("rb") as stream:
        stream.seek(max(start, log.stat().st_size - _LOG_READ_BYTES))
        output = stream.read().decode(errors="replace")
    if status or "ATC run failed" in output:
        raise explain(output, status, cann)
    return output


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Lets a kill or a dropped terminal unwind, so that ATC is stopped too."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    candidates = (signal.SIGTERM, signal.SIGHUP) if on_main_thread else ()
    fatal = [number for number in candidates if signal.getsignal(number) == signal.SIG_DFL]

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    for number in fatal:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
