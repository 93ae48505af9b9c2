"""The thread that checks the worker and the files, retries the NPU, and carries out updates."""

from __future__ import annotations

import logging
import math
import time

from kanfif_edge.ascend.discovery import Health, read_health
from kanfif_edge.daemon.engine import Engine
from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.daemon.slots import Choice
from kanfif_edge.daemon.storage import Storage
from kanfif_edge.daemon.updates import Mailbox
from kanfif_edge.daemon.vitals import Vitals
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import DeviceError, KanfifError

_TICK_SECONDS = 0.25
_SENSOR_SECONDS = 15
_LONGEST_BACKOFF_SECONDS = 30
_PROBING_SHARE = 0.003  # of the time, which matters for a large model

_log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, engine: Engine, journal: Recorder, storage: Storage, vitals: Vitals, watchdog_seconds: float
    ) -> None:
        self.beats = 0  # known answers given
        self.health: Health | None = None
        self.unacknowledged = 0
        self.checked_at = time.monotonic()
        self._engine, self._journal, self._storage, self._vitals = engine, journal, storage, vitals
        self._healing, self._mailbox = engine.config.healing, Mailbox(engine.slots)
        self._longest_silence = watchdog_seconds / 4 or math.inf
        self._backoff, self._counted, self._quickest_probe = 1.0, (0, 0), math.inf
        self._due = {"check": self.checked_at + self._healing.check_seconds}

    def run(self) -> None:
        while not self._vitals.stopping:
            try:
                self._tick()
            except (KanfifError, OSError) as error:
                self._vitals.report("supervisor", f"A check could not be completed. {error}")
            self._vitals.sleep(min(_TICK_SECONDS, self._longest_silence))

    def check_soon(self) -> None:
        self._due["check"] = 0

    def check(self) -> None:
        """Every file's hash, then every known answer."""
        engine, worker = self._engine, self._engine.worker
        if worker is None:
            return
        covered = self._journal.last_sequence
        if not engine.verify_files():
            self._leave_damaged(worker)
            return
        if engine.choice.previous:
            engine.repair(engine.choice.previous)
        try:
            worker.model.check_known_answers()
        except DeviceError as error:
            engine.replace(worker, error)
            return
        self.checked_at = time.monotonic()
        self._vitals.count("checks")
        self._vitals.resolve("supervisor")
        with engine.vouching_for(worker):
            if not engine.doubt_unrecorded:
                self._journal.mark_checked(covered)
            if engine.choice.on_trial and self.checked_at - engine.chosen_at >= self._healing.trial_seconds:
                engine.choose(engine.choice.model_copy(update={"on_trial": False}))
                _log.info("Model %s has passed its trial.", worker.model_hash[:12])
            engine.slots.write_choice(engine.choice)

    def _tick(self) -> None:
        engine = self._engine
        self._mailbox.serve(self._switch)
        if self._is_due("count", 1):
            self._count_unacknowledged()
            if engine.doubt_unrecorded:
                engine.record_doubt()
        if self._is_due("sensors", min(_SENSOR_SECONDS, self._healing.check_seconds)):
            self.health = read_health()
        if engine.worker is None:
            if self._is_due("revive", self._backoff):
                self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)
                engine.revive()
            return
        self._backoff = 1
        if self._is_due("check", self._healing.check_seconds):
            self.check()
        if self._is_due("probe", 0):
            self._probe()
        retry = self._healing.npu_retry_seconds
        if engine.npu_fallback and time.monotonic() - engine.moved_at > retry and self._is_due("npu", retry):
            self._retry_npu()

    def _is_due(self, job: str, interval: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(job, 0):
            return False
        self._due[job] = now + interval
        return True

    def _probe(self) -> None:
        worker, start = self._engine.worker, time.monotonic()
        if worker is None:
            return
        try:
            worker.probe()
        except DeviceError as error:
            self._engine.replace(worker, error)
            return
        self.beats += 1
        now = time.monotonic()
        self._quickest_probe = min(self._quickest_probe, now - start)
        affordable = min(self._quickest_probe / _PROBING_SHARE, self._healing.check_seconds)
        self._due["probe"] = now + min(max(self._healing.probe_seconds, affordable), self._longest_silence)

    def _leave_damaged(self, worker: Worker) -> None:
        """The worker may have been loaded from the bad file. It serves on only if nothing can replace it."""
        engine = self._engine
        try:
            fresh = Worker(engine.slots, worker.slot, worker.device, engine.config)
        except KanfifError:
            engine.revert(worker.device, "its files are damaged beyond repair")
        else:
            self._vitals.count("worker_restarts")
            engine.install(fresh)

    def _retry_npu(self) -> None:
        engine = self._engine
        try:
            engine.install(Worker(engine.slots, engine.choice.active, "npu", engine.config))
        except DeviceError as error:
            self._vitals.report("npu", f"Running on the CPU until the NPU works. {error}")

    def _switch(self, slot: str) -> None:
        engine = self._engine
        try:
            if slot != engine.choice.active:
                engine.slots.require_room([slot, engine.choice.active], engine.config.storage)
                # On the device in use, so that `auto` cannot hide a model that the NPU gets wrong.
                worker = Worker(engine.slots, slot, engine.device, engine.config)
                engine.install(worker, Choice.switched_to)
                self._vitals.count("updates")
                self._vitals.resolve("revert")
                self._vitals.resolve("bundle")
        finally:
            engine.slots.prune(engine.choice)
            self._storage.measure_models()

    def _count_unacknowledged(self) -> None:
        span = self._journal.acknowledged, self._journal.last_sequence
        if span != self._counted:
            self._counted, self.unacknowledged = span, self._journal.count(after=span[0])
