"""Finds a storm's eye in a crop of the window band, and says whether the crop shows a storm at all.

The limits were chosen on the GOES frames that bench/centres.py scores.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from kanfif_edge.scans.geometry import DEGREES_PER_PIXEL

_SEARCH = 18  # pixels from the first guess
_RING_RADII = (3, 5, 7, 10, 13)  # of the eyewalls that are tried
_ANGLES = np.arange(16) * np.pi / 8
_RINGS = np.rint(np.multiply.outer(_RING_RADII, np.c_[np.sin(_ANGLES), np.cos(_ANGLES)])).astype(int).tolist()
SEARCH_SIDE = 2 * (_SEARCH + _RING_RADII[-1]) + 1

_WARMEST_WALL_K = 240.0
_FAR_PENALTY_K = 6.0  # taken off the contrast at the edge of the search
_LEAST_CONTRAST_K, _FULL_CONTRAST_K = 2.0, 40.0
_USUAL_WALL_K = 209.0
_USUAL_REACH, _REACH_K = 0.65, 120.0  # as a share of the search; what going all of it beyond that would cost
_EYED_KT = 64  # a weaker storm seldom has an eye
_EYE_LEVEL = 0.7  # of the way from the wall's temperature to the eye's

CLOUD_SIDE = 121
_COLD_K, _LEAST_COLD = 262.0, 0.01


def find_eye(kelvin: np.ndarray, wind_kt: float | None = None) -> tuple[float, float] | None:
    """The eye's degrees north and east of the middle of a square crop, or None if it shows none.

    An eye is a warm spot inside an unbroken ring of cold cloud, within 0.9 degrees of the middle. The crop
    has SEARCH_SIDE pixels or more, and may hold NaN. If the storm's `wind_kt` is known and is weak, only a
    plain eye counts, since the gaps in such a storm's cloud are no nearer its centre than the guess is.
    """
    first = (len(kelvin) - SEARCH_SIDE) // 2
    smooth = ndimage.gaussian_filter(kelvin[first : first + SEARCH_SIDE, first : first + SEARCH_SIDE], 0.8)
    margin, span = _RING_RADII[-1], 2 * _SEARCH + 1

    def shifted(down: int, across: int) -> np.ndarray:
        return smooth[margin + down :, margin + across :][:span, :span]

    wall = np.fmin.reduce([np.max([shifted(*step) for step in ring], axis=0) for ring in _RINGS])
    reach = _radii(span) / _SEARCH
    contrast = np.nan_to_num(shifted(0, 0) - wall - _FAR_PENALTY_K * reach**2)
    contrast[(reach > 1) | ~(wall < _WARMEST_WALL_K)] = 0
    best = np.unravel_index(contrast.argmax(), contrast.shape)
    # Gaps in a weak storm's cloud have warm walls and lie anywhere, and a veiled eye has a very cold wall.
    doubt = wall[best] - _USUAL_WALL_K + _REACH_K * max(reach[best] - _USUAL_REACH, 0)
    least = _FULL_CONTRAST_K if wind_kt and wind_kt < _EYED_KT else _LEAST_CONTRAST_K
    if contrast[best] <= least or min(contrast[best], _FULL_CONTRAST_K) / 2 <= doubt:
        return None
    spot = (best[0] + margin, best[1] + margin)
    excess = np.nan_to_num(smooth - wall[best] - _EYE_LEVEL * (smooth[spot] - wall[best]))
    patches, _ = ndimage.label(excess > 0)
    row, column = ndimage.center_of_mass(excess * (patches == patches[spot]))
    middle = (len(kelvin) - 1) / 2 - first
    return float(middle - row) * DEGREES_PER_PIXEL, float(column - middle) * DEGREES_PER_PIXEL


def shows_storm(kelvin: np.ndarray) -> bool:
    """Whether cloud above the freezing level covers a hundredth of the 3 degrees around the middle."""
    near = kelvin[(_radii(len(kelvin)) <= CLOUD_SIDE // 2) & np.isfinite(kelvin)]
    return bool(np.count_nonzero(near < _COLD_K) > _LEAST_COLD * near.size)


def _radii(side: int) -> np.ndarray:
    offsets = np.arange(side) - (side - 1) / 2
    return np.hypot(offsets[:, None], offsets)
