"""The parent's end of one worker process, from its start to its death."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO, Any
from weakref import WeakSet

import numpy as np

from kanfif_edge.errors import BundleError, DeviceError, InputError, KanfifError, SetupError
from kanfif_edge.runtime.known_answers import WrongAnswers
from kanfif_edge.runtime.queue import Slot
from kanfif_edge.runtime.worker import READY, REPLY, REQUEST, Orders

# Not multiprocessing, which would import the user's __main__ again, or fork a process that has used ACL.
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from kanfif_edge.runtime.worker import main; main()"
_LEAST_START_SECONDS = 30.0
_STOP_SECONDS = 3.0
_ERRORS = {error.__name__: error for error in (BundleError, InputError, SetupError, WrongAnswers)}
_REMEDY = "If it recurs, run `kanfif-edge doctor`."

# A worker ends when these pipes close, so a forked child must not hold them open.
_lifelines: WeakSet[IO[Any]] = WeakSet()


def _let_go() -> None:
    for pipe in _lifelines:
        pipe.close()


os.register_at_fork(after_in_child=_let_go)


class Call:
    """A request. It ends with outputs, with an error, or with neither if its worker never reached it."""

    def __init__(self, worker: WorkerProcess, slot: Slot, count: int) -> None:
        self.worker, self.slot, self.count = worker, slot, count
        self.outputs: list[np.ndarray] | None = None
        self.seconds = 0.0  # spent in the back end
        self.error: KanfifError | None = None


class WorkerProcess:
    """Thread-safe. Several calls may be queued, so that the device never waits for this process."""

    def __init__(self, orders: Orders, timeout: float) -> None:
        self._name, self._timeout = f"The {orders.device.name} worker", timeout
        self._pending: deque[Call] = deque()
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._failed, self.runtime = False, ""
        self.was_wrong = False  # it ended on a known answer
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(requests, "wb", 0), os.fdopen(replies, "rb", 0)
        self._poll = select.poll()
        self._poll.register(replies, select.POLLIN)
        arguments = [json.dumps([orders, their_requests, their_replies]), *map(str, sys.path)]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *arguments],
                stdin=subprocess.PIPE,  # never written: the worker dies when it closes
                stdout=2,  # the vendors' libraries print, and our standard output may be a CSV file
                pass_fds=(their_requests, their_replies, orders.memory),
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        finally:
            os.close(their_requests)
            os.close(their_replies)
        assert self._process.stdin
        self.pid, self._stdin = self._process.pid, self._process.stdin
        _lifelines.update((self._requests, self._stdin))
        try:
            self._read_reply(max(_LEAST_START_SECONDS, 6 * timeout))
            while not self.runtime:  # it replies once for each call of its known answers
                self._read_reply(timeout)
        except BaseException:
            self.stop()
            raise

    @property
    def alive(self) -> bool:
        return not self._failed and self._process.poll() is None

    def send(self, slot: Slot, count: int) -> Call:
        call = Call(self, slot, count)
        with self._sending:
            try:
                if not self._requests.closed:
                    self._pending.append(call)
                    self._requests.write(REQUEST.pack(slot.number, count))
            except BrokenPipeError:
                pass  # `wait` finds out why
            except BaseException:
                self._kill()
                raise
        return call

    def wait(self, call: Call) -> bool:
        """False if the worker died on an earlier call. Raises the error if it died on this one."""
        with self._receiving:
            while call.outputs is None and self._pending and not self._failed:
                self._receive(self._pending[0])
        if call.error:
            raise call.error
        return call.outputs is not None

    def replies_within(self, seconds: float) -> bool:
        if not self._receiving.acquire(blocking=False):
            return False
        try:
            is_alone = len(self._pending) == 1 and not self._failed
            return is_alone and any(event == select.POLLIN for _, event in self._poll.poll(1000 * seconds))
        finally:
            self._receiving.release()

    def stop(self) -> None:
        """Lets the worker release the device, and kills it if it does not."""
        with self._sending:
            self._requests.close()
        if not self._failed:
            self._await_exit()
        self._process.kill()
        with self._receiving:
            # Its last answers still count, and the call that it died on must not be tried again.
            while self._pending and not self._failed:
                self._receive(self._pending[0])
            self._kill()
            self._replies.close()
        self._stdin.close()

    def _receive(self, oldest: Call) -> None:
        try:
            oldest.seconds = self._read_reply(self._timeout)
            oldest.outputs = [output[: oldest.count].copy() for output in oldest.slot.outputs]
            self._pending.popleft()
        except KanfifError as error:
            oldest.error = error
        except BaseException:
            self._kill()  # after an interrupt, later replies might be paired with the wrong calls
            raise

    def _read_reply(self, timeout: float) -> float:
        if not self._poll.poll(1000 * timeout):
            self._kill()
            raise DeviceError(f"{self._name} timed out after {timeout:g} s and was killed. {_REMEDY}")
        reply = self._replies.read(REPLY.size)
        if reply:
            seconds, note_bytes = REPLY.unpack(reply)
            if not note_bytes:
                return seconds
            kind, text = json.loads(self._replies.read(note_bytes))
            if kind == READY:
                self.runtime = text
                return seconds
            self.was_wrong = kind == WrongAnswers.__name__
        self._await_exit()
        self._kill()
        if reply:
            raise _ERRORS.get(kind, DeviceError)(text)
        raise DeviceError(f"{self._name} crashed ({_describe_exit(self._process.returncode)}). {_REMEDY}")

    def _kill(self) -> None:
        self._failed = True
        self._process.kill()
        self._await_exit()

    def _await_exit(self) -> None:
        # A process stuck in a driver may outlast even SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)


def _describe_exit(status: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(status, f"exit status {status}")
