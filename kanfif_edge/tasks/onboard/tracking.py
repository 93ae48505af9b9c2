"""Joins a frame's estimate with its storm's earlier ones and with late bulletins.

The wind's cube root is a Gaussian process in time. A frame measures it with errors that last for hours, and a
bulletin measures it closely but late, so a bulletin also shows how far off the frames are.
"""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, Sequence, Tuple

import numpy as np
from pydantic import Field, PositiveFloat

from kanfif_edge.files.settings import Settings

DISAGREES, IGNORED = "bulletin_disagrees", "bulletin_ignored"
MOST_BULLETINS = 4
MEMORY_HOURS = 60

_STEP_HOURS = 2
_NODES = MEMORY_HOURS // _STEP_HOURS
_NODE_HOURS = -_STEP_HOURS * np.arange(_NODES, dtype=float)
_VAST = 1e100  # a variance that no row before it can exhaust
_NO_WEIGHT = 1e-9
EPOCH = datetime(2000, 1, 1)
_WEAKEST_KT, _STRONGEST_KT = 10.0, 220.0
_USUAL_KT = 55.0
_SIGMAS_OF_80_PERCENT = 1.2816
# A bulletin's miss is its distance from what everything else says, and its pull is how far it moves the wind.
_IGNORED_MISS_KT, _IGNORED_MISS_SIGMAS = 17.0, 3.5
_FLAGGED_MISS_KT, _FLAGGED_PULL_KT = 15.0, 20.0


def _level(wind_kt: float) -> float:
    """The scale on which strong and weak storms change and are misjudged by like amounts. 55 kt is 0."""
    return 3 * (wind_kt / _USUAL_KT) ** (1 / 3) - 3


_LEVELS = _level(_WEAKEST_KT), _level(_STRONGEST_KT)


def _kt(level: float) -> float:
    return _USUAL_KT * (1 + min(max(level, _LEVELS[0]), _LEVELS[1]) / 3) ** 3


class Tracking(Settings):
    """The process's constants. Spreads are in levels: at 55 kt, 0.1 is 5.5 kt.

    The defaults were fitted to the shipped network's estimates for storms that it had not seen.
    """

    wind_spread: PositiveFloat = 0.621
    wind_hours: PositiveFloat = 43
    quick_spread: PositiveFloat = 0.0906  # a smaller, faster change on top of that
    quick_hours: PositiveFloat = 13.1
    frame_lead_hours: float = 7.19  # clouds change before the wind does
    frame_gain: PositiveFloat = 0.877
    frame_offset: float = 0.0314
    trend_weight: float = 0.675
    frame_noise: PositiveFloat = 0.0433
    frame_drift: PositiveFloat = 0.164
    drift_hours: PositiveFloat = 8.3
    storm_bias: PositiveFloat = 0.0596
    bulletin_noise: PositiveFloat = 0.0404
    width_power: float = Field(default=-0.17, ge=-2, le=2)  # how the interval's width changes with the wind


class Sighting(NamedTuple):
    """What the network made of one frame."""

    time: datetime
    wind_kt: float
    trend_kt: float

    def features(self) -> tuple[float, float]:
        wind = min(max(self.wind_kt, _WEAKEST_KT), _STRONGEST_KT)
        return _level(wind), _level(min(max(wind + self.trend_kt, _WEAKEST_KT), _STRONGEST_KT)) - _level(wind)


class Estimate(NamedTuple):
    wind_kt: float
    wind_low_kt: float
    wind_high_kt: float
    flags: Tuple[str, ...] = ()


