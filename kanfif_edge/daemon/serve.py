"""The daemon's life, from taking the lock to draining."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator

from kanfif_edge import __version__
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.http.server import serving
from kanfif_edge.daemon.inbox.quota import drop_ballast
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.models.startup import Startup
from kanfif_edge.daemon.records import Records
from kanfif_edge.daemon.report import answering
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
    """Returns after SIGTERM, SIGINT or SIGHUP."""
    steady_heap()
    health, stop, notifier = Health(), StopSignal(), Notifier()
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * (not is_under_nohup)):
        signal.signal(number, lambda *_: stop.set())
    keys = _trusted_keys(config.trust)
    inbox = create_state(state, config.inbox.folder, bundle)
    refusal = f"Another daemon is already running on {state}. Stop it, or give this one its own state folder."
    with ExitStack() as cleanup:
        cleanup.enter_context(locked(state / DAEMON_LOCK, refusal))
        remove(state / ADDRESS)
        cleanup.callback(remove, state / ADDRESS)
        drop_ballast(state)
        startup = Startup(bundle, state, keys, health)
        recorder = cleanup.enter_context(startup.journal)
        records = Records(recorder, health)
        cleanup.enter_context(_end_on_record(state, records, health))
        last = next((event for event in recorder.events() if event.code in ("start", "stop")), None)
        keeper = startup.start_keeper(config)
        cleanup.callback(keeper.close)
        if last and last.code == "start":
            health.event(
                "stop", "The last run ended without a stop: a kill, a crash or a power cut.", "warning"
            )
        health.event(
            "start", f"Started {__version__} with model {keeper.model_hash[:12]} on {keeper.device}."
        )
        health.resolve("checks")
        records.save()
        daemon = Daemon(
            state, inbox, keeper, startup.journal, records, health, stop, notifier.watchdog_seconds
        )
        cleanup.callback(daemon.drain)
        asyncio.run(_run(daemon, state, inbox, health, stop, notifier))


def _trusted_keys(path: Path | None) -> tuple[str, ...]:
    if path is None:
        return ()
    from kanfif_edge.daemon.models.signing import read_public_keys  # only --trust pays for loading OpenSSL

    return read_public_keys(path)


@contextmanager
def _end_on_record(state: Path, records: Records, health: Health) -> Iterator[None]:
    """Records the stop, or the error that ends the daemon, so that `status` can say why it is not running."""
    try:
        yield
        health.event("stop", "Stopped.")
    except (KanfifError, OSError) as error:
        health.report("worker", f"The daemon ended on an error. {error}", severity="error")
        raise
    finally:
        if Journal.exists(state):  # a first start that fails leaves none
            records.save(at_once=True)


async def _run(
    daemon: Daemon, state: Path, inbox: Path, health: Health, stop: StopSignal, notifier: Notifier
) -> None:
    is_private = daemon.config.http.token is not None
    async with serving(daemon) as port, answering(state, daemon.status, is_private):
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
        daemon.look_for_stalls()
        beats = daemon.beats
        if notifier.watchdog_seconds and all(now > then for now, then in zip(beats, fed)):
            fed = beats
            notifier.send("WATCHDOG=1")
        news = " ".join(map(str, health.problems[:3])) or "Serving."
        if news != told:
            told = news
            notifier.send(f"STATUS={news}")
        await asyncio.sleep(_WATCH_SECONDS)
