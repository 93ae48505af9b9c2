"""What the on-board intake knows between files, as notes that the journal commits with the results."""

from __future__ import annotations

import logging
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Iterable, NamedTuple, Sequence

import numpy as np

from kanfif_edge.daemon.config import MB
from kanfif_edge.daemon.inbox.transaction import Transaction
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.status import Health
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.onboard.bulletins import CURRENT_FOR, Bulletin, Bulletins
from kanfif_edge.tasks.onboard.fixes import Memories
from kanfif_edge.tasks.onboard.storms import active_storms
from kanfif_edge.tasks.onboard.tracking import Memory
from kanfif_edge.tasks.times import parse_time

BULLETINS, MEMORIES, WAITING, DELETED = (
    ("onboard", name) for name in ("bulletins", "memories", "waiting", "deleted")
)
MOST_BULLETINS = 10_000
LATEST_SCAN = timedelta(days=7)  # how far behind the others a scan may come and still find its bulletins
MOST_WAITING, MOST_WAITING_BYTES = 32, 256 * MB

_MOST_DELETED = 100  # remembered, in case a bulletin comes for them
_FOLDER = "waiting/"

_log = logging.getLogger(__name__)


def bulletins_in(transaction: Transaction) -> list[Bulletin]:
    """In the order in which they were taken."""
    return [_bulletin(*row) for row in transaction.note(*BULLETINS, [])]


def add_bulletins(transaction: Transaction, said: list[Bulletin]) -> int:
    """Counts the new ones. One that is known keeps its place, so a file sent again undoes no correction."""
    if len(said) > MOST_BULLETINS:
        raise InputError(f"It holds over {MOST_BULLETINS:,} bulletins. Send those of the current storms.")
    kept = bulletins_in(transaction)
    known = set(kept)
    news = [each for each in dict.fromkeys(reversed(said)) if each not in known][::-1]
    if news:
        _keep(transaction, (kept + news)[-MOST_BULLETINS:])
        _look_back(transaction, kept, news)
    return len(news)


def forget_bulletins(transaction: Transaction, kept: list[Bulletin], time: datetime) -> None:
    """Drops those that no scan near `time` can need."""
    needed = [each for each in kept if time - each.received <= CURRENT_FOR + LATEST_SCAN]
    if len(needed) < len(kept):
        _keep(transaction, needed)


def _keep(transaction: Transaction, bulletins: Iterable[Bulletin]) -> None:
    transaction.notes[BULLETINS] = [
        [each.storm, each.time.isoformat(), each.received.isoformat(), *each[3:]] for each in bulletins
    ]


def _bulletin(storm: str, time: str, received: str, *values: Any) -> Bulletin:
    said = Bulletin(storm, parse_time(time), parse_time(received), *values)
    return said._replace(
        motion=said.motion and (said.motion[0], said.motion[1]),
        forecast=tuple((hours, lat, lon) for hours, lat, lon in said.forecast),
    )


def memories_in(transaction: Transaction) -> Memories:
    """None of another model's, whose estimates have other errors."""
    note = transaction.note(*MEMORIES, {})
    storms = note["storms"] if note.get("model") == transaction.model_hash else {}
    return {
        code: (parse_time(time), Memory(hours, np.array(sums)))
        for code, (time, hours, sums) in storms.items()
    }


def keep_memories(transaction: Transaction, memories: Memories) -> None:
    storms = {
        code: [time.isoformat(), hours, sums.tolist()] for code, (time, (hours, sums)) in memories.items()
    }
    transaction.notes[MEMORIES] = {"model": transaction.model_hash, "storms": storms}


class WaitingScan(NamedTuple):
    time: str
    name: str
    size: int
    has_fix: bool = False  # so it stays only a moment more
    missed: Sequence[str] = ()  # the storms that it is already reported to give no fix of


def waiting_in(source: Transaction | Journal) -> list[WaitingScan]:
    return [WaitingScan(*row) for row in source.note(*WAITING, [])]


def hold(transaction: Transaction, scan: WaitingScan) -> str:
    """Lists the scan as waiting, in place of those that have waited longest, and gives its name there."""
    waiting = waiting_in(transaction)
    if any(other.name == scan.name and other.time != scan.time for other in waiting):
        scan = scan._replace(name=f"{scan.time.replace(':', '')}-{scan.name[-50:]}")
    waiting = [*(other for other in waiting if other.name != scan.name), scan]
    while waiting[1:] and (
        len(waiting) > MOST_WAITING or sum(each.size for each in waiting) > MOST_WAITING_BYTES
    ):
        oldest = waiting.pop(0)
        transaction.released.append(oldest.name)
        if not oldest.has_fix:
            _note_deleted(transaction, oldest)
    transaction.released = [name for name in transaction.released if name != scan.name]
    transaction.notes[WAITING] = waiting
    return scan.name


def _note_deleted(transaction: Transaction, scan: WaitingScan) -> None:
    """A quiet ocean is no fault, so this is a loss only if the scan missed a storm, now or in hindsight."""
    transaction.notes[DELETED] = [*transaction.note(*DELETED, []), [scan.time, scan.name]][-_MOST_DELETED:]
    transaction.on_commit.append(
        lambda _: _log.warning("Deleted %r, of %s, which had waited longest.", scan.name, scan.time)
    )
    if scan.missed:
        transaction.on_commit.append(partial(_report_lost, scan.time, scan.name))


def _look_back(transaction: Transaction, kept: list[Bulletin], news: list[Bulletin]) -> None:
    """Reports the first deleted scan at whose time the new bulletins show another storm."""
    deleted = transaction.note(*DELETED, [])
    if not deleted:
        return
    before, after = Bulletins(kept), Bulletins(kept + news)
    for time, name in sorted(deleted):
        if len(active_storms(after, parse_time(time))) > len(active_storms(before, parse_time(time))):
            transaction.on_commit.append(partial(_report_lost, time, name))
            return


def _report_lost(time: str, name: str, health: Health) -> None:
    """One problem stands for all such scans."""
    if all(problem.subject != _FOLDER for problem in health.of_kind("lost")):
        health.report(
            "lost",
            f"Scans that gave no fix were deleted, beginning with {name}, of {time}, "
            f"since only {MOST_WAITING}, or {MOST_WAITING_BYTES // MB} MB, can wait for a bulletin.",
            "If there was a storm, send its bulletin and those scans again. Then run `kanfif-edge dismiss`.",
            _FOLDER,
        )


def release(transaction: Transaction, scan: WaitingScan) -> None:
    """Has the scan's file removed from waiting/, if it is there."""
    waiting = waiting_in(transaction)
    others = [other for other in waiting if (other.time, other.name) != (scan.time, scan.name)]
    if len(others) < len(waiting):
        transaction.notes[WAITING] = others
        transaction.released.append(scan.name)
