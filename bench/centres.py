"""How well the centre is found from a first guess that is half a degree off."""

import numpy as np

from bench.real_frames import goes_frames, recut
from bench.timing import show
from kanfif_edge.scans.centre import CLOUD_SIDE, SEARCH_SIDE, find_eye, shows_storm
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.views import view_storm
from tests.support import SHARED

_NEPARTAK = np.array([19.75, 127.88])  # as it appears, before parallax
_CLASSES = {"96 kt and more": (96, 999), "64 to 95 kt": (64, 96), "Under 64 kt": (0, 64)}


def _off(angle):
    return 0.5 * np.array([np.sin(angle), np.cos(angle)])


def run():
    (scan,), _ = find_scans(sorted((SHARED / "cyclone/imagery").glob("HS_*")))
    with scan.open() as opened:
        views = [
            view_storm(opened, tuple(_NEPARTAK + _off(angle)), 128) for angle in np.arange(36) * np.pi / 18
        ]
    errors = [float(np.hypot(*(_NEPARTAK - (view.lat, view.lon)))) for view in views]
    show("Nepartak, from 36 directions", ["Worst error, degrees", "Target"], [[max(errors), 0.1]])

    rng, results, cloudless = np.random.default_rng(1), [], 0
    for _, wind, kelvin, per_degree in goes_frames():
        for guess in _off(rng.uniform(0, 2 * np.pi) + np.arange(4) * np.pi / 2).T:
            eye = find_eye(recut(kelvin, per_degree, SEARCH_SIDE, *guess))
            results.append((wind, eye is not None, np.hypot(*(guess + (eye or 0)))))
        cloudless += not shows_storm(recut(kelvin, per_degree, CLOUD_SIDE, *guess))
    winds, found, errors = np.array(results).T
    rows = []
    for name, (least, beyond) in _CLASSES.items():
        among = (winds >= least) & (winds < beyond)
        figures = 100 * found[among].mean(), f"{np.median(errors[among]):.3f}", f"{errors[among].mean():.4f}"
        rows.append([name, among.sum() // 4, *figures])
    header = ["Storms", "Frames", "Eye found, %", "Median error, degrees", "Mean"]
    show("GOES frames against their best-track centres, from four directions", header, rows)
    print(f"\nFrames taken for no storm: {cloudless} of {len(winds) // 4}.")
