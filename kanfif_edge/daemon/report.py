"""The daemon's status for other processes: asked of it if it runs, and else read from its journal.

It answers on an abstract Unix socket. That needs no token and no room on the disk, and a hung daemon
gives no answer.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import socket
import struct
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, AsyncIterator, Callable, NamedTuple

from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.records import stored_events, stored_problems
from kanfif_edge.daemon.state import DAEMON_LOCK, is_locked
from kanfif_edge.daemon.status import SHOWN_EVENTS, Event, Problem, Status, split_remedy

_PATIENCE_SECONDS = 10
_NOT_RUNNING = Problem(
    "worker", "", "The daemon is not running.", "Start it with `kanfif-edge serve`.", "error"
)
_SILENT = _NOT_RUNNING._replace(
    reason="The daemon is running but does not answer: it is starting, stopping or hung.",
    remedy="Ask again as its user, inside its container if it has one; if this lasts, restart it.",
)

_log = logging.getLogger(__name__)


class Report(NamedTuple):
    running: bool  # a process holds the state folder
    status: Status | None  # None unless it answered
    problems: list[Problem]
    events: list[Event]  # oldest first

    @property
    def is_well(self) -> bool:
        return self.status is not None and self.status.ready and not self.problems

    def as_json(self) -> dict[str, Any]:
        status = self.status._asdict() if self.status else {}
        lists = {"problems": self.problems, "events": self.events}
        records = {name: [each._asdict() for each in members] for name, members in lists.items()}  # type: ignore[attr-defined]
        return {"format_version": 1, "running": self.running, "well": self.is_well, **status, **records}


def read_report(state: Path, events: int = SHOWN_EVENTS) -> Report:
    """Raises InputError if `state` is no state folder."""
    running = state.is_dir() and is_locked(state / DAEMON_LOCK)
    status = _ask(state) if running else None
    problems = status.problems if status else [_SILENT if running else _NOT_RUNNING]
    history = list(status.events) if status else []
    try:
        if status is None or events > SHOWN_EVENTS:
            with Journal(state) as journal:
                stored = stored_events(journal, events)
                history = stored + [event for event in history if event not in stored]
                problems = problems if status else problems + stored_problems(journal)
    except JournalError as error:
        problems = [*problems, Problem("journal", "", *split_remedy(str(error)), severity="error")]
    return Report(running, status, problems, history[-events:] if events else [])


@asynccontextmanager
async def answering(state: Path, status: Callable[[], Status], is_private: bool) -> AsyncIterator[None]:
    """Tells whoever connects. Where HTTP needs a token, that is only root and the daemon's own user."""

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not is_private or _peer(writer.get_extra_info("socket")) in (0, os.geteuid()):
            writer.write(json.dumps(status()._asdict()).encode())
        writer.close()

    server = None
    try:
        server = await asyncio.start_unix_server(answer, _address(state))
    except OSError as error:
        _log.warning("`kanfif-edge status` will get no answer: %s.", error.strerror)
    try:
        yield
    finally:
        if server:
            server.close()


def _ask(state: Path) -> Status | None:
    with suppress(OSError, ValueError, LookupError, TypeError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        connection.connect(_address(state))
        if _peer(connection) in (0, (state / DAEMON_LOCK).stat().st_uid):  # anyone can take such a name
            content = json.loads(b"".join(iter(lambda: connection.recv(1 << 16), b"")))
            content["problems"] = [Problem(*each) for each in content["problems"]]
            content["events"] = [Event(*each) for each in content["events"]]
            return Status(**content)
    return None


def _address(state: Path) -> str:
    lock = (state / DAEMON_LOCK).stat()
    return f"\0kanfif-edge/{lock.st_dev}/{lock.st_ino}"


def _peer(connection: socket.socket) -> int:
    """The user ID at the other end."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
