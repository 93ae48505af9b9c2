"""What a tornado detector's result holds in a space packet."""

from __future__ import annotations

from kanfif_edge.daemon.downlink.records import Kind

PACKET = Kind(1, "tornado", ("file", "site", "time"), ("probability", "alert"), has_position=False)
