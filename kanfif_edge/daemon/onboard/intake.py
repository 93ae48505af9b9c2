"""Takes bulletins and scans from the inbox, and asks for a fix of each active storm that a scan shows."""

from __future__ import annotations

import logging
import weakref
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Dict, Optional

from kanfif_edge.daemon.inbox.ingest import GROUP_FILES
from kanfif_edge.daemon.inbox.intake import Intake, Survey
from kanfif_edge.daemon.inbox.transaction import Transaction, checksum_of
from kanfif_edge.daemon.journal import Receipt
from kanfif_edge.daemon.onboard import notes, segments
from kanfif_edge.daemon.state import WAITING
from kanfif_edge.daemon.status import Health, Problem
from kanfif_edge.errors import InputError
from kanfif_edge.files.names import name_of, named
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.table import TABLE_SUFFIXES, read_table
from kanfif_edge.scans.finding import find_scans, is_scan_name
from kanfif_edge.scans.scan import OpenScan, Scan
from kanfif_edge.tasks.base import Prediction
from kanfif_edge.tasks.onboard.bulletins import Bulletins, read_bulletins
from kanfif_edge.tasks.onboard.fixes import Miss, Sight, first_guess, fix, look
from kanfif_edge.tasks.onboard.storms import Storm, active_storms
from kanfif_edge.tasks.onboard.task import OnboardTask
from kanfif_edge.tasks.times import format_time

_FIXES_KEPT = 2000
_REMEDY = "Send a bulletin with the storm's position, or a scan that shows all of it."

_log = logging.getLogger(__name__)

_Outcomes = Dict[str, Optional[Miss]]  # by the label of each storm that a scan covers; None for a fix


class ScanIntake(Intake):
    """A scan that gives no fix waits, among the latest few, since its bulletin may be just behind it."""

    suffixes = ("",)  # bulletins go by many names

    @property
    def _waiting(self) -> Path:
        return self._journal.path.with_name(WAITING)

    def order(self, path: Path) -> str:
        """Bulletins by name, and then scans by time. A bulletin counts only from when it was received."""
        return f"1 {_scans(path)[0].time.isoformat()}" if is_scan_name(path.name) else f"0 {path.name}"

    def is_read_whole(self, path: Path) -> bool:
        return not is_scan_name(path.name)

    def holds_up(self, path: Path) -> bool:
        return not is_scan_name(path.name)

    def take(self, path: Path, transaction: Transaction) -> str | None:
        if not is_scan_name(path.name):
            self._take_bulletins(path, transaction)
            return None
        name = name_of(path)
        if path.parent == self._waiting and name in transaction.released:
            return None
        scans, others = self._with_other_segments(path, transaction)
        outcomes = [self._take_scan(scan, transaction) for scan in scans]
        misses = [miss for outcome in outcomes for miss in outcome.values()]
        entry = notes.WaitingScan(format_time(scans[0].time), name, path.stat().st_size)
        if None in misses:
            transaction.on_commit.append(self._evict)
        if not _lacks_segments(scans[0]):
            for scan, outcome in zip(scans, outcomes):
                transaction.on_commit.append(partial(_report, scan, outcome))
            if None in misses:
                for each in (*others, entry):
                    notes.release(transaction, each)
                return None
            damage = [miss.reason for miss in misses if miss and miss.is_damaged]
            if damage:
                raise InputError(f"{damage[0]} Send a sound copy.")
        missed = sorted({label for outcome in outcomes for label, miss in outcome.items() if miss})
        for other in others:
            notes.hold(transaction, other._replace(has_fix=False, missed=missed))
        return notes.hold(transaction, entry._replace(missed=missed))

    def _with_other_segments(
        self, path: Path, transaction: Transaction
    ) -> tuple[list[Scan], list[notes.WaitingScan]]:
        """The file's scans, joined with any segments of them that came before it, and those segments."""
        name = name_of(path)
        others = [
            each for each in segments.of_same_scan(name, notes.waiting_in(transaction)) if each.name != name
        ]
        if not others:
            return _scans(path), []
        paths = [path]
        for other in others:  # one that this transaction holds is still in the inbox
            places = (named(folder, other.name) for folder in (self._waiting, path.parent))
            paths += [place for place in places if place.exists()][:1]
        return find_scans(paths).scans, others

    def _take_bulletins(self, path: Path, transaction: Transaction) -> None:
        if _is_for_predict(path):
            raise InputError("The inbox takes scans, not pictures or their table. Use `kanfif-edge predict`.")
        try:
            said = read_bulletins(path)
        except InputError as error:
            raise InputError(f"It is neither named as a scan is, nor a sound bulletin. {error}") from None
        count = notes.add_bulletins(transaction, said)
        if not count:
            transaction.repeats += 1
            return
        transaction.on_commit.append(lambda health: health.count("bulletins", count))
        # Here and now, so that they come before any newer scan.
        for entry in sorted(notes.waiting_in(transaction)):
            with suppress(FileNotFoundError):
                self._try_again(entry, transaction)

    def _try_again(self, entry: notes.WaitingScan, transaction: Transaction) -> None:
        """A scan with a new fault becomes due, so that `take` reports it or has it quarantined."""
        try:
            scans, _ = self._with_other_segments(named(self._waiting, entry.name), transaction)
            outcomes = [each for scan in scans for each in self._take_scan(scan, transaction).items()]
        except InputError:
            transaction.due.append(entry.name)
            return
        if any(miss is None for _, miss in outcomes):
            notes.hold(transaction, entry._replace(has_fix=True))
        elif any(label not in entry.missed for label, _ in outcomes):
            transaction.due.append(entry.name)

    def _take_scan(self, scan: Scan, transaction: Transaction) -> _Outcomes:
        task, kept = transaction.task, notes.bulletins_in(transaction)
        assert isinstance(task, OnboardTask)
        storms = active_storms(Bulletins(kept), scan.time)
        if not storms:
            return {}
        # Only a new scan, with a bulletin that vouches for its date, tells which bulletins are old.
        if scan.paths[0].parent != self._waiting:
            notes.forget_bulletins(transaction, kept, scan.time)
        with scan.open(task.view.bands) as opened:
            is_partial = _lacks_segments(scan)
            outcomes = {
                storm.label: _take_storm(task, opened, storm, is_partial, transaction) for storm in storms
            }
        return {label: miss for label, miss in outcomes.items() if miss is None or miss.is_covered}

    def _evict(self, health: Health) -> None:
        """Fixes come too often to keep until the quota is full, so old ones go once the ground has them."""
        count, pending = self._journal.count(), self._journal.count(self._journal.acknowledged)
        spare = count - max(pending, _FIXES_KEPT)
        if spare >= _FIXES_KEPT // 10:
            health.count("evicted_results", self._journal.evict(spare, count - spare))

    def salvage(self, path: Path, transaction: Transaction, was_waiting: bool) -> None:
        for entry in notes.waiting_in(transaction):
            if was_waiting and entry.name == name_of(path):
                notes.release(transaction, entry)

    def survey(self) -> Survey:
        """A waiting scan that gave a fix stays a moment more, for the bulletins of its other storms."""
        waiting = notes.waiting_in(self._journal)
        fixed = {entry.name for entry in waiting if entry.has_fix}
        return Survey(problems=segments.awaited(waiting), due_soon=fixed)

    def must_wait(self, path: Path) -> bool:
        return any(entry.name == name_of(path) for entry in notes.waiting_in(self._journal))


