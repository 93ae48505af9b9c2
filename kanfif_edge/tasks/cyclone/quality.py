"""Judges infrared pictures: refuses what shows nothing, and flags what is damaged.

Every measure is a ratio of differences, so kelvin and any rising scale of it are judged alike. A few hundred
pixels clear a sound picture; only a band that they cast doubt on is read whole.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kanfif_edge.errors import InputError

GAPS, NOISY, INVERTED = "image_gaps", "image_noisy", "image_inverted"
FLAGS = (GAPS, NOISY, INVERTED)
SMALLEST_SIDE = 16

_FLAT, _NOISE = "one flat value", "noise"
_POINTS = 8  # sampled along each side
_SQUARES = _POINTS**2 - _POINTS - 1
# Roughness is how much neighbouring pixels differ, as a share of how much distant ones do. Noise has 1.
_DOUBTFUL_ROUGHNESS, _NOISY_ROUGHNESS, _NOISE_ROUGHNESS = 0.4, 0.55, 0.85
_SMALLEST_PART = 0.01  # of the frame, for a hole or for all that is not one flat value
_BLOCKY = 0.7  # of pixels equal their neighbours
_CLIFF = 0.1  # of the picture's range
# Fitted to the real and synthetic frames of bench/pictures.py, so that the limit lies past all of them.
_INNER_WEIGHT, _MOST_WARM_CORED = 16, 2.3
_BEND_WEIGHT = 3


def judge(
    image: np.ndarray, window: int = 0, name: str = "The image", vapour: int | None = None
) -> tuple[str, ...]:
    """The FLAGS of one square, finite frame, or of a stack of bands whose 10 um band is `window`.

    A water `vapour` band makes an inversion plainer. Raises InputError, which begins with `name`, if no band
    holds a picture.
    """
    side = image.shape[-1]
    if image.ndim not in (2, 3) or image.shape[-2] != side or side < SMALLEST_SIDE:
        raise InputError(f"{name} has shape {image.shape}. Give a square of {SMALLEST_SIDE} pixels or more.")
    bands = np.asarray(image, np.float32).reshape(-1, side, side)
    doubted, is_warm_cored = _screen(bands.reshape(-1, side * side), _sampling(side), window)
    if not doubted and not is_warm_cored:
        return ()
    faults = {band: _fault(bands[band]) for band in doubted}
    found = set(faults.values())
    if len(faults) == len(bands) and found <= {_FLAT, _NOISE}:
        raise InputError(
            f"{name} holds no picture, only {' and '.join(sorted(found))}. "
            "Give the storm's infrared image, and check that whatever wrote it had finished."
        )
    flags = (GAPS,) * bool(found & {_FLAT, GAPS}) + (NOISY,) * bool(found & {_NOISE, NOISY})
    if is_warm_cored and not faults.get(window):
        score = _warm_coredness(bands[window])
        if abs(score - _MOST_WARM_CORED) < _BEND_WEIGHT and vapour is not None and not faults.get(vapour):
            score += _BEND_WEIGHT * _vapour_bend(bands[window], bands[vapour])
        flags += (INVERTED,) * (score > _MOST_WARM_CORED)
    return flags


class _Sampling(NamedTuple):
    """Pixels by flat index, in threes: at scattered points, in squares of those points, and in lines."""

    threes: np.ndarray  # (3, N); a point goes with a neighbour and a distant point
    excess: np.ndarray  # weighs their differences, to above zero in a rough picture
    core: np.ndarray  # weighs the points, to above zero where the middle is the warmer
    lines: np.ndarray  # every row, then every column


@lru_cache(maxsize=8)
def _sampling(side: int) -> _Sampling:
    steps = ((np.arange(_POINTS) + 0.5) * (side - 1) / _POINTS).astype(int)
    rows, columns = (axis.ravel() for axis in np.meshgrid(steps, steps, indexing="ij"))
    points, pixels = rows * side + columns, np.arange(side * side).reshape(side, side)
    lines = np.concatenate([pixels, pixels.T])
    threes: list[Any] = [
        [points, points + side + 1, np.roll(points, 3 * _POINTS + 3)],
        [points[start : start + _SQUARES] for start in (0, 1, _POINTS)],
        lines[:, [side // 8, side // 2, -side // 4]].T,
    ]
    excess = np.zeros((2, len(points) + _SQUARES + len(lines)), np.float32)
    excess[0, : len(points)], excess[1, : len(points)] = 1, -_DOUBTFUL_ROUGHNESS
    core = np.hypot(rows - side / 2, columns - side / 2) < side / 2
    return _Sampling(np.hstack(threes), excess.ravel(), (core - core.mean()).astype(np.float32), lines)


def _screen(bands: np.ndarray, sampling: _Sampling, window: int) -> tuple[list[int], bool]:
    """Which of the flattened bands may be damaged, and whether the window band may be inverted."""
    values = bands.take(sampling.threes, axis=1, mode="wrap")  # which spares the check of each index
    points, steps = values[:, 0, : _POINTS**2], np.abs(values[:, 1:] - values[:, :1])
    doubted = steps.reshape(len(bands), -1).dot(sampling.excess) >= 0
    if np.count_nonzero(points) < points.size:  # zero is the usual fill value
        doubted |= (points == 0).any(axis=1)
    level = steps[:, 0] + steps[:, 1] == 0
    squares, lines = level[:, _POINTS**2 :][:, :_SQUARES], level[:, -len(sampling.lines) :]
    if np.count_nonzero(squares):  # a hole levels a square; so does clear sea, which is the warmest
        last = points[:, -_SQUARES:]
        holes = squares & (last == points[:, :_SQUARES]) & (last < points.max(axis=1, keepdims=True))
        doubted |= holes.any(axis=1)
    if np.count_nonzero(lines):
        band, line = np.divmod(lines.ravel().nonzero()[0], len(sampling.lines))
        doubted[band[_are_lost(bands[band[:, None], sampling.lines[line]])]] = True
    return doubted.nonzero()[0].tolist(), bool(points[window].dot(sampling.core) > 0)


def _fault(frame: np.ndarray) -> str:
    lowest = frame.min()
    span = float(frame.max() - lowest)
    levels, counts = np.unique(frame[::5, ::5], return_counts=True)
    commonest = levels[counts.argmax()]
    if np.count_nonzero(frame != commonest) < _SMALLEST_PART * frame.size:
        return _FLAT
    if _are_lost(frame).any() or _are_lost(frame.T).any():
        return GAPS
    roughness = _roughness(frame)
    if roughness > _NOISE_ROUGHNESS:  # before holes, which each level of coarse noise would pass for
        return _NOISE
    if any(_is_fill(frame, value, span) for value in (lowest, commonest)):
        return GAPS
    return NOISY if roughness > _NOISY_ROUGHNESS else ""


def _are_lost(lines: np.ndarray) -> np.ndarray:
    """A lost line has one value from end to end."""
    return (lines == lines[:, :1]).all(axis=1)


def _is_fill(frame: np.ndarray, value: float, span: float) -> bool:
    """A fill value ends in a cliff, where saturated cloud or clear sea shades into its surroundings."""
    hole = frame == value
    if np.count_nonzero(hole) < _SMALLEST_PART * frame.size:
        return False
    across, down = hole[:, 1:] != hole[:, :-1], hole[1:] != hole[:-1]
    steps = np.diff(frame, axis=1)
    if np.mean(steps[~hole[:, 1:]] == 0) > _BLOCKY:  # enlarged from a coarse grid, so all of it is cliffs
        return False
    rims = np.abs(np.concatenate([steps[across], np.diff(frame, axis=0)[down]]))
    return bool(2 * np.count_nonzero(rims > _CLIFF * span) > len(rims))


def _roughness(frame: np.ndarray) -> float:
    reach = len(frame) // 3
    near = np.abs(frame[1::2, 1::2] - frame[:-1:2, :-1:2]).mean()
    distant = np.abs(frame[reach::2, reach::2] - frame[:-reach:2, :-reach:2]).mean()
    return float(near / distant) if distant else 0.0


def _warm_coredness(frame: np.ndarray) -> float:
    """Above zero if the corners are colder than the rest, and the extremes reach further towards warm.

    A storm is the opposite: cold in the middle, with tops far colder than the sea is warm.
    """
    pixels, inner = _grid(len(frame))
    values = frame.take(pixels)
    values -= values.sum() / len(values)
    tails = np.sort(values)[[16, 160, -161, -17]].sum()  # the 1st, 10th, 90th and 99th percentiles
    return float(
        (_INNER_WEIGHT * values.dot(inner) + tails) / (np.sqrt(values.dot(values) / len(values)) or 1)
    )


@lru_cache(maxsize=8)
def _grid(side: int) -> tuple[np.ndarray, np.ndarray]:
    """40 by 40 pixels, and the weights that average those within the frame's circle."""
    steps, offsets = np.linspace(0, side - 1, 40).astype(int), np.linspace(-1, 1, 40)
    inner = np.hypot(offsets[:, None], offsets).ravel() < 1
    return (steps[:, None] * side + steps).ravel(), (inner / inner.sum()).astype(np.float32)


def _vapour_bend(window: np.ndarray, vapour: np.ndarray) -> float:
    """From -1 to 1: below zero if the vapour band follows the window band more closely where both are cold.

    It does so in any true picture, since it sees high cloud, and nothing below the moist air.
    """
    order = window[::4, ::4].argsort(axis=None)
    fifths = (np.array_split(band[::4, ::4].ravel()[order], 5) for band in (window, vapour))
    coldest, middle, warmest = np.array([[part.mean() for part in parts[::2]] for parts in fifths]).T
    cold, warm = (middle - coldest)[1] * (warmest - middle)[0], (warmest - middle)[1] * (middle - coldest)[0]
    return float((warm - cold) / (abs(warm) + abs(cold) or 1))
