"""The running daemon: HTTP on the main thread's event loop, beside the inbox's and supervisor's threads."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping

from kanfif_edge.daemon.arrivals import Arrivals
from kanfif_edge.daemon.clerk import Clerk
from kanfif_edge.daemon.engine import Engine
from kanfif_edge.daemon.inbox import Inbox
from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.daemon.service import Answer, Service
from kanfif_edge.daemon.status import Status
from kanfif_edge.daemon.storage import Storage
from kanfif_edge.daemon.supervisor import Supervisor
from kanfif_edge.daemon.vitals import Vitals
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import DeviceError
from kanfif_edge.families import part_of

_LINGER_SECONDS = 0.005  # how long the event loop may wait for the worker, to spare two thread switches


class Daemon(Service):
    def __init__(
        self, state: Path, inbox: Path, engine: Engine, recorder: Recorder, vitals: Vitals, watchdog: float
    ) -> None:
        assert engine.worker
        self.config, self.task, self.journal = engine.config, engine.worker.model.task, Journal(state)
        self._engine, self._recorder, self._vitals = engine, recorder, vitals
        self._storage = Storage(state, self.config.storage, recorder, vitals)
        self._supervisor = Supervisor(engine, recorder, self._storage, vitals, watchdog)
        intake = part_of(self.task.name, "intake")(self.task, recorder, self.config.inbox)
        self._clerk = Clerk(intake, engine, recorder, self._storage, vitals)
        self._inbox = Inbox(Arrivals(inbox), self._clerk, self._storage, vitals, self._check_for_eviction)
        self._threads = [
            threading.Thread(target=self._inbox.run, name="inbox"),
            threading.Thread(target=self._supervisor.run, name="supervisor"),
        ]
        self._callers = ThreadPoolExecutor(2, "infer")
        self._requests, self._started_at = 0, time.monotonic()

    async def infer(self, inputs: Mapping[str, Any]) -> Answer:
        def answer(worker: Worker) -> Answer:
            return Answer(worker.model.predict(**inputs), worker.model_hash, worker.device)

        worker = self._engine.worker
        self._requests += 1
        try:
            # A lone, small request always finds a free slot, so it cannot block the loop.
            if (
                worker
                and self._requests == 1
                and len(next(iter(inputs.values()))) <= worker.model.queue.batch
            ):
                try:
                    future = worker.model.submit_and_linger(inputs, _LINGER_SECONDS)
                    prediction = future.result() if future.done() else await asyncio.wrap_future(future)
                    return Answer(prediction, worker.model_hash, worker.device)
                except DeviceError as error:
                    await asyncio.wrap_future(self._callers.submit(self._engine.replace, worker, error))
            return await asyncio.wrap_future(self._callers.submit(self._engine.run, answer))
        finally:
            self._requests -= 1

    def status(self) -> Status:
        engine, health, now = self._engine, self._supervisor.health, time.monotonic()
        return Status(
            ready=engine.worker is not None and not self._vitals.stopping,
            problems=list(self._vitals.problems.values()),
            model_hash=engine.model_hash,
            on_trial=engine.choice.on_trial,
            device=engine.device,
            npu_fallback=engine.npu_fallback,
            taking_input=self._inbox.is_taking_input,
            uptime_seconds=now - self._started_at,
            seconds_since_check=now - self._supervisor.checked_at,
            inbox_backlog=self._inbox.backlog,
            waiting_observations=self._clerk.waiting_count,
            unacknowledged_results=self._supervisor.unacknowledged,
            used_bytes=self._storage.used,
            quota_bytes=self._storage.quota,
            temperature_celsius=health.temperature_c if health else None,
            power_watts=health.power_w if health else None,
            counters=dict(self._vitals.counters),
        )

    @property
    def beats(self) -> tuple[int, int]:
        return self._inbox.beats, self._supervisor.beats

    @property
    def is_whole(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def drain(self) -> None:
        """Finishes the group under way, and checks the last results while their worker is still there."""
        self._vitals.stop()
        for thread in self._threads:
            if thread.ident:
                thread.join()
        self._callers.shutdown()
        with suppress(JournalError, OSError):  # on a full disk, the next daemon's first check will do
            if self._recorder.has_unchecked:
                self._supervisor.check()
        self.journal.close()

    def _check_for_eviction(self) -> None:
        """An acknowledged result is kept until a good check has followed it."""
        if self._recorder.has_unchecked:
            self._supervisor.check_soon()
