"""The V2 pipeline's filters. Fields are (sweep, azimuth, range); missing gates are NaN, and stay so."""

from __future__ import annotations

from functools import lru_cache
from typing import Iterator

import numpy as np

_BROADEST_AT_METRES = 230e3  # the radar's range for Doppler products
_SIGMAS = {"ZDR": 1.0, "KDP": 0.5}
_REACH = 4  # sigmas, where a Gaussian is cut off
_TILE = 16  # outputs in one product with a part of the band
# Exchanges of these pairs, in order, sort any nine values.
_SORTING = "03 17 25 48 07 24 38 56 02 13 45 78 14 36 57 01 24 35 68 23 45 67 12 34 56"


def filtered(name: str, field: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    if name == "VEL":
        return _median(field)
    if name == "DBZ":
        near, far = _smoothed(field, 1.0, 2.0)
        return near + np.clip(ranges / _BROADEST_AT_METRES, 0, 1) * (far - near)
    return next(_smoothed(field, _SIGMAS[name])) if name in _SIGMAS else field


def _smoothed(field: np.ndarray, *sigmas: float) -> Iterator[np.ndarray]:
    """For each sigma, the Gaussian mean of the gates that are present, so an echo's edge does not fade."""
    missing = np.isnan(field)
    planes, down, both = np.empty((3, 2, *field.shape), np.float32)
    planes[0], planes[1] = field, ~missing
    np.putmask(planes[0], missing, 0)
    rows, result = (each.reshape(-1, field.shape[2]) for each in (down, both))
    for sigma in sigmas:
        for outputs, inputs, weights in _tiles(field.shape[1], sigma):
            np.matmul(weights, planes[:, :, inputs], out=down[:, :, outputs])
        for outputs, inputs, weights in _tiles(field.shape[2], sigma):
            np.matmul(rows[:, inputs], weights.T, out=result[:, outputs])
        total, weight = both
        np.putmask(weight, missing, np.nan)
        yield total / weight


@lru_cache(maxsize=None)
def _tiles(length: int, sigma: float) -> list[tuple[slice, slice, np.ndarray]]:
    """The filter's band matrix in pieces. As products, they are several times as quick as SciPy's."""
    radius, places = round(_REACH * sigma), np.arange(length)
    apart = np.abs(places[:, None] - places)
    band = np.where(apart <= radius, np.exp(-0.5 * (apart / sigma) ** 2), 0).astype(np.float32)
    spans = [
        (slice(start, start + _TILE), slice(max(start - radius, 0), start + _TILE + radius))
        for start in range(0, length, _TILE)
    ]
    return [(outputs, inputs, band[outputs, inputs].copy()) for outputs, inputs in spans]


def _median(field: np.ndarray) -> np.ndarray:
    """The median of the gates present in each 3x3 window. SciPy's has no notion of a missing value."""
    padded = np.pad(field, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    flat, width = padded.reshape(-1), padded.shape[2]
    gates = np.flatnonzero(flat == flat)
    ranks = [flat.take(gates + row * width + column) for row in (-1, 0, 1) for column in (-1, 0, 1)]
    count = np.sum([each == each for each in ranks], axis=0, dtype=np.uint8).astype(np.intp)
    for low, high in (map(int, pair) for pair in _SORTING.split()):
        # NaN goes last, since `fmin` passes over it and `maximum` keeps it.
        ranks[low], ranks[high] = np.fmin(ranks[low], ranks[high]), np.maximum(ranks[low], ranks[high])
    ordered, places = np.concatenate(ranks[:5]), np.arange(len(gates))
    below, above = (ordered.take(rank * len(gates) + places) for rank in ((count - 1) // 2, count // 2))
    flat[gates] = (below + above) / 2
    return padded[:, 1:-1, 1:-1]
