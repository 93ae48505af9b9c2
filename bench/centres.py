"""How well the centre is found from a first guess that is half a degree off."""

from datetime import timedelta

import numpy as np

from bench.real_frames import goes_frames, recut
from bench.timing import show
from kanfif_edge.scans.centre import CLOUD_SIDE, SEARCH_SIDE, find_eye, shows_storm
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.views import view_storm
from kanfif_edge.tasks.onboard.frames import list_frames
from tests.support import SHARED

_NEPARTAK = np.array([19.75, 127.88])  # as it appears, before parallax
_CLASSES = {"96 kt and more": (96, 999), "64 to 95 kt": (64, 96), "Under 64 kt": (0, 64)}


def _off(angle):
    return 0.5 * np.array([np.sin(angle), np.cos(angle)])


def _bulletin_winds():
    """By frame, the best track's wind as a bulletin every 6 hours would give it."""
    said, latest = {}, {}
    for frame in list_frames(SHARED / "goes/frames.csv", labelled=True)[0]:
        if frame.storm not in latest or frame.time - latest[frame.storm].time >= timedelta(hours=6):
            latest[frame.storm] = frame
        said[frame.source] = latest[frame.storm].labels["wind_kt"]
    return said


def run():
    (scan,), _ = find_scans(sorted((SHARED / "cyclone/imagery").glob("HS_*")))
    with scan.open() as opened:
        views = [
            view_storm(opened, tuple(_NEPARTAK + _off(angle)), 128) for angle in np.arange(36) * np.pi / 18
        ]
    errors = [float(np.hypot(*(_NEPARTAK - (view.lat, view.lon)))) for view in views]
    show("Nepartak, from 36 directions", ["Worst error, degrees", "Target"], [[max(errors), 0.1]])

    said = _bulletin_winds()
    rng, results, cloudless = np.random.default_rng(1), [], 0
    for name, wind, kelvin, per_degree in goes_frames():
        for guess in _off(rng.uniform(0, 2 * np.pi) + np.arange(4) * np.pi / 2).T:
            crop = recut(kelvin, per_degree, SEARCH_SIDE, *guess)
            unaided = find_eye(crop)
            eye = unaided and find_eye(crop, said[name])
            errors = (np.hypot(*(guess + (each or 0))) for each in (eye, unaided))
            results.append((wind, eye is not None, *errors))
        cloudless += not shows_storm(recut(kelvin, per_degree, CLOUD_SIDE, *guess))
    winds, found, errors, unaided = np.array(results).T
    rows = []
    for name, (least, beyond) in _CLASSES.items():
        among = (winds >= least) & (winds < beyond)
        figures = 100 * found[among].mean(), f"{np.median(errors[among]):.3f}", f"{errors[among].mean():.5f}"
        rows.append([name, among.sum() // 4, *figures, f"{unaided[among].mean():.5f}"])
    header = ["Storms", "Frames", "Eye found, %", "Median error, degrees", "Mean", "Mean with no wind given"]
    show("GOES frames against their best-track centres, from four directions", header, rows)
    print(f"\nFrames taken for no storm: {cloudless} of {len(winds) // 4}.")
