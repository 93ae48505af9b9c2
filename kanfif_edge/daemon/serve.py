"""The daemon's life, from taking the lock to draining."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
from contextlib import ExitStack
from pathlib import Path

from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.http.server import serving
from kanfif_edge.daemon.inbox.quota import drop_ballast
from kanfif_edge.daemon.models.startup import start_keeper
from kanfif_edge.daemon.running import Daemon
from kanfif_edge.daemon.state import ADDRESS, DAEMON_LOCK, create_state, locked, remove
from kanfif_edge.daemon.status import Health
from kanfif_edge.daemon.system import Notifier, StopSignal, steady_heap
from kanfif_edge.errors import KanfifError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Format

ADDRESS_FORMAT = Format()
_WATCH_SECONDS = 0.2

_log = logging.getLogger(__name__)


def serve(bundle: Path, state: Path, config: Config) -> None:
    """Returns after SIGTERM or SIGINT."""
    steady_heap()
    health, stop, notifier = Health(), StopSignal(), Notifier()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    inbox = create_state(state, config.inbox.folder, bundle)
    refusal = f"Another daemon is already running on {state}. Stop it, or give this one its own state folder."
    with ExitStack() as cleanup:
        cleanup.enter_context(locked(state / DAEMON_LOCK, refusal))
        remove(state / ADDRESS)
        cleanup.callback(remove, state / ADDRESS)
        drop_ballast(state)
        keeper, recorder = start_keeper(bundle, state, config, health)
        cleanup.callback(recorder.close)
        cleanup.callback(keeper.close)
        daemon = Daemon(state, inbox, keeper, recorder, health, stop, notifier.watchdog_seconds)
        cleanup.callback(daemon.drain)
        asyncio.run(_run(daemon, state, inbox, health, stop, notifier))
    _log.info("Stopped.")


async def _run(
    daemon: Daemon, state: Path, inbox: Path, health: Health, stop: StopSignal, notifier: Notifier
) -> None:
    async with serving(daemon) as port:
        host = daemon.config.http.host
        try:
            with atomic_file(state / ADDRESS) as draft:
                address = {
                    "format_version": ADDRESS_FORMAT.version,
                    "pid": os.getpid(),
                    "host": host,
                    "port": port,
                }
                draft.write_text(json.dumps(address) + "\n")
        except OSError as error:
            _log.warning("Cannot write %s: %s.", state / ADDRESS, error.strerror)
        daemon.start()
        _log.info("Ready on http://%s:%d, watching %s.", f"[{host}]" if ":" in host else host, port, inbox)
        notifier.send("READY=1")
        await _watch(daemon, health, stop, notifier)
        _log.info("Draining.")
        notifier.send("STOPPING=1")


async def _watch(daemon: Daemon, health: Health, stop: StopSignal, notifier: Notifier) -> None:
    """Feeds the watchdog when this loop turns, the inbox has moved on and the worker has answered rightly."""
    fed, told = (0, 0), ""
    while not stop.is_set:
        if not daemon.is_whole and not stop.is_set:
            raise KanfifError("A thread of the daemon has died. Start the daemon again.")
        beats = daemon.beats
        if notifier.watchdog_seconds and all(now > then for now, then in zip(beats, fed)):
            fed = beats
            notifier.send("WATCHDOG=1")
        news = " ".join(map(str, health.problems)) or "Serving."
        if news != told:
            told = news
            notifier.send(f"STATUS={news}")
        await asyncio.sleep(_WATCH_SECONDS)