def _is_for_predict(path: Path) -> bool:
    """A table of frames has a bulletin's columns too, and its labels must not pass for reports."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        with suppress(InputError):
            return bool(read_table(path, ("file", "storm", "time")))
    return path.suffix.lower() in PICTURE_SUFFIXES


def _scans(path: Path) -> list[Scan]:
    status = path.stat()
    return _scans_of_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=GROUP_FILES)
def _scans_of_version(path: Path, version: tuple[int, ...]) -> list[Scan]:
    """`order` and `take` both need a file's header."""
    return find_scans([path]).scans


def _lacks_segments(scan: Scan) -> bool:
    return len(scan.paths) < segments.count_in_scan(scan.name)


def _take_storm(
    task: OnboardTask, scan: OpenScan, storm: Storm, is_partial: bool, transaction: Transaction
) -> Miss | None:
    """A scan that comes again keeps its first guess and its number, whatever bulletins have come since."""
    from kanfif_edge.scans.views import EDGE, GAPS  # it needs scipy, whose absence must not stop the daemon

    start = format_time(scan.time)
    receipts = ((code, transaction.receipt((code, start))) for code in storm.codes)
    code, known = next((each for each in receipts if each[1]), (storm.codes[0], None))
    if code != storm.codes[0]:
        storm = storm._replace(label=code)
    guess = (known.history[0], known.history[1]) if known else first_guess(scan, storm)
    seen = look(task, scan, storm, guess)
    if is_partial and (seen.is_damaged if isinstance(seen, Miss) else GAPS in seen[0].flags):
        return None if known else Miss("Its segments have not all come.", is_covered=True, is_damaged=False)
    if isinstance(seen, Miss):
        return seen
    sight, inputs = seen
    file, checksum = name_of(Path(scan.name)), checksum_of(inputs.values())
    if known and known.name != file and EDGE in sight.flags:
        return None  # a neighbouring tile, which shows only part of a storm that has its fix
    if transaction.is_repeat((code, start), checksum, sight.key):
        return None
    names = {"name": storm.name, "former": storm.codes[-1] if storm.codes[-1] != code else ""}
    context = {"lat": sight.lat, "lon": sight.lon, **{kind: name for kind, name in names.items() if name}}
    is_remembered = bool(known and known.model == transaction.model_hash)
    # A cycle through the job would keep each group's crops until the collector's rare full pass.
    follow = partial(_follow, task, weakref.proxy(transaction), sight, is_remembered)
    try:
        transaction.add_job([sight.key], inputs, (), context, follow)
    except InputError as error:
        return Miss(f"The scan of {scan.name} cannot be used. {error}", is_covered=True, is_damaged=True)
    transaction.receipts[code, start] = Receipt(file, guess, checksum, None, transaction.model_hash)
    return None


def _follow(
    task: OnboardTask, transaction: Transaction, sight: Sight, is_remembered: bool, alone: Prediction
) -> Prediction:
    memories = notes.memories_in(transaction)
    result = fix(task, sight, alone, memories)
    if not is_remembered:
        notes.keep_memories(transaction, memories)
    return result


def _report(scan: Scan, outcomes: _Outcomes, health: Health) -> None:
    misses = [Problem("scan", label, miss.reason, _REMEDY) for label, miss in outcomes.items() if miss]
    health.replace("scan", misses)
    health.count("missed_fixes", len(misses))
    if not outcomes:
        health.count("scans_without_storm")
        _log.info("%r, of %s, has no active storm in view.", scan.name, format_time(scan.time))
