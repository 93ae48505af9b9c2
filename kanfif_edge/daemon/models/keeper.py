"""Keeps one good model in service. Every decision on healing is made here.

| From              | On                                            | To                                  |
|-------------------|-----------------------------------------------|-------------------------------------|
| SERVING, FALLBACK | `fail`: a crash, a hang or a wrong answer     | DOWN, and at once a new start       |
| DOWN              | A start on the preferred device works         | SERVING                             |
| DOWN              | `auto`'s NPU cannot start, or fails too often | FALLBACK                            |
| DOWN              | A model on trial does the same                | Either, with the previous model     |
| DOWN              | Nothing starts                                | DOWN; `tend` tries ever more rarely |
| FALLBACK          | `tend` finds that the NPU works again         | SERVING                             |
| SERVING, FALLBACK | `change`, or `check_files` finding damage     | The same, with a new worker         |
| Any               | `close`                                       | STOPPED                             |
"""

from __future__ import annotations

import logging
import threading
from contextlib import contextmanager
from enum import Enum
from time import monotonic
from typing import Any, Callable, Iterator, TypeVar

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import Manifest
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.models.choice import Choice
from kanfif_edge.daemon.models.recent import RecentInputs
from kanfif_edge.daemon.models.store import Loaded, ModelStore
from kanfif_edge.daemon.models.suspects import Suspects
from kanfif_edge.daemon.status import Health, Problem, UnavailableError
from kanfif_edge.daemon.system import trim_heap
from kanfif_edge.errors import BundleError, DeviceError, KanfifError
from kanfif_edge.runtime.devices import devices_for
from kanfif_edge.runtime.known_answers import WrongAnswers

T = TypeVar("T")

_FORGIVEN_AFTER_SECONDS = 3600
_LONGEST_BACKOFF_SECONDS = 30
_NPU_REMEDY = "It will be tried again; `kanfif-edge doctor` looks for the cause."
_BUILD_REMEDY = "Run `kanfif-edge build` on its bundle, and send that with `kanfif-edge update`."
_SYNTHETIC = Problem(
    "model",
    "",
    "It was trained on synthetic data, so its results say nothing of the real world.",
    "Send one that was trained on real data with `kanfif-edge update`.",
)

_log = logging.getLogger(__name__)


class State(Enum):
    DOWN = "no worker is running"
    SERVING = "on the preferred device"
    FALLBACK = "on the CPU, because `auto` has left the NPU"
    STOPPED = "closed for good"


