"""Two generated storms in a series of sector scans, with the bulletins that follow them."""

from datetime import timedelta

import numpy as np

from kanfif_edge.datasets.drawn_scans import draw_window, write_sector
from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.frames import START

HOURS = (1, 3, 5, 7, 9, 11)
# The first is an invest, and then has a number. Both are placed 0.3 degrees too far north.
BULLETINS = """storm,time,lat,lon,wind_kt,received
WP90,2024-08-01T00:00Z,22.3,132,70,
WP02,2024-08-01T06:00Z,22.3,131.7,85,2024-08-01T06:30Z
BETA,2024-08-01T00:00Z,16.3,136.5,120,
"""


def places(hour):
    return (22, 132 - hour / 20), (16, 136.5)


def write_scans(folder, hours=HOURS, start=START):
    vortices = [Vortex(np.random.default_rng(seed)) for seed in (1, 2)]
    paths = []
    for hour in hours:
        pictures = [draw_window(vortices[0], 80 + 3 * hour), draw_window(vortices[1], 125)]
        time = start + timedelta(hours=hour, seconds=7)
        paths.append(write_sector(folder, time, (19, 134), zip(places(hour), pictures)))
    return paths


def write_bulletins(path, text=BULLETINS):
    path.write_text(text)
    return path


def assert_predicted(results, rows):
    """The journal's results are `predict`'s rows."""
    expected = {(row["storm"], row["time"]): row for row in rows}
    assert expected and sorted(result.key for result in results) == sorted(expected)
    for result in results:
        row = expected[result.key]
        assert list(row) == ["storm", "time", *result.outputs, "flags"]
        np.testing.assert_allclose(
            list(result.outputs.values()), [float(row[name]) for name in result.outputs], atol=2e-3
        )
        assert ";".join(result.flags) == row["flags"]
