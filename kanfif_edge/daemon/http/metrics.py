"""The daemon's figures in Prometheus's text format."""

from __future__ import annotations

from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from kanfif_edge import __version__
from kanfif_edge.daemon.http.page import View
from kanfif_edge.daemon.journal import JournalError
from kanfif_edge.daemon.status import COUNTERS, KINDS, Status
from kanfif_edge.families import having, part_of

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# By the names of Status's fields.
_GAUGES = {
    "ready": "1 while inference is being answered",
    "taking_input": "0 while the disk or the quota is full, or the daemon is paused",
    "paused": "1 between `pause` and `resume`",
    "synthetic": "1 if the model was trained on synthetic data, so that its results are no real estimates",
    "on_trial": "1 while a new model is on trial",
    "npu_fallback": "1 while the CPU stands in for a failing NPU",
    "uptime_seconds": "Time since the daemon started",
    "seconds_since_check": "Time since the last good full check",
    "inbox_backlog": "Files in the inbox",
    "waiting_observations": "Observations that wait for a gap in their series to be filled",
    "unacknowledged_results": "Results that the ground has not acknowledged",
    "used_bytes": "Size of the state folder",
    "quota_bytes": "Quota of the state folder",
    "temperature_celsius": "The chip's temperature",
    "power_watts": "The chip's power",
}
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self) -> None:
        self.queued = 0
        self._registry = registry = CollectorRegistry()
        self._responses = Counter("kanfif_http_responses", "HTTP responses", ["code"], registry=registry)
        self._successes = self._responses.labels(200)
        self._samples = Counter("kanfif_http_samples", "Samples answered over HTTP", registry=registry)
        self._seconds = Histogram(
            "kanfif_http_inference_seconds", "From headers to answer", buckets=_BUCKETS, registry=registry
        )
        ProcessCollector(registry=registry)

    def count_response(self, status: int) -> None:
        (self._successes if status == 200 else self._responses.labels(status)).inc()

    def count_inference(self, samples: int, seconds: float) -> None:
        self._samples.inc(samples)
        self._seconds.observe(seconds)

    def render(self, view: View, waiting: int) -> bytes:
        """Reads the journal, so it blocks. `waiting` counts the requests in line for memory."""
        families = [*self._registry.collect(), *self._health(view.status)]
        families.append(GaugeMetricFamily("kanfif_http_waiting", "Requests that wait for memory", waiting))
        if view.task.name in having("metrics"):
            with suppress(JournalError):  # the health figures matter most when the disk is failing
                families += part_of(view.task.name, "metrics")(view)
        scrape: Any = SimpleNamespace(collect=lambda: families)
        return generate_latest(scrape)

    def _health(self, status: Status) -> Iterator[Metric]:
        identity = {"version": __version__, "model_hash": status.model_hash, "device": status.device}
        yield InfoMetricFamily("kanfif", "The release, the model and the device in use", identity)
        yield GaugeMetricFamily("kanfif_problems", "Problems on the status page", len(status.problems))
        kinds = GaugeMetricFamily("kanfif_problems_of_kind", "Those problems by kind", labels=["kind"])
        for kind in KINDS:
            kinds.add_metric([kind], sum(problem.kind == kind for problem in status.problems))
        yield kinds
        yield GaugeMetricFamily("kanfif_http_queue", "Inference requests under way", self.queued)
        for name, meaning in _GAUGES.items():
            if getattr(status, name) is not None:
                yield GaugeMetricFamily(f"kanfif_{name}", meaning, getattr(status, name))
        for name, meaning in COUNTERS.items():
            yield CounterMetricFamily(f"kanfif_{name}", meaning, status.counters.get(name, 0))
