"""What the daemon says about itself."""

from __future__ import annotations

from typing import NamedTuple

from kanfif_edge.errors import DeviceError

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
