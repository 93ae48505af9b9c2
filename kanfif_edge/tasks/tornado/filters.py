"""The V2 pipeline's filters. Fields are (sweep, azimuth, range); missing gates are NaN, and stay so."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_BROADEST_AT_METRES = 230e3  # the radar's range for Doppler products


def filtered(name: str, field: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    if name == "VEL":
        return _median(field)
    if name == "DBZ":
        near = _smoothed(field, 1.0)
        return near + np.clip(ranges / _BROADEST_AT_METRES, 0, 1) * (_smoothed(field, 2.0) - near)
    if name == "ZDR":
        return _smoothed(field, 1.0)
    if name == "KDP":
        return _smoothed(field, 0.5)
    return field


def _smoothed(field: np.ndarray, sigma: float) -> np.ndarray:
    """The Gaussian mean of the gates that are present, so an echo's edge does not fade."""
    from scipy.ndimage import gaussian_filter

    present = ~np.isnan(field)
    total, weight = (
        gaussian_filter(each, (0, sigma, sigma), output=np.float32, mode="constant")
        for each in (np.where(present, field, 0), present)
    )
    return np.divide(total, weight, out=field.copy(), where=present)


def _median(field: np.ndarray) -> np.ndarray:
    """The median of the gates present in each 3x3 window. scipy's has no notion of a missing value."""
    present = ~np.isnan(field)
    padded = np.pad(field, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    windows = sliding_window_view(padded, (1, 3, 3))[present].reshape(-1, 9)
    windows.sort()  # NaN goes last
    rows, count = np.arange(len(windows)), 9 - np.isnan(windows).sum(axis=1)
    result = field.copy()
    result[present] = (windows[rows, (count - 1) // 2] + windows[rows, count // 2]) / 2
    return result
