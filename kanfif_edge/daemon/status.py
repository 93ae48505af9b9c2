"""What the daemon says about itself."""

from __future__ import annotations

import logging
import threading
from typing import NamedTuple

from kanfif_edge.errors import DeviceError
from kanfif_edge.report.text import printable

_log = logging.getLogger(__name__)

# Totals since the daemon started.
COUNTERS = {
    "inbox_files": "Files taken from the inbox",
    "inbox_repeats": "Files that repeated an earlier one",
    "quarantined_files": "Files moved to quarantine",
    "results": "Results written to the journal",
    "suspect_results": "Results marked suspect",
    "evicted_results": "Acknowledged results removed to make room",
    "evicted_files": "Quarantined files removed to make room",
    "checks": "Full checks passed",
    "failed_checks": "Checks failed",
    "worker_restarts": "Workers replaced after a fault",
    "repaired_files": "Model files restored from a verified copy",
    "npu_fallbacks": "Moves from the NPU to the CPU",
    "updates": "Models switched to",
    "reverts": "Models reverted",
}


class UnavailableError(DeviceError):
    """No worker can answer now; one may later."""


class Health:
    """The counters, and the one list of standing problems, by topic. Any thread may use it."""

    def __init__(self) -> None:
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.problems: dict[str, str] = {}
        self._lock = threading.Lock()

    def count(self, counter: str, amount: int = 1) -> None:
        with self._lock:
            self.counters[counter] += amount

    def report(self, topic: str, problem: str) -> None:
        """Logs a problem once, and shows it until it is resolved."""
        problem = printable(problem)
        if self.problems.get(topic) != problem:
            self.problems[topic] = problem
            _log.warning("%s", problem)

    def resolve(self, topic: str, news: str = "") -> None:
        if self.problems.pop(topic, None) and news:
            _log.info("%s", news)


class Status(NamedTuple):
    ready: bool  # whether inference is being answered
    problems: list[str]  # sentences; none when all is well
    model_hash: str
    on_trial: bool
    device: str  # the one in use
    npu_fallback: bool  # `auto` has left a failing NPU
    taking_input: bool  # False while the disk or the quota is full
    uptime_seconds: float
    seconds_since_check: float  # since the last good full check
    inbox_backlog: int  # files
    waiting_observations: int  # for their history
    unacknowledged_results: int
    used_bytes: int
    quota_bytes: int
    temperature_celsius: float | None  # the chip's, where its driver gives them
    power_watts: float | None
    counters: dict[str, int]  # by the names in COUNTERS
