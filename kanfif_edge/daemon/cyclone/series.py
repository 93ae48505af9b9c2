"""Storms as the journal's receipts remember them: their windows, and what their waiting files lack."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Dict

from kanfif_edge.daemon.inbox.intake import Survey
from kanfif_edge.daemon.inbox.transaction import Transaction
from kanfif_edge.daemon.journal import Key, Receipt, Recorder
from kanfif_edge.daemon.status import Problem, split_remedy
from kanfif_edge.files.names import named
from kanfif_edge.tasks.cyclone.history import (
    LOOKBACK,
    NEW_STORM_AFTER,
    OPENING,
    History,
    is_within_reach,
    match_history,
)
from kanfif_edge.tasks.cyclone.layout import STEPS
from kanfif_edge.tasks.times import format_time, parse_time

HISTORY_QUARANTINED = "history_quarantined"

Series = Dict[datetime, Receipt]  # of one storm's name

_SAME_SCAN = timedelta(seconds=10)  # the fastest imagers repeat every 30
_GAP_REPORTED_FOR = timedelta(days=1)  # a gap is a problem until its storm has results this far beyond it


def key_of(storm: str, time: datetime) -> Key:
    return storm, format_time(time)


def series_around(storm: str, time: datetime, source: Recorder | Transaction) -> Series:
    """All that the window at `time` can draw on, and all whose windows can draw on that time."""
    receipts = source.receipts_between(key_of(storm, time - LOOKBACK), key_of(storm, time + LOOKBACK))
    return {parse_time(key[1]): receipt for key, receipt in receipts.items()}


def place(storm: str, time: datetime, source: Recorder | Transaction) -> tuple[datetime, Series]:
    """The time that an observation goes under, which is any earlier version's, and its series."""
    series = series_around(storm, time, source)
    nearest = min(series, key=lambda when: abs(when - time), default=time)
    return nearest if abs(nearest - time) <= _SAME_SCAN else time, series


def window_at(time: datetime, series: Series, bridge: bool = False) -> History:
    rows = {when: receipt.history for when, receipt in series.items()}
    window = match_history(time, rows[time], rows, bridge)
    if any(series[when].checksum is None for when in window.used):
        return window._replace(flags=(*window.flags, HISTORY_QUARANTINED))
    return window


class Surveyor:
    def __init__(self, journal: Recorder, waiting: Path) -> None:
        self._journal, self._waiting = journal, waiting
        self._openings: set[str] = set()  # remembered, since most waiting files are these

    def survey(self) -> Survey:
        held = self._journal.held()
        self._openings &= held.keys()
        due_soon, problems, unanswered = set(), [], defaultdict(list)
        for name, (storm, stamp) in sorted(held.items(), key=lambda entry: entry[1][::-1]):
            if name in self._openings or not named(self._waiting, name).exists():
                continue
            time = parse_time(stamp)
            series = series_around(storm, time, self._journal)
            window, lead = window_at(time, series, bridge=True), self._lead(storm, time, series[time])
            if window.rows:
                due_soon.add(name)
            elif lead is None:
                unanswered[storm].append((series[time].name, window.fault))
            elif self._is_early(storm, time) and any(window_at(when, series, True).rows for when in series):
                self._openings.add(name)
            elif lead < _GAP_REPORTED_FOR:
                problems.append(Problem("storm", series[time].name, *split_remedy(window.fault)))
        problems += [_unanswered(storm, files) for storm, files in unanswered.items()]
        return Survey(frozenset(self._openings), problems, due_soon)

    def _is_early(self, storm: str, time: datetime) -> bool:
        """As in `predict`: nothing of its storm came long enough before it to make a window."""
        span = key_of(storm, time - NEW_STORM_AFTER), key_of(storm, time - OPENING)
        return not self._journal.has_receipt_between(*span)

    def _lead(self, storm: str, time: datetime, receipt: Receipt) -> timedelta | None:
        """How far beyond `time` its storm has results, if it has any."""
        later = self._journal.receipts_backwards(key_of(storm, time), key_of(storm, time + NEW_STORM_AFTER))
        for (_, stamp), other in later:
            lead = parse_time(stamp) - time
            if other.model and not other.held and is_within_reach(receipt.history, other.history, lead):
                return lead
        return None


def _unanswered(storm: str, files: list[tuple[str, str]]) -> Problem:
    """For a storm whose newest files, given oldest first with what they lack, have no result."""
    name, fault = files[-1]
    reason, remedy = split_remedy(fault)
    if len(files) < STEPS:
        names = " and ".join(name for name, _ in files)
        lack = reason if len(files) == 1 else reason.replace("It", "The latter", 1)
        return Problem("storm", storm, f"No result yet for {names}. {lack}", remedy)
    stuck = f"It is stuck: its last {len(files)} observations have no result. The newest is {name}."
    return Problem("storm", storm, f"{stuck} {reason}", remedy, "error")
