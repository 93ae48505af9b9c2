"""Himawari's full disk comes as several files, one for each strip. They wait in waiting/ for each other."""

from __future__ import annotations

from typing import Iterable, Sequence

from kanfif_edge.daemon.onboard.notes import WaitingScan
from kanfif_edge.daemon.status import Problem
from kanfif_edge.scans.himawari import NAME


def count_in_scan(name: str) -> int:
    """How many files make up the scan that this one is of."""
    match = NAME.fullmatch(name)
    return max(int(match[5][-2:]), 1) if match else 1


def of_same_scan(name: str, waiting: Iterable[WaitingScan]) -> list[WaitingScan]:
    """The waiting segments of the scan and band that the file `name` is a segment of."""
    if count_in_scan(name) == 1:
        return []
    return [entry for entry in waiting if _scan_and_band(entry.name) == _scan_and_band(name)]


def awaited(waiting: Sequence[WaitingScan]) -> list[Problem]:
    """A problem for each storm that has no fix from a scan of which only some segments have come."""
    problems = {}
    for entry in sorted(waiting):
        count, total = len(of_same_scan(entry.name, waiting)), count_in_scan(entry.name)
        if 0 < count < total:
            reason = (
                f"It has no fix yet from the scan of {entry.time}: {count} of {total} segments have come."
            )
            for label in entry.missed:
                problems[label] = Problem("storm", label, reason, "Send the other segments.")
    return list(problems.values())


def _scan_and_band(name: str) -> tuple[str, ...] | None:
    match = NAME.fullmatch(name)
    return match.groups()[:4] if match else None