class Memory(NamedTuple):
    """All that a storm carries between frames: 90 sums, at even times over its last 60 hours.

    A frame is shared between the two times around it, so neither jitter nor the order of arrival matters.
    """

    hours: float = -1e12  # the latest frame's time
    sums: np.ndarray = np.zeros((_NODES, 3))  # of weights, and of the weighted features

    def with_sighting(self, sighting: Sighting) -> Memory:
        hours = epoch_hours(sighting.time)
        latest = max(self.hours, hours)
        sums, row = self._seen_at(latest), _step(latest) - _step(hours)
        share, (level, trend) = hours / _STEP_HOURS % 1, sighting.features()
        rows = sums[row : row + 2]
        rows += [(part, part * level, part * trend) for part in (share, 1 - share)][: len(rows)] or 0
        return Memory(latest, sums)

    def before(self, hours: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's time from `hours`, and its sums."""
        sums = self._seen_at(hours)
        if hours < self.hours:
            sums[:2] = 0  # a late frame: later ones have a share in the rows around it
        return _NODE_HOURS + ((_step(hours) + 1) * _STEP_HOURS - hours), sums

    def _seen_at(self, hours: float) -> np.ndarray:
        """The sums, from the first even time after `hours` backwards."""
        shift = min(max(_step(hours) - _step(self.hours), -_NODES), _NODES)
        sums = np.zeros((_NODES, 3))
        if shift >= 0:
            sums[shift:] = self.sums[: _NODES - shift]
        else:
            sums[: _NODES + shift] = self.sums[-shift:]
        return sums


def _step(hours: float) -> int:
    return int(hours // _STEP_HOURS)


def epoch_hours(time: datetime) -> float:
    """Hours since EPOCH. A time with no zone is in UTC."""
    if time.tzinfo:
        time = time.astimezone(timezone.utc).replace(tzinfo=None)
    return (time - EPOCH) / timedelta(hours=1)


def estimate(
    tracking: Tracking, sighting: Sighting, memory: Memory, bulletins: Sequence[tuple[datetime, float]] = ()
) -> Estimate:
    """The wind at a frame's time, given the `memory` of earlier frames and the times and winds received."""
    joint, frames = _covariance(tracking, sighting, memory, sorted(bulletins)[-MOST_BULLETINS:])
    flags: tuple[str, ...] = ()
    while True:
        # The factor's last rows say how each measurement, less all that came before it, bears on the wind.
        factor = np.linalg.cholesky(joint)
        misses = _misses(tracking, factor[frames:, frames:-2], joint[-1, frames:-2])
        suspects = [sigmas if miss_kt > _IGNORED_MISS_KT else 0 for miss_kt, sigmas in misses]
        if max(suspects, default=0) <= _IGNORED_MISS_SIGMAS:
            break
        kept = np.arange(len(joint)) != frames + suspects.index(max(suspects))
        joint, flags = joint[np.ix_(kept, kept)], (IGNORED,)
    weights, news = factor[-2:, :-2]
    winds = _interval(tracking, float(weights.dot(news)), float(factor[-2, -2]))
    if misses:
        pull_kt = abs(winds[0] - _kt(float(weights[:frames].dot(news[:frames]))))
        flags += (DISAGREES,) * (max(misses)[0] > _FLAGGED_MISS_KT or pull_kt > _FLAGGED_PULL_KT)
    return Estimate(*winds, flags)


class LoneFrames:
    """`estimate` for frames that have no past and no bulletin, which all have the same weight."""

    def __init__(self, tracking: Tracking) -> None:
        factor = np.linalg.cholesky(_covariance(tracking, Sighting(EPOCH, _USUAL_KT, 0), Memory(), ())[0])
        self._tracking, self._weight, self._spread = (
            tracking,
            float(factor[1, 0] / factor[0, 0]),
            float(factor[1, 1]),
        )

    def winds(self, wind_kt: float, trend_kt: float) -> tuple[float, float, float]:
        measured = _measured(self._tracking, *Sighting(EPOCH, wind_kt, trend_kt).features())
        return _interval(self._tracking, self._weight * measured, self._spread)


def _measured(tracking: Tracking, level: float, trend: float) -> float:
    return min(max(level + tracking.trend_weight * trend, _LEVELS[0]), _LEVELS[1]) - tracking.frame_offset


def _widening(tracking: Tracking, wind_kt: float) -> float:
    """What the process's own uncertainty must be multiplied by, at this wind."""
    return (wind_kt / _USUAL_KT) ** tracking.width_power


def _interval(tracking: Tracking, level: float, spread: float) -> tuple[float, float, float]:
    wind = _kt(level)
    half = _SIGMAS_OF_80_PERCENT * spread * _widening(tracking, wind)
    return wind, _kt(level - half), _kt(level + half)


def _smooth(apart: np.ndarray, spread: float, hours: float) -> np.ndarray:
    """Matern's covariance of order 3/2: that of a quantity whose rate of change wanders."""
    scaled = apart * (-1 / hours)
    return np.exp(scaled + 2 * math.log(spread)) * (1 - scaled)


def _covariance(
    tracking: Tracking, sighting: Sighting, memory: Memory, reports: Sequence[tuple[datetime, float]]
) -> tuple[np.ndarray, int]:
    """Of the frames, the bulletins and the wind now, and the number of frames.

    The measured values follow as a last row, so that factoring the matrix solves for them too.
    """
    now = epoch_hours(sighting.time)
    lags, sums = memory.before(now)
    seen = [(lag, *row) for lag, row in zip(lags.tolist(), sums.tolist()) if row[0] > _NO_WEIGHT]
    seen.append((0, 1, *sighting.features()))
    rows = [
        (
            lag + tracking.frame_lead_hours,
            # Frames minutes apart share their errors, so more than one an hour adds no certainty.
            tracking.frame_noise**2 / min(weight, _STEP_HOURS),
            _measured(tracking, level / weight, trend / weight),
        )
        for lag, weight, level, trend in seen
    ]
    rows += [(epoch_hours(time) - now, tracking.bulletin_noise**2, _level(wind)) for time, wind in reports]
    times, noise, values = np.array([*rows, (0, 0, 0), (0, 0, _VAST)]).T
    apart, frames = np.abs(times[:, None] - times), slice(0, len(seen))
    joint = _smooth(apart, tracking.wind_spread, tracking.wind_hours)
    joint += _smooth(apart, tracking.quick_spread, tracking.quick_hours)
    joint[frames] *= tracking.frame_gain
    joint[:, frames] *= tracking.frame_gain
    drift = tracking.frame_drift**2 * np.exp(apart[frames, frames] / -tracking.drift_hours)
    joint[frames, frames] += drift + tracking.storm_bias**2
    joint.reshape(-1)[:: len(joint) + 1] += noise
    joint[-1] = values
    return joint, len(seen)


def _misses(tracking: Tracking, factor: np.ndarray, levels: np.ndarray) -> list[tuple[float, float]]:
    """How far each bulletin is from what everything else says of its time: in knots, and in sigmas.

    `factor` has the bulletins' columns, and their rows and the last two.
    """
    if not len(levels):
        return []
    inverse, misses = np.linalg.inv(factor[:-2]), []
    precisions, scores = (inverse * inverse).sum(axis=0), factor[-1].dot(inverse)
    for level, precision, score in zip(levels.tolist(), precisions.tolist(), scores.tolist()):
        expected = _kt(level - score / precision)
        misses.append(
            (abs(_kt(level) - expected), abs(score) / precision**0.5 / _widening(tracking, expected))
        )
    return misses
