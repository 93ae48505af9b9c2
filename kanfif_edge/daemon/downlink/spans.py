"""Unbroken runs of sequence numbers, as pairs of the first and the last."""

from __future__ import annotations

from typing import Iterable, List, Sequence

Spans = List[List[int]]


def merged(spans: Iterable[Sequence[int]]) -> Spans:
    """In order, with those that touch joined."""
    runs: Spans = []
    for first, last in sorted(map(tuple, spans)):
        if runs and first <= runs[-1][1] + 1:
            runs[-1][1] = max(runs[-1][1], last)
        else:
            runs.append([first, last])
    return runs
