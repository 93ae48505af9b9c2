"""The storms that the page and the metrics show."""

from __future__ import annotations

from datetime import timedelta

from kanfif_edge.daemon.downlink.records import time_of
from kanfif_edge.daemon.journal import Journal, Result

MAX_STORMS = 50
MAX_RESULTS = 5000
_LIFETIME = timedelta(days=45)  # longer than any storm has lasted: older results are a namesake's


def recent_storms(journal: Journal) -> dict[str, list[Result]]:
    """Each storm's results in time order, with the storm that was seen last first."""
    storms: dict[str, list[Result]] = {}
    for result in sorted(journal.latest(MAX_RESULTS), key=lambda result: result.key[1], reverse=True):
        later = storms.setdefault(result.key[0], [])
        if not later or time_of(later[0]) - time_of(result) <= _LIFETIME:
            later.append(result)
    return {storm: results[::-1] for storm, results in list(storms.items())[:MAX_STORMS]}
