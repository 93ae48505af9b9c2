"""Runs a model over what a scan found, reporting each file that gives no result."""

from __future__ import annotations

import logging
from collections import deque
from time import monotonic
from typing import Callable, Iterator

from kanfif_edge.errors import KanfifError
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.confirmation import MOST_DEVICE_FAILURES, confirmed_outcomes, is_device_failure
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Arrays, Item, Prediction, Scan

log = logging.getLogger(__name__)

_FIRST_REPORT_SECONDS, _LONGEST_SILENCE_SECONDS = 1.0, 30.0


class FolderRun:
    """Iterate over it for the results, in the scan's order. The counts are of files."""

    def __init__(self, model: Model, scan: Scan) -> None:
        self._model, self._scan = model, scan
        self._waiting: deque[Item] = deque()
        self.predicted = self.rejected = self.skipped = 0
        self._started, self._next_report = monotonic(), _FIRST_REPORT_SECONDS

    @property
    def remaining(self) -> int:
        """Above zero at the end only if the device kept failing."""
        return self._scan.total - self.predicted - self.rejected - self.skipped

    def __iter__(self) -> Iterator[tuple[Item, Prediction]]:
        failures: set[Exception] = set()  # the samples of one call share one
        for outcome in confirmed_outcomes(self._model, self._readers()):
            item = self._waiting.popleft()
            if isinstance(outcome, Prediction):
                failures.clear()
                self.predicted += 1
                yield item, self._scan.follow(item, outcome)
            elif isinstance(outcome, KanfifError):
                self._reject(item.source, outcome)
                if is_device_failure(outcome):
                    failures.add(outcome)
                if len(failures) == MOST_DEVICE_FAILURES:
                    log.error("Stopping: the %s failed %d times in a row.", self._model.device, len(failures))
                    return
            else:
                raise outcome
            self._report_progress()

    def _readers(self) -> Iterator[Callable[[], Arrays]]:
        for entry in self._scan.entries:
            if isinstance(entry, Item):
                self._waiting.append(entry)
                yield entry.read
            elif entry.rejected:
                self._reject(entry.source, entry.reason)
            else:
                self.skipped += 1
                log.info("skipped %s: %s", printable(entry.source), printable(entry.reason))

    def _reject(self, source: str, reason: object) -> None:
        self.rejected += 1
        log.warning("rejected %s: %s", printable(source), printable(str(reason)))

    def _report_progress(self) -> None:
        """Ever more rarely, so that it suits a log file as well as a terminal."""
        elapsed = monotonic() - self._started
        if elapsed < self._next_report or not self.remaining:
            return
        self._next_report = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
        total, done = self._scan.total, self._scan.total - self.remaining
        left = elapsed * self.remaining / done
        log.info("%d of %d files (%d%%), about %.0f s left", done, total, 100 * done // total, left)
