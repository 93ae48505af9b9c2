"""The running daemon: HTTP on the main thread's event loop, beside the inbox's and the checks' threads."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any, Mapping

from kanfif_edge.daemon.inbox.ingest import Ingest
from kanfif_edge.daemon.inbox.loop import Inbox
from kanfif_edge.daemon.inbox.quota import Quota
from kanfif_edge.daemon.inbox.watch import Arrivals
from kanfif_edge.daemon.journal import Journal, JournalError, Recorder
from kanfif_edge.daemon.models.checks import Checks
from kanfif_edge.daemon.models.choice import path_text
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.models.store import Loaded
from kanfif_edge.daemon.records import Records
from kanfif_edge.daemon.service import Answer, Service
from kanfif_edge.daemon.status import Health, Status
from kanfif_edge.daemon.system import StopSignal
from kanfif_edge.errors import DeviceError
from kanfif_edge.families import part_of
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Task
from kanfif_edge.tasks.times import format_time

_LINGER_SECONDS = 0.005  # how long the event loop may wait for the worker
_STUCK_SECONDS = 300


class Daemon(Service):
    def __init__(
        self,
        state: Path,
        inbox: Path,
        keeper: Keeper,
        recorder: Recorder,
        records: Records,
        health: Health,
        stop: StopSignal,
        watchdog: float,
    ) -> None:
        self.config, self.journal, self._inbox_folder = keeper.config, Journal(state), inbox.absolute()
        self._keeper, self._recorder, self._health, self._stop = keeper, recorder, health, stop
        self._quota = quota = Quota(state, self.config.storage, keeper.store, recorder, health)
        self._checks = Checks(keeper, recorder, records, health, stop, watchdog)
        intake = part_of(self.task.name, "intake")(recorder, self.config.inbox)
        self._ingest = Ingest(intake, keeper, recorder, quota, health)
        self._inbox = Inbox(
            Arrivals(inbox), self._ingest, quota, health, stop, self._checks.clear_results_soon
        )
        self._threads = [
            threading.Thread(target=self._inbox.run, name="inbox"),
            threading.Thread(target=self._checks.run, name="checks"),
        ]
        self._callers = ThreadPoolExecutor(2, "infer")
        self._receiver = ThreadPoolExecutor(1, "receive")  # not a caller, which may wait for its slot
        self._requests, self._started_at = 0, time.monotonic()
        self._last_beat = 0, self._started_at  # the inbox's count, and when that was first seen

    @property
    def task(self) -> Task:  # type: ignore[override]
        assert self._keeper.bundle
        return self._keeper.bundle.task

    async def infer(self, inputs: Mapping[str, Any]) -> Answer:
        answer = await self._infer(inputs)
        self._keeper.recent.note("http", inputs)
        return answer

    async def _infer(self, inputs: Mapping[str, Any]) -> Answer:
        loaded = self._keeper.loaded
        self._requests += 1
        try:
            if loaded and self._requests == 1 and not loaded.model.queue.device.is_chip:
                try:
                    answer = await self._answer_alone(loaded.model, inputs)
                    if answer:
                        return answer
                except DeviceError as error:
                    await asyncio.wrap_future(self._callers.submit(self._keeper.fail, loaded, error))
            return await asyncio.wrap_future(self._callers.submit(self._keeper.run, _answer, inputs))
        finally:
            self._requests -= 1

    async def _answer_alone(self, model: Model, inputs: Mapping[str, Any]) -> Answer | None:
        """From the event loop, to spare two thread switches. None if the request needs more than is free."""
        queue = model.queue
        if len(next(iter(inputs.values()))) > queue.batch:
            return None
        feeds, flags = model.task.scale(inputs)
        try:
            slot = queue.free.get_nowait()
        except Empty:
            return None
        slot.fill(feeds)
        call = queue.send(slot.filled(len(flags)), slot)
        try:
            flags = model.encoder.judge(feeds, flags)
        finally:
            if queue.replies_within(call, _LINGER_SECONDS):
                outputs = queue.receive(call)
            else:  # shielded, since a call must be received even if its client has gone
                outputs = await asyncio.shield(
                    asyncio.wrap_future(self._receiver.submit(queue.receive, call))
                )
        return Answer(model.task.decode(outputs, flags), model.model_hash, model.device)

    def status(self) -> Status:
        keeper, sensors, now = self._keeper, self._checks.sensors, time.monotonic()
        assert keeper.bundle
        manifest, taken_at = keeper.bundle.manifest, self._health.counted_at.get("inbox_files")
        return Status(
            ready=keeper.loaded is not None and not self._stop.is_set,
            problems=self._health.problems,
            model_hash=keeper.model_hash,
            on_trial=keeper.choice.on_trial,
            device=keeper.device,
            npu_fallback=keeper.npu_fallback,
            taking_input=self._inbox.is_taking_input,
            uptime_seconds=now - self._started_at,
            seconds_since_check=now - self._checks.checked_at,
            inbox_backlog=self._inbox.backlog,
            waiting_observations=self._inbox.waiting.count,
            unacknowledged_results=self._checks.unacknowledged,
            used_bytes=self._quota.used,
            quota_bytes=self._quota.limit,
            temperature_celsius=sensors.temperature_c if sensors else None,
            power_watts=sensors.power_w if sensors else None,
            counters=dict(self._health.counters),
            paused=keeper.choice.paused,
            model_name=self.task.served_name,
            model_created=format_time(manifest.created.replace(tzinfo=None)) if manifest.created else None,
            synthetic=manifest.synthetic,
            previous_model=keeper.choice.previous is not None,
            signed_only=bool(keeper.choice.trusted_keys),
            inbox=printable(path_text(self._inbox_folder)),
            seconds_since_input=None if taken_at is None else now - taken_at,
            events=self._health.events,
        )

    def look_for_stalls(self) -> None:
        """Reports a thread that has stopped, which cannot say so itself. Call it often."""
        now, beats = time.monotonic(), self._inbox.beats
        if beats != self._last_beat[0]:
            self._last_beat = beats, now
        check_due = self._checks.checked_at + 2 * self.config.healing.check_seconds
        for subject, since in (("The inbox", self._last_beat[1]), ("The checks", check_due)):
            if self._keeper.loaded and now - since > _STUCK_SECONDS:
                reason = f"There has been no progress for over {_STUCK_SECONDS} s."
                self._health.report("checks", reason, "Restart the daemon.", subject, "error")
            else:
                self._health.resolve("checks", subject=subject)

    @property
    def beats(self) -> tuple[int, int]:
        return self._inbox.beats, self._checks.beats

    @property
    def is_whole(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def drain(self) -> None:
        """Finishes the group under way, and checks the last results while their worker is still there."""
        self._stop.set()
        for thread in self._threads:
            if thread.ident:
                thread.join()
        self._callers.shutdown()
        self._receiver.shutdown()
        with suppress(JournalError, OSError):  # on a full disk, the next daemon's first check will do
            if self._recorder.has_unchecked:
                self._checks.check()
        self._keeper.recent.save(at_once=True)
        self.journal.close()


def _answer(loaded: Loaded, inputs: Mapping[str, Any]) -> Answer:
    """A chip's answer is held back until a known answer has shown that the chip still works."""
    model = loaded.model
    prediction = model.predict(**inputs)
    if model.queue.device.is_chip:
        loaded.probe()
    return Answer(prediction, model.model_hash, model.device)
