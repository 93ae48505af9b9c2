"""What a cyclone's result holds in a space packet."""

from kanfif_edge.daemon.downlink.records import Kind

PACKET = Kind(0, "cyclone", ("storm", "time"), ("wind_kt", "rmw_nmi"), has_position=True)
