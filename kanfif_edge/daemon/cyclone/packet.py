"""What a cyclone's result holds in a space packet: KAN-FIF's, and the on-board model's."""

from kanfif_edge.daemon.downlink.records import Kind

_KEY, _EXTRAS = ("storm", "time"), ("rmw_nmi", "pressure_hpa")

PACKET = Kind(0, "cyclone", _KEY, ("wind_kt", "rmw_nmi"), has_position=True)
ONBOARD = Kind(
    2,
    "onboard",
    _KEY,
    ("wind_kt", "wind_low_kt", "wind_high_kt", *_EXTRAS, "lat", "lon", "eye", "bulletin_age_hours"),
    has_position=True,
    optional=_EXTRAS,
    narrow=(("eye", "B"), ("bulletin_age_hours", "e")),
    labels=("name",),
)
