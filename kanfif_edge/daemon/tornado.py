"""The daemon's parts for tornado detectors."""

from __future__ import annotations

from kanfif_edge.daemon.downlink.records import Kind
from kanfif_edge.daemon.journal import Journal

PACKET = Kind(1, "tornado", ("file", "site", "time"), ("probability", "alert"), has_position=False)


def page(journal: Journal) -> str:
    from kanfif_edge.daemon.http.page import latest_results

    return latest_results(journal, alarm="alert")
