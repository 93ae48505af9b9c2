"""What the daemon's threads tell each other: counts, standing problems, and when to stop."""

from __future__ import annotations

import logging
import os
import select
import threading

from kanfif_edge.daemon.status import COUNTERS
from kanfif_edge.report.text import printable

_log = logging.getLogger(__name__)


class Vitals:
    def __init__(self) -> None:
        self.counters = dict.fromkeys(COUNTERS, 0)
        self.problems: dict[str, str] = {}
        self.stopping = False
        self._lock = threading.Lock()
        self._stop_signal, self._stop_switch = os.pipe()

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

    def stop(self) -> None:
        self.stopping = True
        os.write(self._stop_switch, b".")

    def sleep(self, seconds: float) -> None:
        """Ends early on `stop`. Event.wait would not do: before Python 3.11 it follows the wall clock."""
        select.select([self._stop_signal], [], [], seconds)
