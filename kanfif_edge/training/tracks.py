"""Generates the scaled tracks that an LSTM is distilled on. The LSTM labels them, so few need be real."""

from collections.abc import Sequence

import numpy as np

from kanfif_edge.tasks.cyclone.layout import STEP, STEPS, TRACK_FEATURES
from kanfif_edge.tasks.cyclone.ranges import Ranges

_MARGIN = 0.1  # scaling does not clip, so real inputs stray past 0..1
_JITTER = 0.05
_TYPICAL_STEP = (0.4, 0.6, 0, 0.35, 3)  # of each feature in 3 hours, in its units
_AGE, _CATEGORY, _PRESSURE = map(TRACK_FEATURES.index, ("t", "pre_category", "pressure"))


def practice_tracks(ranges: Ranges, seen: Sequence[np.ndarray], count: int) -> np.ndarray:
    """(count, 3, 5): generated over the whole of the ranges, and up to half of them jittered from `seen`."""
    rng = np.random.default_rng(0)
    spans = [getattr(ranges, feature) for feature in TRACK_FEATURES]
    low, width = np.array([(span.min, span.max - span.min) for span in spans]).T

    latest = rng.uniform(-_MARGIN, 1 + _MARGIN, (count, len(spans)))
    # Most storms' category rises as their pressure falls; the rest keep every pairing covered.
    usual = rng.random(count) < 0.75
    latest[usual, _CATEGORY] = np.clip(1 - latest[usual, _PRESSURE] + rng.normal(0, 0.15, usual.sum()), 0, 1)
    trend = rng.standard_normal((count, 1, len(spans))) + 0.4 * rng.standard_normal(
        (count, STEPS, len(spans))
    )
    steps = trend * _TYPICAL_STEP * rng.lognormal(0, 0.5, (count, 1, 1))
    steps[..., _AGE], steps[:, -1] = STEP.total_seconds() / 3600, 0
    tracks = latest[:, None] - steps[:, ::-1].cumsum(1)[:, ::-1] / width

    jittered = min(count // 2, 100 * len(seen))
    if jittered:
        chosen = np.array(seen)[rng.integers(len(seen), size=jittered)]
        tracks[:jittered] = chosen + rng.normal(0, _JITTER, (jittered, 1, len(spans)))
    categories = (low + tracks * width)[..., _CATEGORY].round()
    tracks[..., _CATEGORY] = (categories - low[_CATEGORY]) / width[_CATEGORY]
    return tracks.astype(np.float32)
