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
from time import perf_counter
from typing import Iterator, NamedTuple

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import BundleError, KanfifError
from kanfif_edge.runtime.devices import Device, open_runner
from kanfif_edge.runtime.known_answers import MOST_UNCHECKED_CALLS, KnownAnswers, SpotCheck, WrongAnswers
from kanfif_edge.runtime.queue import map_slots
from kanfif_edge.runtime.runner import Runner, cut, joined

REQUEST = struct.Struct("=II")  # a slot's number, and the samples in it; none asks for a known answer
# Seconds in the back end, and the length of the note that follows, if any: a kind and a text, in JSON.
REPLY = struct.Struct("=dI")
READY = "ready"  # the first note, which names the library; any other kind names an error
_NOTE_CHARACTERS = 2000


class Orders(NamedTuple):
    """What a worker is to load."""

    bundle: str
    model_hash: str
    device: Device
    threads: int
    verify: bool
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
    bundle, device = Bundle(orders.bundle), Device(*orders.device)
    if bundle.model_hash != orders.model_hash:
        raise BundleError(f"{bundle.path} now holds another model than the one loaded. Load it again.")
    slots = map_slots(bundle.task, device.batch, orders.slots, orders.memory)
    with closing(open_runner(bundle, device, orders.threads)) as runner:
        spot_check = _verify(bundle, device, runner, replies) if orders.verify else None
        _send_note(replies, READY, runner.runtime)
        unchecked = 0
        for number, count in _read_requests(requests):
            start = perf_counter()
            if count:
                for buffer, output in zip(slots[number].outputs, runner.run(slots[number].filled(count))):
                    buffer[:count] = output
                unchecked += 1
            elif spot_check:
                spot_check.run(runner)
                unchecked = 0
            os.write(replies, REPLY.pack(perf_counter() - start, 0))
            if spot_check and device.is_chip and unchecked == MOST_UNCHECKED_CALLS:
                _check_between_calls(spot_check, runner, requests)
                unchecked = 0


def _read_requests(requests: int) -> Iterator[tuple[int, int]]:
    while True:
        request = os.read(requests, REQUEST.size)
        if not request:
            return
        yield REQUEST.unpack(request)


def _verify(bundle: Bundle, device: Device, runner: Runner, replies: int) -> SpotCheck:
    """Runs every known answer, with a reply before each call, so that the parent can tell a hang."""
    known, outputs = KnownAnswers(bundle, device.name), []
    for part in cut(known.feeds, runner.batch):
        os.write(replies, REPLY.pack(0, 0))
        outputs.append(runner.run(part))
    known.judge(bundle.task.decode(joined(outputs), [()] * len(known.feeds[0])))
    return known.spot_check()


def _check_between_calls(spot_check: SpotCheck, runner: Runner, requests: int) -> None:
    try:
        spot_check.run(runner)
    except WrongAnswers as error:
        os.read(requests, REQUEST.size)  # a note is heard only as the reply to a request
        raise WrongAnswers(
            f"{error} Its answers to the {MOST_UNCHECKED_CALLS} calls before this one may be wrong too."
        ) from None
