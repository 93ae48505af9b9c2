"""The worker process, which holds a device's session. It answers requests in order until one fails."""

from __future__ import annotations

import fcntl
import json
import os
import select
import signal
import struct
import sys
from contextlib import closing, suppress
from typing import NamedTuple, Optional

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import BundleError, KanfifError
from kanfif_edge.runtime.device_queue import timed_run
from kanfif_edge.runtime.devices import device_batch, open_runner
from kanfif_edge.runtime.slots import map_slots

REQUEST = struct.Struct("=II")  # a slot's number, and the samples in it
# Seconds in the back end, and the length of the note that follows, if any: a kind and a text, in JSON.
REPLY = struct.Struct("=dI")
READY = "ready"  # the first note, which names the library; any other kind names an error
_NOTE_CHARACTERS = 2000


class Orders(NamedTuple):
    """What a worker is to load."""

    bundle: str
    model_hash: str
    device: str
    threads: int
    runtime: Optional[str]
    slots: int
    memory: int  # the descriptor of the slots' file


def main() -> None:
    orders, requests, replies = json.loads(sys.argv[1])
    _die_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to us too, while the parent drains
    try:
        _serve(Orders(*orders), requests, replies)
    except Exception as error:
        kind = type(error).__name__
        message = str(error) if isinstance(error, KanfifError) else f"The back end raised {kind}: {error}"
        with suppress(BrokenPipeError):
            _send_note(replies, kind, message)


def _send_note(replies: int, kind: str, text: str) -> None:
    note = json.dumps([kind, text[:_NOTE_CHARACTERS]]).encode()
    os.write(replies, REPLY.pack(0, len(note)) + note)


def _die_with_parent() -> None:
    """Has the kernel kill us when standard input closes, which works even inside a hung driver call.

    PR_SET_PDEATHSIG would instead fire when the thread that started us ends.
    """
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    if sys.platform == "linux":
        fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit()


def _serve(orders: Orders, requests: int, replies: int) -> None:
    for descriptor in (requests, replies):
        os.set_inheritable(descriptor, False)  # a driver's own children must not hide our death
    bundle = Bundle(orders.bundle)
    if bundle.model_hash != orders.model_hash:
        raise BundleError(f"{bundle.path} now holds another model than the one loaded. Load it again.")
    slots = map_slots(bundle.task, device_batch(bundle.manifest, orders.device), orders.slots, orders.memory)
    with closing(open_runner(bundle, orders.device, orders.threads, orders.runtime)) as runner:
        _send_note(replies, READY, runner.runtime)
        for request in iter(lambda: os.read(requests, REQUEST.size), b""):
            number, count = REQUEST.unpack(request)
            outputs, seconds = timed_run(runner, slots[number].filled(count))
            for buffer, output in zip(slots[number].outputs, outputs):
                buffer[:count] = output
            os.write(replies, REPLY.pack(seconds, 0))
