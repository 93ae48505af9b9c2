"""Keeps one good worker in service: replaces it, falls back to the CPU, switches and reverts models."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, TypeVar

from kanfif_edge.ascend.discovery import may_have_npu
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.heap import trim_heap
from kanfif_edge.daemon.journal import JournalError
from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.daemon.slots import Choice, Slots
from kanfif_edge.daemon.status import UnavailableError
from kanfif_edge.daemon.vitals import Vitals
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import BundleError, DeviceError, KanfifError
from kanfif_edge.runtime.known_answers import WrongAnswers

T = TypeVar("T")

_FORGIVEN_AFTER_SECONDS = 3600

_log = logging.getLogger(__name__)


class Engine:
    """Any thread may use it."""

    def __init__(
        self, config: Config, slots: Slots, choice: Choice, journal: Recorder, vitals: Vitals
    ) -> None:
        self.config, self.slots, self.choice = config, slots, choice
        self.worker: Worker | None = None
        self.model_hash, self.device = "", config.device  # the last worker's, even while there is none
        self.chosen_at = self.moved_at = time.monotonic()  # the last change of model, and of device
        self.doubt_unrecorded = False
        self._journal, self._vitals = journal, vitals
        self._prefers_npu = config.device == "auto" and may_have_npu()
        self._faults: list[float] = []
        self._changing = threading.RLock()

    @property
    def npu_fallback(self) -> bool:
        return self._prefers_npu and self.device == "cpu"

    def run(self, work: Callable[[Worker], T], attempts: int = 0) -> T:
        """`work(worker)`, again on a new worker after each fault: by default, until the CPU has tried."""
        attempts = attempts or self.config.healing.max_restarts + 2
        while True:
            worker = self.worker or self._next_worker()
            try:
                return work(worker)
            except DeviceError as error:
                attempts -= self.replace(worker, error)
                if not attempts:
                    raise

    @contextmanager
    def vouching_for(self, worker: Worker) -> Iterator[None]:
        """For recording results, which must not slip in after those of a wrong worker were marked."""
        with self._changing:
            if worker is not self.worker:
                raise DeviceError("The worker was replaced before its results were recorded.")
            yield

    def replace(self, worker: Worker, error: KanfifError) -> bool:
        """False if `worker` had already left service, so that its error is no new fault."""
        with self._changing:
            if worker is not self.worker:
                return False
            self.worker = None
            _log.warning("Replacing the worker. %s", error)
            if isinstance(error, WrongAnswers):
                self.doubt()
            worker.model.close()
            now = time.monotonic()
            self._faults = [*(then for then in self._faults if now - then < _FORGIVEN_AFTER_SECONDS), now]
            self._vitals.count("worker_restarts")
            self.revive()
            return True

    def revive(self) -> None:
        """Tries to start a worker; a failure becomes a standing problem."""
        try:
            self.start()
        except (KanfifError, OSError) as error:
            self._vitals.report("worker", f"No worker can be started. {error}")

    def start(self) -> None:
        with self._changing:
            if self.worker:
                return
            device = "cpu" if self.npu_fallback else self.config.device
            if len(self._faults) > self.config.healing.max_restarts:
                if self._prefers_npu and self.device == "npu":
                    device = "cpu"
                elif self.choice.on_trial and self.revert(device, "it keeps failing"):
                    return
            self.verify_files()
            try:
                worker = Worker(self.slots, self.choice.active, device, self.config)
            except (BundleError, DeviceError) as error:
                blamed = self.choice.on_trial or isinstance(error, BundleError)
                if not (blamed and self.revert(device, f"it cannot start. {str(error).rstrip('.')}")):
                    raise
            else:
                self.install(worker)

    def revert(self, device: str, reason: str) -> bool:
        """Returns to the previous model, if there is one and it passes its proof."""
        with self._changing:
            failed, previous = self.choice.active, self.choice.previous
            if previous is None:
                return False
            try:
                self.install(Worker(self.slots, previous, device, self.config), Choice.reverted_to)
            except (KanfifError, OSError) as error:
                _log.warning("Cannot revert to the previous model. %s", error)
                return False
            self._vitals.count("reverts")
            self._vitals.report("revert", f"Reverted from the model in slot {failed}, because {reason}.")
            return True

    def install(self, worker: Worker, change: Callable[[Choice, str], Choice] | None = None) -> None:
        """Puts a proved worker in service. Calls under way finish on the old one, or are retried."""
        with self._changing:
            try:
                if change:
                    self.choose(change(self.choice, worker.slot))
                elif worker.slot != self.choice.active:
                    raise DeviceError("The model was reverted while its new worker started.")
            except BaseException:
                worker.model.close()
                raise
            old, self.worker, was_on_cpu = self.worker, worker, self.npu_fallback
            if (worker.model_hash, worker.device) != (self.model_hash, self.device):
                self._faults = []
            if worker.device != self.device:
                self.moved_at = time.monotonic()
            self.model_hash, self.device = worker.model_hash, worker.device
            self._vitals.resolve("worker")
            _log.info("Model %s is running on %s.", worker.model_hash[:12], worker.device)
            if not self.npu_fallback:
                self._vitals.resolve("npu", "Back on the NPU.")
            elif not was_on_cpu:
                self._vitals.count("npu_fallbacks")
                self._vitals.report("npu", "Running on the CPU, as the NPU failed. It will be tried again.")
        if old:
            old.model.close()
        trim_heap()

    def choose(self, choice: Choice) -> None:
        with self._changing:
            if choice != self.choice:
                self.slots.write_choice(choice)
            if choice.active != self.choice.active:
                self.chosen_at = time.monotonic()
                self._vitals.resolve("files")
            self.choice = choice

    def verify_files(self) -> bool:
        """Whether the active model's files were intact. If not, repairs what it can."""
        damage = self.slots.damage(self.choice.active)
        if damage:
            _log.warning("%s", damage)
            self.doubt()
            self.repair(self.choice.active)
        else:
            self._vitals.resolve("files")
        return not damage

    def repair(self, slot: str) -> None:
        try:
            repaired = self.slots.repair(slot, Path(self.choice.named_path))
        except (BundleError, OSError) as error:
            self._vitals.report("files", f"Cannot repair the model's files. {error}")
        else:
            if repaired:
                self._vitals.count("repaired_files", repaired)
                _log.info("Restored %d of the model's files from a verified copy.", repaired)

    def doubt(self) -> None:
        """A check has failed."""
        self._vitals.count("failed_checks")
        self.doubt_unrecorded = True
        self.record_doubt()

    def record_doubt(self) -> None:
        with self._changing:
            try:
                marked = self._journal.mark_suspect()
            except JournalError as error:
                self._vitals.report("suspect", f"Cannot mark recent results suspect yet. {error}")
                return
            self.doubt_unrecorded = False
        self._vitals.resolve("suspect")
        self._vitals.count("suspect_results", marked)
        _log.warning("Marked the %d results since the last good check suspect.", marked)

    def close(self) -> None:
        with self._changing:
            worker, self.worker = self.worker, None
        if worker:
            worker.model.close()

    def _next_worker(self) -> Worker:
        with self._changing:  # waits out a replacement
            if self.worker is None:
                raise UnavailableError(self._vitals.problems.get("worker", "The daemon is stopping."))
            return self.worker
