"""Marks the results that no good check has followed, once a check fails."""

from __future__ import annotations

import threading

from kanfif_edge.daemon.journal import JournalError, Recorder
from kanfif_edge.daemon.status import Health


class Suspects:
    def __init__(self, journal: Recorder, health: Health) -> None:
        self._journal, self._health = journal, health
        self._lock, self._is_owed = threading.Lock(), health.has("suspect")

    def check_passed(self, sequence: int) -> None:
        """Clears the results up to `sequence`, unless some still have to be marked."""
        with self._lock:
            if not self._is_owed:
                self._journal.mark_checked(sequence)

    def check_failed(self) -> None:
        self._health.count("failed_checks")
        with self._lock:
            self._is_owed = True
        self.mark_owed()

    def mark_owed(self) -> None:
        """Call it now and then, since a full disk can refuse the marks."""
        with self._lock:
            if not self._is_owed:
                return
            try:
                marked = self._journal.mark_suspect()
            except JournalError as error:
                self._health.report("suspect", f"Cannot mark recent results suspect yet. {error}")
                return
            self._is_owed = False
        self._health.resolve("suspect")
        self._health.count("suspect_results", marked)
        if marked:
            news = f"Marked the {marked} results since the last good check suspect."
            self._health.event("suspect", news, "error")
