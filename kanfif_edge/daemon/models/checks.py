"""The thread that runs the timed checks, and tells the keeper what they found. It also takes commands."""

from __future__ import annotations

import math
import time

from kanfif_edge.ascend import discovery
from kanfif_edge.daemon.journal import Recorder
from kanfif_edge.daemon.models.commands import Mailbox, Request, try_request
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.records import Records
from kanfif_edge.daemon.status import Health
from kanfif_edge.daemon.system import StopSignal
from kanfif_edge.errors import DeviceError, KanfifError

_TICK_SECONDS = 0.25
_SENSOR_SECONDS = 15
_PROBING_SHARE = 0.003  # of the time, which matters for a large model


class Checks:
    def __init__(
        self,
        keeper: Keeper,
        journal: Recorder,
        records: Records,
        health: Health,
        stop: StopSignal,
        watchdog_seconds: float,
    ) -> None:
        self.beats = 0  # known answers given
        self.sensors: discovery.Health | None = None
        self.unacknowledged = 0
        self.checked_at = time.monotonic()
        self._keeper, self._journal, self._health, self._stop = keeper, journal, health, stop
        self._healing, self._mailbox = keeper.config.healing, Mailbox(keeper.store)
        self._records = records
        self._longest_silence = watchdog_seconds / 4 or math.inf
        self._counted, self._quickest_probe = (0, 0), math.inf
        self._due = {"check": self.checked_at + self._healing.check_seconds}

    def run(self) -> None:
        while not self._stop.is_set:
            try:
                self._tick()
            except (KanfifError, OSError) as error:
                self._health.report("checks", f"A check could not be completed. {error}")
            self._records.save()
            self._stop.sleep(min(_TICK_SECONDS, self._longest_silence))

    def clear_results_soon(self) -> None:
        """Brings the next full check forward if results wait for one, as they must before their eviction."""
        if self._journal.has_unchecked:
            self._due["check"] = 0

    def check(self) -> None:
        """Every file's hash, every known answer, and then the journal."""
        keeper, loaded, covered = self._keeper, self._keeper.loaded, self._journal.last_sequence
        if loaded is None or not keeper.check_files(loaded):
            return
        try:
            loaded.model.check_known_answers()
        except DeviceError as error:
            keeper.fail(loaded, error)
            return
        self.checked_at = time.monotonic()
        self._health.count("checks")
        self._health.resolve("checks")
        keeper.check_passed(loaded, covered)
        self._journal.scrub()

    def _tick(self) -> None:
        self._mailbox.serve(self._carry_out)
        self._keeper.recent.save()
        if self._is_due("count", 1):
            self._count_unacknowledged()
            self._keeper.suspects.mark_owed()
            if self._journal.fault:
                self._health.report("journal", self._journal.fault)
            else:
                self._health.resolve("journal")
        if self._is_due("sensors", min(_SENSOR_SECONDS, self._healing.check_seconds)):
            self.sensors = discovery.read_health(self._keeper.preferred.number or 0)
        if self._keeper.loaded and self._is_due("check", self._healing.check_seconds):
            self.check()
        if self._is_due("probe", 0):
            self._probe()
        self._keeper.tend()

    def _is_due(self, job: str, interval: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(job, 0):
            return False
        self._due[job] = now + interval
        return True

    def _probe(self) -> None:
        loaded, start = self._keeper.loaded, time.monotonic()
        if loaded is None:
            return
        try:
            loaded.probe()
        except DeviceError as error:
            self._keeper.fail(loaded, error)
            return
        self.beats += 1
        now = time.monotonic()
        self._quickest_probe = min(self._quickest_probe, now - start)
        affordable = min(self._quickest_probe / _PROBING_SHARE, self._healing.check_seconds)
        self._due["probe"] = now + min(max(self._healing.probe_seconds, affordable), self._longest_silence)

    def _carry_out(self, request: Request) -> str:
        keeper = self._keeper
        if request.action == "save":
            keeper.recent.save(at_once=True)
            return ""
        refusal = try_request(request, keeper.store, keeper.choice, keeper.change, self._health)
        self._records.save(at_once=True)
        keeper.store.prune(keeper.choice)
        return refusal

    def _count_unacknowledged(self) -> None:
        span = self._journal.acknowledged, self._journal.last_sequence
        if span != self._counted:
            self._counted, self.unacknowledged = span, self._journal.count(after=span[0])
