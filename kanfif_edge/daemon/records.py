"""Keeps the problems and events in the journal, where they outlast the daemon."""

from __future__ import annotations

from time import monotonic

from kanfif_edge.daemon.journal import Event as StoredEvent
from kanfif_edge.daemon.journal import Journal, JournalError
from kanfif_edge.daemon.status import SHOWN_EVENTS, Event, Health, Problem

_TOPIC = "problem"
_REREAD_SECONDS = 2  # for the events that commands and the journal itself record, and after a failed write


class Records:
    """Saves the problems and events of a `Health`. For one thread at a time."""

    def __init__(self, journal: Journal, health: Health) -> None:
        """Loads what earlier runs stored into `health`."""
        self._journal, self._health = journal, health
        problems = stored_problems(journal)
        self._saved, self._reread_at, self._has_failed = _by_name(problems), 0.0, False
        health.restore(problems)
        health.note_stored([], stored_events(journal, SHOWN_EVENTS))

    def save(self, at_once: bool = False) -> None:
        """Writes what has changed. Call it often: whatever a full disk refuses is kept for later."""
        problems, events = _by_name(self._health.problems), self._health.unsaved_events()
        has_news = bool(events) or problems != self._saved
        if not (at_once or (has_news and not self._has_failed) or monotonic() >= self._reread_at):
            return
        self._reread_at = monotonic() + _REREAD_SECONDS
        notes = {
            (_TOPIC, name): problems[name]._asdict() if name in problems else None
            for name in {*problems, *self._saved}
            if problems.get(name) != self._saved.get(name)
        }
        try:
            if has_news:
                self._journal.record(notes=notes, events=[StoredEvent(*event) for event in events])
            self._saved, self._has_failed = problems, False
            self._health.note_stored(events, stored_events(self._journal, SHOWN_EVENTS))
        except (JournalError, OSError):
            self._has_failed = True


def stored_problems(journal: Journal) -> list[Problem]:
    problems = [Problem(**content) for content in journal.notes(_TOPIC).values()]
    return sorted(problems, key=lambda problem: problem.since)


def stored_events(journal: Journal, count: int) -> list[Event]:
    """The newest `count`, oldest first."""
    return [Event(*event[:4]) for event in reversed(journal.events(count))]


def _by_name(problems: list[Problem]) -> dict[str, Problem]:
    return {f"{problem.kind} {problem.subject}": problem for problem in problems}
