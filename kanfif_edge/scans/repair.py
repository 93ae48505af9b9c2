"""Mends a few bad pixels or lines among a scan's own pixels, before they are resampled."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

_THICKEST = 8  # lines, or pixels across a hole, that their neighbours can stand in for
_STUCK_K = 5.0  # between a line of one value and the sound line next to it
_SPIKE_K = 50.0  # between a pixel and all eight of its neighbours; the smallest eye spans several
_GARBLED_K = 20.0  # from most pixels of a line to the next; cloud has such steps only at its edges
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


def repair(kelvin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`kelvin` with thin holes, bad lines and lone spikes filled from around them, and where that was."""
    steps = np.abs(np.diff(kelvin, axis=1))
    lines = _stuck_lines(kelvin) | _garbled_lines(steps)
    bad = np.isnan(kelvin) | lines[:, None] | _spikes(kelvin, steps)
    if not bad.any():
        return kelvin, bad
    wide = ndimage.maximum_filter(ndimage.minimum_filter(bad, _THICKEST + 1), _THICKEST + 5)
    mended = bad & ~wide
    sums, weights = (
        ndimage.gaussian_filter(field, 1.2) for field in (np.where(bad, 0.0, kelvin), (~bad).astype(float))
    )
    filled = sums / np.where(mended & (weights > 0), weights, np.nan)
    return np.where(bad, filled, kelvin).astype(np.float32), mended


def _stuck_lines(kelvin: np.ndarray) -> np.ndarray:
    """A dead detector, or a lost line that was written as zeros, gives one temperature from end to end."""
    level = np.fmax.reduce(kelvin, axis=1) == np.fmin.reduce(kelvin, axis=1)
    level &= np.count_nonzero(np.isfinite(kelvin), axis=1) > 2 * _THICKEST
    stuck = np.zeros(len(kelvin), bool)
    for row in np.flatnonzero(level):
        around = kelvin[max(row - _THICKEST, 0) : row + _THICKEST + 1]
        differs = np.abs(around - np.fmax.reduce(kelvin[row])) > _STUCK_K
        stuck[row] = differs.mean() > 0.4  # clear sea is level too, but so are the lines around it
    return stuck


def _garbled_lines(steps: np.ndarray) -> np.ndarray:
    """A line whose bits were misread is noise from end to end."""
    return 2 * np.count_nonzero(steps > _GARBLED_K, axis=1) > max(steps.shape[1], 4 * _THICKEST)


def _spikes(kelvin: np.ndarray, steps: np.ndarray) -> np.ndarray:
    if not (steps > _SPIKE_K).any():
        return np.zeros(kelvin.shape, bool)
    holes = np.isnan(kelvin)
    warmest = ndimage.maximum_filter(np.where(holes, -np.inf, kelvin), footprint=_NEIGHBOURS, mode="mirror")
    coldest = ndimage.minimum_filter(np.where(holes, np.inf, kelvin), footprint=_NEIGHBOURS, mode="mirror")
    return (kelvin > warmest + _SPIKE_K) | (kelvin < coldest - _SPIKE_K)