class Keeper:
    """Starts and replaces the worker, which never restarts by itself. Any thread may use it."""

    def __init__(
        self, config: Config, store: ModelStore, choice: Choice, suspects: Suspects, health: Health
    ) -> None:
        self.config, self.store, self.choice, self.suspects = config, store, choice, suspects
        self.state, self.recent = State.DOWN, RecentInputs(store.folder, config.storage)
        self.loaded: Loaded | None = None
        self.model_hash, self.device = "", config.device  # the last worker's, even while there is none
        self.bundle: Bundle | None = None  # likewise
        self.preferred, *others = devices_for(config.device)
        self._fallback = others[0].name if others else None
        self._health, self._healing = health, config.healing
        self._faults: list[float] = []  # the times of recent ones, of this model on this device
        self._chosen_at = monotonic()
        self._retry_at, self._backoff = 0.0, 1.0  # for `tend`
        self._changing = threading.RLock()

    @property
    def npu_fallback(self) -> bool:
        return self.device == self._fallback

    def run(self, work: Callable[..., T], *arguments: Any, attempts: int = 0) -> T:
        """`work(loaded, *arguments)`, again after each fault: by default until the CPU has tried."""
        attempts = attempts or self._healing.max_restarts + 2
        while True:
            loaded = self.loaded or self._await_worker()
            try:
                return work(loaded, *arguments)
            except DeviceError as error:
                attempts -= self.fail(loaded, error)
                if not attempts:
                    raise

    @contextmanager
    def while_in_service(self, loaded: Loaded) -> Iterator[None]:
        """For recording results, which must not slip in after those of a wrong worker were marked."""
        with self._changing:
            if loaded is not self.loaded:
                raise DeviceError("The worker was replaced before its results were recorded.")
            yield

    def start(self) -> None:
        """Leaves DOWN, or raises the reason why it cannot."""
        with self._changing:
            if self.state is not State.DOWN:
                return
            device = self.device if self.npu_fallback else self.config.device
            if len(self._faults) > self._healing.max_restarts:
                if self._fallback and not self.npu_fallback:
                    device = self._fallback
                elif self.choice.on_trial and self._revert(device, "it keeps failing"):
                    return
            self._repair_active()
            try:
                loaded = self._load(self.choice.active, device)
            except (BundleError, DeviceError) as error:
                blamed = self.choice.on_trial or isinstance(error, BundleError)
                if not (blamed and self._revert(device, f"it cannot start. {str(error).rstrip('.')}")):
                    raise
            else:
                self._serve(loaded)

    def fail(self, loaded: Loaded, error: KanfifError) -> bool:
        """Replaces a faulty worker. False if it had already left service, so that this is no new fault."""
        with self._changing:
            if loaded is not self.loaded:
                return False
            self.state, self.loaded = State.DOWN, None
            self._health.event("worker", f"Replacing the worker. {error}", "error")
            if isinstance(error, WrongAnswers):
                self.suspects.check_failed()
            loaded.model.close()
            now = monotonic()
            self._faults = [*(then for then in self._faults if now - then < _FORGIVEN_AFTER_SECONDS), now]
            self._health.count("worker_restarts")
            self._try_to_start()
            return True

    def tend(self) -> None:
        """Makes the changes that wait for time to pass. Call it often."""
        if monotonic() < self._retry_at:
            return
        if self.state is State.DOWN:
            self._try_to_start()
        elif self.state is State.FALLBACK:
            self._retry_at = monotonic() + self._healing.npu_retry_seconds
            try:
                self._serve(self._load(self.choice.active, self.preferred.name))
            except DeviceError as error:
                self._report_fallback(f"Running on the CPU until the NPU works. {error}")

    def check_files(self, loaded: Loaded) -> bool:
        """Whether the active model's files were intact. Repairs them, and the previous model's."""
        if self._repair_active():
            if self.choice.previous:
                self._repair(self.choice.previous)
            return True
        # The worker may have been loaded from the bad file. It serves on only if nothing can replace it.
        try:
            fresh = self._load(loaded.model_id, loaded.model.device)
        except KanfifError:
            self._revert(loaded.model.device, "its files are damaged beyond repair")
        else:
            self._health.count("worker_restarts")
            self._serve(fresh)
        return False

    def check_passed(self, loaded: Loaded, sequence: int) -> None:
        """A full check has followed the results up to `sequence`. That can end a trial."""
        with self.while_in_service(loaded):
            self.suspects.check_passed(sequence)
            if self.choice.on_trial and monotonic() - self._chosen_at >= self._healing.trial_seconds:
                self.choose(self.choice.but(on_trial=False))
                self._health.event("update", f"Model {self.model_hash[:12]} has passed its trial.")
            self.store.write_choice(self.choice)  # which repairs its copies

    def change(self, edit: Callable[[Choice], Choice]) -> None:
        """Edits the choice. A model that this makes the active one is proved first, and then serves."""
        with self._changing:
            wanted = edit(self.choice)
            if wanted.active == self.choice.active and self.bundle:
                self.choose(wanted)
                return
        self.store.require_room(
            [wanted.active, wanted.previous or wanted.active], self.config.storage.quota_mb
        )
        # On the device in use, so that `auto` cannot hide a model that the NPU gets wrong.
        loaded = self._load(wanted.active, self.device)
        with self._changing:
            old = self._install(loaded, edit(self.choice))
        _release(old)

    def choose(self, choice: Choice) -> None:
        with self._changing:
            if choice != self.choice:
                self.store.write_choice(choice)
            if choice.active != self.choice.active:
                self._chosen_at = monotonic()
            self.choice = choice
            for problem in self._health.of_kind("files"):
                if problem.subject not in (choice.active, choice.previous):
                    self._health.resolve("files", subject=problem.subject)

    def close(self) -> None:
        with self._changing:
            old, self.loaded, self.state = self.loaded, None, State.STOPPED
        _release(old)

    def _load(self, model_id: str, device: str) -> Loaded:
        return self.store.load(model_id, device, self.config, self.choice.keys_for(model_id))

    def _await_worker(self) -> Loaded:
        with self._changing:  # waits out a replacement
            if self.loaded is None:
                raise UnavailableError(
                    " ".join(map(str, self._health.of_kind("worker"))) or "The daemon is stopping."
                )
            return self.loaded

    def _try_to_start(self) -> None:
        try:
            self.start()
        except (KanfifError, OSError) as error:
            self._health.report("worker", f"No worker can be started. {error}", severity="error")
            self._retry_at = monotonic() + self._backoff
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)

    def _revert(self, device: str, reason: str) -> bool:
        """Returns to the previous model, if there is one and it passes its proof."""
        with self._changing:
            failed, previous = self.choice.active, self.choice.previous
            if previous is None:
                return False
            known = self.store.describe(failed)
            name = known.manifest.model_hash[:12] if known else self.model_hash[:12] or failed
            try:
                loaded = self._load(previous, device)
                _release(self._install(loaded, self.choice.reverted_to(previous)))
            except (KanfifError, OSError) as error:
                self._health.event("revert", f"Cannot revert to the previous model. {error}", "error")
                return False
            self._health.count("reverts")
            remedy = (
                "Send a sound model with `kanfif-edge update`, or keep this one with `kanfif-edge dismiss`."
            )
            self._health.report("revert", f"Reverted from it, because {reason}.", remedy, f"Model {name}")
            return True

    def _serve(self, loaded: Loaded) -> None:
        """Puts a new worker of the active model in service."""
        with self._changing:
            old = self._install(loaded, self.choice)
        _release(old)

    def _install(self, loaded: Loaded, choice: Choice) -> Loaded | None:
        """The one way into SERVING and FALLBACK. Returns the worker that leaves. Hold the lock."""
        try:
            if loaded.model_id != choice.active:
                raise DeviceError("The model was reverted while its new worker started.")
            self.choose(choice)
        except BaseException:
            loaded.model.close()
            raise
        model_hash, device, was_fallback = loaded.model.model_hash, loaded.model.device, self.npu_fallback
        if (model_hash, device) != (self.model_hash, self.device):
            self._faults = []
        old, self.loaded, self.model_hash, self.device = self.loaded, loaded, model_hash, device
        self.state, self._backoff = State.FALLBACK if self.npu_fallback else State.SERVING, 1.0
        self._health.resolve("worker")
        _log.info("Model %s is running on %s.", model_hash[:12], device)
        was_built, self.bundle = self.bundle and self.bundle.built_socs, loaded.model.bundle
        report_if_synthetic(self.bundle.manifest, self._health)
        if self.state is State.SERVING:
            self._health.resolve("npu", "Back on the NPU.")
        elif not was_fallback:
            self._retry_at = monotonic() + self._healing.npu_retry_seconds
            self._health.count("npu_fallbacks")
            self._report_fallback("Running on the CPU, as the NPU failed.")
        elif self.bundle.built_socs != was_built:
            self._retry_at = 0.0  # the update may have brought the .om that was lacking
        return old

    def _report_fallback(self, reason: str) -> None:
        if self.bundle and self.bundle.built_socs:
            self._health.report("npu", reason, _NPU_REMEDY)
        else:
            self._health.report("npu", "Running on the CPU, as the model has no .om.", _BUILD_REMEDY)

    def _repair_active(self) -> bool:
        """Repairs the active model's files, and tells whether they were intact."""
        damage = self.store.damage(self.choice.active)
        if damage:
            self._health.event("files", damage, "warning")
            self.suspects.check_failed()
            self._repair(self.choice.active)
        else:
            self._health.resolve("files", subject=self.choice.active)
        return not damage

    def _repair(self, model_id: str) -> None:
        try:
            repaired = self.store.repair(model_id, self.choice.named_folder)
        except (BundleError, OSError) as error:
            self._health.report("files", f"Cannot repair the model's files. {error}", subject=model_id)
        else:
            self._health.resolve("files", subject=model_id)
            if repaired:
                self._health.count("repaired_files", repaired)
                self._health.event("files", f"Restored {repaired} of the model's files from a verified copy.")


def report_if_synthetic(manifest: Manifest, health: Health) -> None:
    subject = f"Model {manifest.model_hash[:12]}"
    health.replace("model", [_SYNTHETIC._replace(subject=subject)] * manifest.synthetic)


def _release(old: Loaded | None) -> None:
    """Calls under way finish on the old worker, or are retried."""
    if old:
        old.model.close()
    trim_heap()
