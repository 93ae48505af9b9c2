"""Runs a model over the work that a task found in a folder, reporting each file that gives no result."""

from __future__ import annotations

import logging
from collections import Counter, deque
from pathlib import Path
from time import monotonic
from typing import Callable, Iterator

from kanfif_edge.errors import KanfifError, SetupError
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.confirmation import MOST_DEVICE_FAILURES, confirmed_outcomes, is_device_failure
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Arrays, Item, Prediction, Scan, Skipped

log = logging.getLogger(__name__)

_FIRST_REPORT_SECONDS, _LONGEST_SILENCE_SECONDS = 1.0, 30.0
# A file's fate is the union of its entries' fates. One with a result is predicted, whatever else it skipped.
_SKIPPED, _PREDICTED, _REJECTED = 0, 1, 2


class FolderRun:
    """Iterate over it for the results, in the scan's order."""

    def __init__(self, model: Model, scan: Scan) -> None:
        self._model, self._scan = model, scan
        self._waiting: deque[Item] = deque()
        self._counts: Counter[int] = Counter()  # of files, by fate
        self._fates: dict[Path, int] = {}  # of the files that entries share
        self._started, self._next_report = monotonic(), _FIRST_REPORT_SECONDS

    @property
    def predicted(self) -> int:
        """The files that gave a result."""
        return self._counts[_PREDICTED] + self._counts[_PREDICTED | _REJECTED]

    @property
    def rejected(self) -> int:
        """The files that were rejected, wholly or in part."""
        return self._counts[_REJECTED] + self._counts[_PREDICTED | _REJECTED]

    @property
    def remaining(self) -> int:
        """The files not yet reached. Above zero at the end only if the device kept failing."""
        return self._scan.total - sum(self._counts.values())

    def summary(self) -> str:
        counts = {
            "of them only in part": self._counts[_PREDICTED | _REJECTED],
            "skipped": self._counts[_SKIPPED],
            "rejected": self._counts[_REJECTED],
            "not reached": self.remaining,
        }
        others = "".join(f", {count} {fate}" for fate, count in counts.items() if count)
        return f"{self.predicted} of {self._scan.total} files predicted on {self._model.device}{others}."

    def __iter__(self) -> Iterator[tuple[Item, Prediction]]:
        failures: set[Exception] = set()  # the samples of one call share one
        for outcome in confirmed_outcomes(self._model, self._readers()):
            item = self._waiting.popleft()
            if isinstance(outcome, Prediction):
                failures.clear()
                self._count(item, _PREDICTED)
                yield item, self._scan.follow(item, outcome)
            elif isinstance(outcome, KanfifError) and not isinstance(outcome, SetupError):
                self._reject(item, outcome)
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
                self._reject(entry, entry.reason)
            else:
                self._count(entry, _SKIPPED)
                log.info("skipped %s: %s", printable(entry.source), printable(entry.reason))

    def _reject(self, entry: Item | Skipped, reason: object) -> None:
        self._count(entry, _REJECTED)
        log.warning("rejected %s: %s", printable(entry.source), printable(reason))

    def _count(self, entry: Item | Skipped, fate: int) -> None:
        if not entry.files:
            self._counts[fate] += 1
        for path in entry.files:
            if path in self._fates:
                self._counts[self._fates[path]] -= 1
            self._fates[path] = self._fates.get(path, fate) | fate
            self._counts[self._fates[path]] += 1

    def _report_progress(self) -> None:
        """Ever more rarely, so that it suits a log file as well as a terminal."""
        elapsed = monotonic() - self._started
        if elapsed < self._next_report or not self.remaining:
            return
        self._next_report = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
        total, done = self._scan.total, self._scan.total - self.remaining
        left = elapsed * self.remaining / done
        log.info("%d of %d files (%d%%), about %.0f s left", done, total, 100 * done // total, left)
